"""Where a family's RMSNorm happens: in its main loop if it can, and else in a first pass."""

from collections.abc import Callable
from dataclasses import dataclass

from autotune import Config, Device, Plan, Problem
from autotune.core.symbolic import Size

from ..common.norm_pass import after_norm_pass
from ..definition.input_steps import RMS_NORM, has_norm, without
from .costs import COSTS, UNIT
from .pipeline.mainloop import takes_norm

_PICOSECONDS_PER_KIB = 330


@dataclass(frozen=True)
class NormPlacement:
    in_main_loop: bool
    """Whether the family's blocks see all of K, by themselves or as a cluster."""

    def plan(
        self, plan: Callable[[Problem, Config, Device], Plan]
    ) -> Callable[[Problem, Config, Device], Plan]:
        def with_norm(problem: Problem, config: Config, device: Device) -> Plan:
            if self._needs_pass(problem):
                return after_norm_pass(plan, problem, config, device)
            return plan(problem, config, device)

        return with_norm

    def estimate(
        self, estimate: Callable[[Problem, Config, Device], Size]
    ) -> Callable[[Problem, Config, Device], Size]:
        def with_norm(problem: Problem, config: Config, device: Device) -> Size:
            if not self._needs_pass(problem):
                return estimate(problem, config, device)
            m, _, k = problem.shape
            moved = 2 * problem.batch * m * k * problem.dtype.size
            first_pass = COSTS.launch + moved * _PICOSECONDS_PER_KIB // UNIT
            return first_pass + estimate(without(problem, RMS_NORM), config, device)

        return with_norm

    def _needs_pass(self, problem: Problem) -> bool:
        return has_norm(problem) and not (self.in_main_loop and takes_norm(problem))


IN_MAIN_LOOP, IN_FIRST_PASS = NormPlacement(in_main_loop=True), NormPlacement(in_main_loop=False)
