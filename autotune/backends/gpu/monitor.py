"""Reads the cards' state through NVML. Where NVML will not say, nothing is assumed."""

import contextlib
import os

import pynvml

from autotune.model.device import Device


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
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        users = [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
        # One of them is this worker, though in a container under another id. Its parent only waits.
        return max(0, len(users) - 1 - (os.getppid() in users))
    return 0
