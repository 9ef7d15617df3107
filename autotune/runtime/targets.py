"""Where a call runs: on the GPU that holds its arrays, or for host arrays wherever one can."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from autotune.core.device import Device
from autotune.core.operation import Tensor
from autotune.core.plan import Plan, workspace_bytes
from autotune.device.backends import parse_device, require_bindings
from autotune.device.cpu.runner import CpuRunner
from autotune.device.program import Program
from autotune.runtime.arrays import HOST, Place

if TYPE_CHECKING:
    from autotune.runtime.gpu_launcher import Gpu

CPU = "cpu"


class Launcher(Protocol):
    scratch: int
    """The bytes of workspace that its caller may provide."""

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        """With a `scratch` of 0, it finds a workspace itself."""


class Target(Protocol):
    """A device, as a program reaches it."""

    device: Device
    copies_arrays: bool
    """Whether its launchers copy every array to a GPU first. Then they take only dense ones."""

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> Launcher:
        """For a plan of one shape. `numbers` shows the coefficients' names and types."""


def default_place(device: str) -> Place:
    resolved = parse_device(device)
    return CPU if resolved == "cpu" else (int(resolved.removeprefix("cuda:")), 0)


@cache
def target_at(place: Place) -> Target:
    reached = default_place("auto") if place == HOST else place
    if isinstance(reached, str):
        return _Cpu()
    gpu = gpu_at(reached)
    return gpu.for_host_arrays() if place == HOST else gpu


@cache
def gpu_at(place: tuple[int, int]) -> "Gpu":
    require_bindings()
    from autotune.runtime.gpu_launcher import Gpu

    return Gpu(*place)


class _Cpu:
    copies_arrays = False

    def __init__(self) -> None:
        self._runner = CpuRunner()
        self.device = self._runner.device

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> Launcher:
        return _CpuLauncher(self._runner, plan, binary, tensors)


class _CpuLauncher:
    scratch = 0

    def __init__(
        self, runner: CpuRunner, plan: Plan, binary: bytes, tensors: Sequence[Tensor]
    ) -> None:
        self._runner, self._plan, self._binary, self._tensors = runner, plan, binary, tensors
        self._sizes = {tensor.name: tensor.span for tensor in tensors}
        self._sizes |= workspace_bytes(plan)

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        regions = {name: self._runner.allocate(nbytes) for name, nbytes in self._sizes.items()}
        copies = {name: region.address for name, region in regions.items()}
        pairs = list(zip(self._tensors, addresses, strict=True))
        for tensor, address in pairs:
            if tensor.is_read:
                _copy(copies[tensor.name], address, tensor)
        program = Program(self._runner, self._plan.substituted({}, numbers), self._binary)
        program.bind(copies, self._sizes)()
        for tensor, address in pairs:
            if tensor.is_written:
                _copy(address, copies[tensor.name], tensor)


def _copy(target: int, source: int, tensor: Tensor) -> None:
    """Only its elements: what lies between them may be another array's."""

    def elements(address: int) -> NDArray[Any]:
        memory = memoryview((ctypes.c_char * tensor.span).from_address(address))
        return np.ndarray(tensor.extents, f"V{tensor.dtype.size}", memory, 0, tensor.byte_strides)

    elements(target)[...] = elements(source)
