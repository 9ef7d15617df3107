"""What is left of one problem's trials and seconds."""

import math
import time

from autotune.tuner.settings import Settings

# With start-up, a shape takes at most 30 s; with its variants in the cache, about 8 s.
_DEFAULT_SECONDS, _DEFAULT_BUSY_SECONDS = 26.0, 6.5
# The finals take a fixed time plus about this many launches.
_FINALS_SECONDS, _BRIEF_FINALS_SECONDS, _FINALS_LAUNCHES = 1.0, 0.5, 120
_BRIEF_BELOW_SECONDS = 4 * _FINALS_SECONDS


class Budget:
    def __init__(self, settings: Settings, share: float | None = None, spent: int = 0) -> None:
        """`share` is the problem's part of a workload's seconds, which may be 0. `spent` trials
        are gone already."""
        self.share = share
        by_default = not (settings.trials or settings.seconds or settings.sampler == "exhaustive")
        self.trials = max(0, (settings.trials or math.inf) - spent)
        self.busy_seconds = 0.0
        """Time spent on variants that passed: not on waiting for compilers, crashes or hangs."""
        self._seconds = _DEFAULT_SECONDS if by_default else settings.seconds or math.inf
        if share is not None:
            self._seconds = share
        self.is_brief = share is None and self._seconds < _BRIEF_BELOW_SECONDS
        """Whether the finalists are timed for fewer rounds, to leave the search more time."""
        self._busy_limit = _DEFAULT_BUSY_SECONDS if by_default else math.inf
        self._start = time.monotonic()

    def discount_long_listing(self) -> None:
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
