"""Runs plans on a caller's stream, through cuda-bindings: PyCUDA cannot wrap a foreign one."""

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from cuda.bindings import driver as cu

from autotune.core.device import ALIGNMENT
from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.core.plan import CopyToSymbol, Memset, Plan, workspace_bytes
from autotune.core.symbolic import cdiv
from autotune.device.gpu import driver, hot_calls
from autotune.device.gpu.contexts import Context
from autotune.device.gpu.launch import PatchedLaunch
from autotune.device.program import check_copy

_Step = Callable[[Sequence[int], int, Mapping[str, float]], None]


class Gpu:
    copies_arrays = False

    def __init__(self, ordinal: int, context_id: int) -> None:
        self.context = Context(ordinal, primary=not context_id)
        self.device = self.context.device
        # A captured graph may launch a kernel at any later time, so none is ever unloaded.
        self._module = cache(driver.Module)

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> "_GpuLauncher":
        sizes = {tensor.name: tensor.nbytes for tensor in tensors}
        workspaces = workspace_bytes(plan)
        buffers = [*sizes, *workspaces]
        steps: list[_Step] = []
        try:
            with self.context.entered():
                for step in plan.steps:
                    if isinstance(step, Memset):
                        steps.append(_memset(step, buffers, sizes | workspaces))
                    elif isinstance(step, CopyToSymbol):
                        steps.append(_copy(step, self._module(binary), buffers, sizes | workspaces))
                    else:
                        function = driver.Function(self._module(binary), step.entry, self.device)
                        steps.append(PatchedLaunch(self.device, function, step, buffers, numbers))
        except driver.DriverError as error:
            raise AutotuneError(f"cannot load a kernel ({error})") from None
        return _GpuLauncher(self.context, steps, workspaces.values())

    def for_host_arrays(self) -> "GpuForHostArrays":
        return GpuForHostArrays(self)


def _memset(step: Memset, buffers: Sequence[str], sizes: Mapping[str, int]) -> _Step:
    index, nbytes = buffers.index(step.buffer), sizes[step.buffer]
    return lambda addresses, stream, _: driver.checked(
        cu.cuMemsetD8Async(addresses[index], step.byte, nbytes, stream)
    )


def _copy(
    step: CopyToSymbol, module: driver.Module, buffers: Sequence[str], sizes: Mapping[str, int]
) -> _Step:
    index, nbytes = buffers.index(step.buffer), sizes[step.buffer]
    check_copy(step, nbytes, variable := module.variable(step.symbol))
    return lambda addresses, stream, _: driver.copy(
        variable.address, addresses[index], nbytes, stream
    )


def _lay_out(sizes: Iterable[int]) -> list[int]:
    """Where each buffer starts in one allocation, and then where the last one ends."""
    padded = (cdiv(max(size, 1), ALIGNMENT) * ALIGNMENT for size in sizes)
    return list(itertools.accumulate(padded, initial=0))


class _GpuLauncher:
    def __init__(self, context: Context, steps: Sequence[_Step], workspaces: Iterable[int]) -> None:
        self._context, self._handle, self._steps = context, int(context.handle), steps
        *self._offsets, self.scratch = _lay_out(workspaces)
        self._lock = threading.Lock()

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        if hot_calls.current_context() != self._handle:
            with self._context.entered():
                return self(addresses, scratch, stream, numbers)
        try:
            own = (
                self._context.allocate(self.scratch, stream) if self.scratch and not scratch else 0
            )
            if self._offsets:
                addresses = [*addresses, *[(own or scratch) + at for at in self._offsets]]
            try:
                with self._lock:
                    for step in self._steps:
                        step(addresses, stream, numbers)
            finally:
                if own:
                    self._context.free(own, stream)
        except driver.DriverError as error:
            raise AutotuneError(f"cannot launch on {self._context.device.name} ({error})") from None


class GpuForHostArrays:
    """For arrays on the host: they go to the GPU and back."""

    copies_arrays = True

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.device = gpu, gpu.device

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> "_HostArrayLauncher":
        there = self._gpu.launcher(plan, binary, tensors, numbers)
        return _HostArrayLauncher(self._gpu.context, there, tensors)


class _HostArrayLauncher:
    scratch = 0

    def __init__(self, context: Context, there: _GpuLauncher, tensors: Sequence[Tensor]) -> None:
        self._context, self._there, self._tensors = context, there, tensors
        *self._offsets, self._nbytes = _lay_out(tensor.nbytes for tensor in tensors)

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        try:
            with self._context.entered():
                base = self._context.allocate(self._nbytes, stream)
                try:
                    self._run([base + at for at in self._offsets], addresses, stream, numbers)
                finally:
                    self._context.free(base, stream)
                    driver.checked(cu.cuStreamSynchronize(stream))
        except driver.DriverError as error:
            raise AutotuneError(f"cannot run on {self._context.device.name} ({error})") from None

    def _run(
        self, copies: Sequence[int], hosts: Sequence[int], stream: int, numbers: Mapping[str, float]
    ) -> None:
        transfers = list(zip(self._tensors, copies, hosts, strict=True))
        for tensor, copy, host in transfers:
            if tensor.is_read:
                driver.copy(copy, host, tensor.nbytes, stream)
        self._there(copies, 0, stream, numbers)
        for tensor, copy, host in transfers:
            if tensor.is_written:
                driver.copy(host, copy, tensor.nbytes, stream)
