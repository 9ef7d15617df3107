"""Where a call runs: on the GPU that holds its arrays, or for host arrays wherever one can."""

import ctypes
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol

from autotune.backends.cpu.runner import CpuRunner
from autotune.backends.launching import Program
from autotune.backends.selection import parse_device, require_bindings
from autotune.core.device import Device
from autotune.core.operation import Tensor
from autotune.core.plan import Plan
from autotune.core.symbolic import evaluate
from autotune.runtime.arrays import HOST, Place

if TYPE_CHECKING:
    from autotune.runtime.shelf import Launcher

CPU = "cpu"


class Machine(Protocol):
    device: Device

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> "Launcher":
        """For a plan of one shape. `numbers` shows the coefficients' names and types."""


def default_place(device: str) -> Place:
    resolved = parse_device(device)
    return CPU if resolved == "cpu" else (int(resolved.removeprefix("cuda:")), 0)


@cache
def machine_at(place: Place) -> Machine:
    reached = default_place("auto") if place == HOST else place
    if isinstance(reached, str):
        return _Cpu() if place == CPU else machine_at(CPU)
    require_bindings()
    from autotune.runtime.gpu import Gpu, RoundTrips

    return RoundTrips(machine_at(reached)) if place == HOST else Gpu(*reached)


def order_streams(place: Place, first: Collection[int], then: Collection[int]) -> None:
    from autotune.runtime.gpu import Gpu

    gpu = machine_at(place)
    assert isinstance(gpu, Gpu), "only arrays on a GPU name streams"
    gpu.context.order_streams(first, then)


class _Cpu:
    def __init__(self) -> None:
        self._runner = CpuRunner()
        self.device = self._runner.device

    def launcher(
        self, plan: Plan, binary: bytes, tensors: Sequence[Tensor], numbers: Mapping[str, float]
    ) -> "Launcher":
        return _CpuLauncher(self._runner, plan, binary, tensors)


class _CpuLauncher:
    scratch = 0

    def __init__(
        self, runner: CpuRunner, plan: Plan, binary: bytes, tensors: Sequence[Tensor]
    ) -> None:
        self._runner, self._plan, self._binary, self._tensors = runner, plan, binary, tensors
        self._sizes = {tensor.name: tensor.nbytes for tensor in tensors}
        self._sizes |= {name: evaluate(size, {}) for name, size in plan.workspaces.items()}

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        regions = {name: self._runner.allocate(nbytes) for name, nbytes in self._sizes.items()}
        copies = {name: region.address for name, region in regions.items()}
        pairs = list(zip(self._tensors, addresses, strict=True))
        for tensor, address in pairs:
            if tensor.is_read:
                ctypes.memmove(copies[tensor.name], address, tensor.nbytes)
        program = Program(self._runner, self._plan.substituted({}, numbers), self._binary)
        program.bind(copies, self._sizes)()
        for tensor, address in pairs:
            if tensor.is_written:
                ctypes.memmove(address, copies[tensor.name], tensor.nbytes)
