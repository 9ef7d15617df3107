"""Shares a workload's seconds among its problems."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autotune.core.device import H100, Device
from autotune.core.operation import Operation
from autotune.core.problem import Problem

# The part of a winner's time that more tuning might save: at least this, since a floor is only an
# estimate, and at least the other where the device has no floor.
_LEAST_GAIN, _UNKNOWN_GAIN = 0.02, 0.25
_TRIALS_TO_HALVE = 10
_FIRST_GUESS_SECONDS = 1.0


@dataclass(frozen=True)
class Priority:
    gain: float
    is_new: bool
    """Whether it has no result here yet, and so gets a variant measured however late it is."""


def expected_gain(
    operation: Operation,
    problem: Problem,
    device: Device,
    best_us: float | None = None,
    peer_us: float | None = None,
    trials: int = 0,
    count: int = 1,
) -> float:
    """A weight: the time that `count` calls might save, by its square root, since returns fall."""
    work = (problem.dtype.name, *operation.work(problem))
    floor_us = device.floor_us(*work)
    gain = 1.0
    if best_us:
        target_us = min(floor_us or best_us, peer_us or best_us)
        gain = max(1 - target_us / best_us, _LEAST_GAIN if floor_us else _UNKNOWN_GAIN)
    gain /= 1 + trials / _TRIALS_TO_HALVE
    # Any device's floors serve to compare the sizes of problems.
    return math.sqrt(gain * count * (floor_us or H100.floor_us(*work) or 1.0))


class Schedule:
    """Each share comes from the time that is really left, so savings and overruns pass on."""

    def __init__(self, deadline: float, priorities: Sequence[Priority] = ()) -> None:
        """`deadline` is on the monotonic clock; `priorities` are in one card's order of tuning."""
        self._deadline = deadline
        self._priorities = deque(priorities)
        self._least_seconds = [_FIRST_GUESS_SECONDS]

    def next_share(self) -> float:
        return self.share(self._priorities.popleft(), self._priorities)

    def share(
        self, priority: Priority, waiting: Iterable[Priority], other_cards: Iterable[float] = ()
    ) -> float:
        """What the new problems must spend is set aside; the rest goes by expected gain.

        `other_cards` are the times at which they will be free for the waiting problems. A share
        that would not pay for one variant and its finals is 0.
        """
        priorities, now = [priority, *waiting], time.monotonic()
        least = statistics.median_low(self._least_seconds)
        owed = least * sum(each.is_new for each in priorities)
        left = self._deadline - now
        spare = left + sum(max(0, self._deadline - max(now, free)) for free in other_cards) - owed
        if left < least:
            return 0.0
        gains = sum(each.gain for each in priorities if each.is_new)
        is_funded = priority.is_new
        # Too many small shares would all be worthless, so the stored problems with least gain go.
        for stored in sorted((c for c in priorities if not c.is_new), key=lambda c: -c.gain):
            if spare * stored.gain / (gains + stored.gain) < least:
                break
            gains += stored.gain
            is_funded |= stored is priority
        share = (
            min(left, least * priority.is_new + spare * priority.gain / gains) if is_funded else 0.0
        )
        return share if share >= least else 0.0

    def learn(self, least_seconds: float) -> None:
        """`least_seconds` went to setting a problem up, to its first variant and to its finals."""
        self._least_seconds.append(least_seconds)
