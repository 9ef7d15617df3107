"""The kernels that a program runs right before and after a problem's own.

Where kernels overlap, the one that is fastest after itself may not be the fastest among these.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from autotune.core.input_cases import ordinary_cases
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.device.measurement.arena import Arena
from autotune.device.measurement.inspector import Inspector
from autotune.device.measurement.timer import Launchable
from autotune.device.program import Program
from autotune.device.protocols import Action

Kernel = TypeVar("Kernel")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Neighbours(Generic[Kernel]):
    """Each with its problem, in the order that they run."""

    before: Sequence[tuple[Problem, Kernel]]
    after: Sequence[tuple[Problem, Kernel]]

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem, _ in (*self.before, *self.after)]

    def map(self, change: Callable[[Kernel], Other]) -> "Neighbours[Other]":
        sides = ([(p, change(kernel)) for p, kernel in side] for side in (self.before, self.after))
        return Neighbours(*sides)


class NeighbourLaunches:
    """One neighbour, on random inputs in each set of buffers of its own."""

    def __init__(
        self,
        inspector: Inspector,
        operation: Operation,
        problem: Problem,
        program: Program,
        sets: int,
    ) -> None:
        self._launchable = Launchable.of(program, Arena(inspector.runner, operation, problem, sets))
        case = ordinary_cases(operation.tolerance(problem))[-1]
        self.in_each_set: list[Action] = []
        for index in range(sets):
            addresses = self._launchable.addresses(index)
            for tensor in (tensor for tensor in operation.tensors(problem) if tensor.is_read):
                inspector.fill(addresses[tensor.name], tensor, case, seed=index)
            self.in_each_set.append(self._launchable.bind(addresses))
