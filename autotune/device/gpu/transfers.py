"""The two ways for host data to reach a kernel and come back: pinned and managed memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from autotune.core.operation import Addresses, Tensor
from autotune.device.gpu import driver
from autotune.device.protocols import Action, Runner

Bind = Callable[[Addresses], Action]


class Pinned:
    """Copies between page-locked host memory and the device. One graph holds the whole trip."""

    def __init__(self, runner: Runner, tensors: Sequence[Tensor], bind: Bind) -> None:
        self.host = {
            t.name: _as_tensor(cuda.pagelocked_empty(t.nbytes, np.uint8), t) for t in tensors
        }
        self._regions = {t.name: runner.allocate(t.nbytes) for t in tensors}
        there = {name: region.address for name, region in self._regions.items()}
        here, launch = _addresses(self.host), bind(there)

        def trip() -> None:
            for t in (tensor for tensor in tensors if tensor.is_read):
                driver.copy(there[t.name], here[t.name], t.nbytes, runner.stream_handle)
            launch()
            for t in (tensor for tensor in tensors if tensor.is_written):
                driver.copy(here[t.name], there[t.name], t.nbytes, runner.stream_handle)

        self.trip = runner.record(trip)


class Managed:
    """Unified memory, whose pages are prefetched each way. A graph cannot hold a prefetch."""

    def __init__(self, runner: Runner, tensors: Sequence[Tensor], bind: Bind) -> None:
        anywhere = cuda.mem_attach_flags.GLOBAL
        self.host = {
            t.name: _as_tensor(cuda.managed_empty(t.nbytes, np.uint8, mem_flags=anywhere), t)
            for t in tensors
        }
        addresses = _addresses(self.host)
        launch = runner.record(bind(addresses))

        def trip() -> None:
            for t in tensors:
                driver.prefetch(addresses[t.name], t.nbytes, runner.stream_handle, to_host=False)
            launch()
            for t in (tensor for tensor in tensors if tensor.is_written):
                driver.prefetch(addresses[t.name], t.nbytes, runner.stream_handle, to_host=True)

        self.trip: Action = trip


def free_bytes() -> int:
    return int(cuda.mem_get_info()[0])


def _as_tensor(memory: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    return memory.view(tensor.dtype.numpy).reshape(tensor.extents)


def _addresses(arrays: Mapping[str, NDArray[Any]]) -> dict[str, int]:
    return {name: array.ctypes.data for name, array in arrays.items()}
