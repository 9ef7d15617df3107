"""How a run searches, and for how long."""

from dataclasses import dataclass

from autotune.core.errors import AutotuneError, unknown
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.core.trial import OBJECTIVES, TIMINGS

SAMPLERS = ("surrogate", "tpe", "random", "exhaustive")
COMPILERS = ("auto", "nvrtc", "nvcc")


@dataclass(frozen=True)
class Settings:
    trials: int | None = None
    seconds: float | None = None
    timeout: float | None = None
    sampler: str = SAMPLERS[0]
    seed: int = 0
    retry: bool = False
    """Measure again the variants that are known to fail."""
    sanitize: bool = False
    compiler: str = COMPILERS[0]
    objective: str = OBJECTIVES[0]
    timing: str | None = None
    """Without it, each problem has its operation's default."""

    def __post_init__(self) -> None:
        for name in ("trials", "seconds", "timeout"):
            value = getattr(self, name)
            if value is not None and not 0 < value <= 10**6:
                raise AutotuneError(f"{name} must be above 0 and at most 1,000,000, not {value}")
        if not 0 <= self.seed < 2**32:
            raise AutotuneError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        choices = {"sampler": SAMPLERS, "compiler": COMPILERS, "objective": OBJECTIVES}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise unknown(name, getattr(self, name), known)
        if self.timing is not None and self.timing not in TIMINGS:
            raise unknown("timing", self.timing, TIMINGS)

    def timing_of(self, operation: Operation, problem: Problem) -> str:
        return self.timing or operation.default_timing(problem.epilogue)
