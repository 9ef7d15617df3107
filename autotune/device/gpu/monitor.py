"""Reads the cards' state through NVML. Where NVML will not say, nothing is assumed."""

import contextlib
import os
from functools import cache

import pynvml

from autotune.core.device import Device
from autotune.core.errors import AutotuneError


def largest_card() -> Device | None:
    """Its name and memory, and nothing else."""
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        sizes = [
            (pynvml.nvmlDeviceGetMemoryInfo(c).total, pynvml.nvmlDeviceGetName(c)) for c in cards
        ]
        for memory_bytes, name in sorted(sizes, reverse=True):
            return Device(
                name, "", sm_count=0, shared_bytes=0, l2_bytes=0, memory_bytes=memory_bytes
            )
    return None


def count_other_processes(bus_id: str) -> int:
    with contextlib.suppress(pynvml.NVMLError):
        card = _card(bus_id)
        users = [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
        # One of them is this worker, though in a container under another id. Its parent only waits.
        return max(0, len(users) - 1 - (os.getppid() in users))
    return 0


def read_joules(bus_id: str) -> float:
    try:
        return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(_card(bus_id))) / 1e3
    except pynvml.NVMLError as error:
        raise AutotuneError(f"cannot read the card's energy counter: {error}") from None


@cache
def _card(bus_id: str) -> object:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
