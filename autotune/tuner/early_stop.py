"""Ends a search that has nothing left to gain."""

from collections.abc import Callable
from functools import cache

from autotune.core.device import Device
from autotune.core.operation import Operation
from autotune.core.problem import Problem

# A floor is an estimate, and the best kernels beat it by a little; so reaching it is not enough.
_AT_FLOOR, _GAIN, _PATIENCE = 1.02, 0.005, 20
_SERIOUS = 1.5
"""Only trials this close to the best show that it is hard to beat."""


def floor_to_stop_at(operation: Operation, problem: Problem, device: Device) -> float | None:
    """A user's kernel may touch only part of its arrays, and then runs well below their floor.
    Without a baseline to beat as well, nothing else shows that it is fast."""
    if not operation.peers:
        return None
    return device.floor_us(problem.dtype.name, *operation.work(problem))


class EarlyStop:
    def __init__(self, floor_us: float | None, is_ahead: Callable[[], bool]) -> None:
        """`is_ahead` times the best variant beside the baseline; it is asked once for each."""
        self._floor_us = floor_us
        self._is_ahead = cache(lambda best_us: is_ahead())
        self._best_us: float | None = None
        self._trials_without_gain = 0

    def observe(self, time_us: float | None) -> None:
        if time_us and time_us < _SERIOUS * (self._best_us or 0):
            self._trials_without_gain += 1
        if time_us and (self._best_us is None or time_us < (1 - _GAIN) * self._best_us):
            self._best_us, self._trials_without_gain = time_us, 0

    def is_due(self) -> bool:
        if not (self._floor_us and self._best_us) or self._trials_without_gain < _PATIENCE:
            return False
        return self._best_us <= _AT_FLOOR * self._floor_us and self._is_ahead(self._best_us)
