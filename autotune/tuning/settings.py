"""How a run searches, and for how long."""

import math
import time
from dataclasses import dataclass

from autotune.core.errors import AutotuneError, unknown

SAMPLERS = ("surrogate", "tpe", "random", "exhaustive")
COMPILERS = ("nvcc", "nvrtc")
OBJECTIVES = ("time", "energy")

# With start-up, a shape takes at most 30 s; with its variants in the cache, about 8 s.
_DEFAULT_SECONDS, _DEFAULT_BUSY_SECONDS = 26.0, 6.5
# The finals take a fixed time plus about this many launches.
_FINALS_SECONDS, _BRIEF_FINALS_SECONDS, _FINALS_LAUNCHES = 1.0, 0.5, 120
_BRIEF_BELOW_SECONDS = 4 * _FINALS_SECONDS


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


class Budget:
    """What is left of one problem's trials and seconds."""

    def __init__(self, settings: Settings, share: float | None = None) -> None:
        """`share` is the problem's part of a workload's seconds, which may be 0."""
        self.share = share
        by_default = not (settings.trials or settings.seconds or settings.sampler == "exhaustive")
        self.trials = settings.trials or math.inf
        self.busy_seconds = 0.0
        """Time spent on variants that passed: not on waiting for compilers, crashes or hangs."""
        self._seconds = _DEFAULT_SECONDS if by_default else settings.seconds or math.inf
        if share is not None:
            self._seconds = share
        self.is_brief = share is None and self._seconds < _BRIEF_BELOW_SECONDS
        """Whether the finalists race for fewer rounds, to leave the search more time."""
        self._busy_limit = _DEFAULT_BUSY_SECONDS if by_default else math.inf
        self._start = time.monotonic()

    def excuse_long_listing(self) -> None:
        """Listing a sparse space cannot be cut short, but it must leave the search some time."""
        if self.share is None:
            self._start += max(0.0, self.elapsed() - self._seconds / 3)

    def seconds_left(self, best_us: float | None) -> float:
        """For the search; the finals' share is set aside."""
        if self.busy_seconds >= self._busy_limit:
            return 0.0
        launches = _FINALS_LAUNCHES * (best_us or 0) / 1e6
        fixed = _BRIEF_FINALS_SECONDS if self.is_brief else _FINALS_SECONDS
        finals = min(self._seconds / 2, fixed + launches)
        if self.share is not None:  # Finals that ran over would take other problems' time.
            finals = max(finals, launches)
        return max(0.0, self._seconds - finals - self.elapsed())

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def fraction_spent(self) -> float:
        if self.elapsed() >= self._seconds:
            return 1.0
        return min(1.0, max(self.elapsed() / self._seconds, self.busy_seconds / self._busy_limit))
