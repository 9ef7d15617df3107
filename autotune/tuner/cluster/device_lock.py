"""Keeps two workers, of one run or of several, from timing on one GPU."""

import itertools
import socket
import time
from collections.abc import Callable

from autotune.core.errors import AutotuneError
from autotune.core.trial import digest


def lock_device(device: str, slot: str, on_wait: Callable[[], None]) -> socket.socket:
    """The device is ours until the socket is closed. Each slot has a CPU device of its own.

    The lock is a name in Linux's abstract socket namespace, on which nothing listens. Dask's locks
    and resources end at one scheduler, and a Slurm job with its own /tmp would see no lock file.
    """
    lock, name = socket.socket(socket.AF_UNIX), slot if device == "cpu" else _uuid(device)
    for attempt in itertools.count():
        try:
            lock.bind(f"\0autotune-card-{digest(name)}")
            break
        except OSError:
            if attempt == 0:
                on_wait()
            time.sleep(0.5)
    return lock


def _uuid(device: str) -> str:
    """The same whatever CUDA_VISIBLE_DEVICES calls the GPU."""
    from cuda.bindings import driver as cu

    from autotune.device.gpu.driver import DriverError, checked

    # This form tells a card's MIG instances apart. CUDA 13 gave it the plain name.
    read_uuid = getattr(cu, "cuDeviceGetUuid_v2", cu.cuDeviceGetUuid)
    try:
        checked(cu.cuInit(0))
        card = checked(cu.cuDeviceGet(int(device.removeprefix("cuda:"))))
        return bytes(checked(read_uuid(card)).bytes).hex()
    except DriverError as error:
        raise AutotuneError(f"cannot open {device} ({error})") from None
