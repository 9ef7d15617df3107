"""Problems that a program runs back to back, so that each is timed between the others' kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.problem import Problem
from autotune.core.trial import Variant
from autotune.device.measurement.neighbours import Neighbours


@dataclass(frozen=True, eq=False)
class Chain:
    problems: Sequence[Problem]
    serving: Mapping[Problem, Variant]
    """What runs each of them. It may change as they are tuned."""

    def around(self, problem: Problem) -> Neighbours[Variant] | None:
        kernels, at = [(p, self.serving[p]) for p in self.problems], self.problems.index(problem)
        return Neighbours(kernels[:at], kernels[at + 1 :]) if kernels[1:] else None
