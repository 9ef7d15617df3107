"""Runs kernels on an NVIDIA GPU."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pycuda.driver as cuda

from autotune.core.errors import AutotuneError
from autotune.core.plan import TensorMap, split_entries
from autotune.core.trial import Status, VariantError
from autotune.device.address_space import limit_note
from autotune.device.gpu import contexts, driver, monitor
from autotune.device.gpu.launch import PackedLaunch
from autotune.device.protocols import (
    Action,
    FaultError,
    Kernel,
    MisalignedError,
    Packed,
    Region,
    Variable,
)


class GpuRunner:
    def __init__(self, ordinal: int) -> None:
        try:
            cuda.init()
            card = cuda.Device(ordinal)
            # The primary context is the one that PyTorch and CuPy use.
            self._context = card.retain_primary_context()
            self._context.push()
            self._stream = cuda.Stream()
        except cuda.Error as error:
            remedy = limit_note() or "; try --device cpu"
            raise AutotuneError(f"cannot open cuda:{ordinal} ({error}){remedy}") from None
        self._ordinal = ordinal
        self._bus_id = card.pci_bus_id()
        self.stream_handle: int = self._stream.handle
        self.device = contexts.describe(ordinal)

    def allocate(self, nbytes: int) -> Region:
        try:
            return driver.allocate_fenced(self._ordinal, nbytes)
        except driver.DriverError as error:
            refusal = f"cannot allocate {nbytes:,} bytes on the GPU ({error}){limit_note()}"
            raise MemoryError(refusal) from None

    def set_bytes(self, address: int, byte: int, nbytes: int) -> None:
        cuda.memset_d8_async(address, byte, nbytes, self._stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        cuda.memcpy_dtod_async(target, source, nbytes, self._stream)

    def upload(self, address: int, data: bytes) -> None:
        cuda.memcpy_htod_async(address, data, self._stream)
        self._stream.synchronize()

    def download(self, address: int, nbytes: int) -> bytes:
        data = bytearray(nbytes)
        self._stream.synchronize()
        cuda.memcpy_dtoh(data, address)
        return bytes(data)

    def load(self, binary: bytes, entries: Sequence[str]) -> Mapping[str, Kernel]:
        module, (kernels, symbols) = driver.Module(binary), split_entries(entries)
        variables = {symbol: module.variable(symbol) for symbol in symbols}
        return {
            entry: self._kernel(driver.Function(module, entry, self.device), variables)
            for entry in kernels
        }

    def _kernel(self, function: driver.Function, variables: Mapping[str, Variable]) -> Kernel:
        def bind(packed: Packed, early: bool) -> Action:
            return PackedLaunch(function, packed, self.stream_handle, early=early).enqueue

        shared, registers = function.static_shared, function.registers
        return Kernel(function.parameters, bind, shared, registers, variables=variables)

    def encode_tensor_map(self, tensor_map: TensorMap, address: int) -> bytes:
        return driver.encode_tensor_map(tensor_map, address)

    def order_threads(self, backwards: bool) -> None:
        """The hardware decides."""

    def record(self, action: Action) -> Action:
        return driver.Graph(self.stream_handle, action)

    def time(self, actions: Sequence[Action]) -> list[float]:
        events = [cuda.Event() for _ in range(len(actions) + 1)]
        events[0].record(self._stream)
        for action, event in zip(actions, events[1:], strict=True):
            action()
            event.record(self._stream)
        events[-1].synchronize()
        return [end.time_since(start) * 1e3 for start, end in itertools.pairwise(events)]

    def count_other_processes(self) -> int:
        return monitor.count_other_processes(self._bus_id)

    def read_joules(self) -> float:
        return monitor.read_joules(self._bus_id)

    @contextmanager
    def translating_faults(self) -> Iterator[None]:
        try:
            yield
        except (cuda.Error, driver.DriverError) as error:
            raise _explain(error, driver.sticky_error()) from None


def _explain(error: Exception, fault: str | None) -> VariantError:
    if fault is None:
        return VariantError(Status.LAUNCH_ERROR, str(error))
    if fault == "CUDA_ERROR_ILLEGAL_ADDRESS":
        return FaultError(Status.OUT_OF_BOUNDS, f"read or wrote outside its buffers ({fault})")
    if fault == "CUDA_ERROR_MISALIGNED_ADDRESS":
        return MisalignedError(Status.CRASHED, f"made a misaligned access ({fault})")
    return FaultError(Status.CRASHED, f"the kernel faulted ({fault})")
