"""Times launches as graph replays over rotating buffers, so that neither Python nor L2 counts."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from autotune.core.operation import Addresses
from autotune.core.plan import workspace_bytes
from autotune.device.measurement.arena import Arena, Buffer
from autotune.device.measurement.energy import (
    SETTLING_SECONDS,
    WINDOW_SECONDS,
    polling,
    steady_watts,
)
from autotune.device.measurement.verifier import POISONS, Verifier
from autotune.device.program import Program
from autotune.device.protocols import Action, Runner

_TRIAL_BURST_US, _TRIAL_US, _TRIAL_REPLAYS = 1_000, 5_000, 5
_FINALS_BURST_US, _FINALS_US, _FINALS_ROUNDS = 2_000, 600_000, (6, 40)
_ROUGH_US, _ENERGY_BURST_US = 1_000, 20_000
_MAX_LAUNCHES = 1024
_LEAST_US = 0.01  # Noise must not make an empty kernel's time negative.
_CHECKED_BURSTS, _REPEATED_SETS = 2, 8
# While compilers keep the cores busy, a launch from Python can read hundreds of microseconds too
# long. Below this, only a graph's time says anything.
_HOST_DELAY_US = 2_000


@dataclass(frozen=True)
class Launchable:
    """A variant or a peer: anything that can be launched on a set of buffers."""

    bind: Callable[[Addresses], Action]
    buffers: Mapping[str, Buffer]

    @classmethod
    def of(cls, program: Program, arena: Arena) -> "Launchable":
        buffers = arena.buffers(workspace_bytes(program.plan))
        sizes = {name: buffer.nbytes for name, buffer in buffers.items()}
        return cls(partial(program.bind, sizes=sizes), buffers)

    def addresses(self, index: int) -> Addresses:
        return {name: buffer.in_set(index) for name, buffer in self.buffers.items()}


class _Launches(dict[int, Action]):
    """A launch on each set of buffers, bound when it is first needed."""

    def __init__(self, launchable: Launchable) -> None:
        self.launchable = launchable

    def __missing__(self, index: int) -> Action:
        return self.setdefault(index, self.launchable.bind(self.launchable.addresses(index)))


@dataclass(frozen=True)
class MedianTime:
    time_us: float
    spread: float


@dataclass(frozen=True)
class _Burst:
    replay: Action
    launches: int
    restore: Action
    """Runs before each replay, outside its time."""


def without_drift(table: NDArray[np.float64]) -> list[MedianTime]:
    """Each column's timing, from one row of times for each round.

    A card slows down as it heats up, so each round is first scaled to the pace of the median one.
    """
    pace = np.median(table / np.median(table, axis=0), axis=1, keepdims=True)
    quartiles = np.percentile(table / pace, [25, 50, 75], axis=0).T.tolist()
    return [MedianTime(median, (high - low) / median) for low, median, high in quartiles]


class Timer:
    def __init__(
        self, runner: Runner, verifier: Verifier, sets: int, spacers: Sequence[Action] = ()
    ) -> None:
        """The launch on set `i` is followed by `spacers[i]`. Their mean time is taken off."""
        self._runner = runner
        self._spacer_of = spacers
        self._verifier = verifier
        self._sets = sets
        self._dataset = verifier.datasets.ordinary[-1]
        self._updated = [tensor for tensor in verifier.tensors if tensor.role == "inout"]

    def time_alone(self, launchable: Launchable, single_us: float, rough_above_us: float) -> float:
        """`single_us` is the time of one launch from Python. Past `rough_above_us`, rough will do.

        What the replays leave behind is checked, since launches in a row can go wrong too.
        """
        self._stage(launchable, self._sets)
        launches = _Launches(launchable)
        short, rough_us = self._rough_time(launches, single_us)
        if rough_us - self._spacer_us > rough_above_us:
            return rough_us - self._spacer_us
        burst = self._record(launches, rough_us, _TRIAL_BURST_US)
        replays = round(min(_TRIAL_REPLAYS, _TRIAL_US / (rough_us * burst.launches)))
        # Whatever goes first covers the host's head start, unless that is too short to matter.
        lead = [short if short.launches < self._sets else burst] if short else []
        times = self._replay(lead + [burst] * max(1, replays))[len(lead) :]
        self._verifier.check(self._dataset, launchable.addresses(self._sets - 1))
        return max(_LEAST_US, statistics.median(times) - self._spacer_us)

    def repeat(self, launchable: Launchable, launches: int) -> None:
        """Launches back to back in a few bursts, and checks what each leaves in every set."""
        sets = range(min(self._sets, _REPEATED_SETS))
        each = math.ceil(launches / _CHECKED_BURSTS / len(sets))
        laps, replays = (1, each) if self._updated else (each, 1)
        burst = self._capture(_Launches(launchable), [*sets] * laps)
        for _ in range(_CHECKED_BURSTS):
            self._stage(launchable, len(sets))
            self._replay([burst] * replays)
            for index in sets:
                self._verifier.check(self._dataset, launchable.addresses(index))

    def time_interleaved(
        self, launchables: Sequence[Launchable], *, brief: bool = False
    ) -> list[MedianTime]:
        """Bursts of equal length in alternating order: a card that throttles slows all alike."""
        bursts, lengths_us = self._bursts(launchables, _FINALS_BURST_US)
        rounds = int(np.clip((not brief) * _FINALS_US / sum(lengths_us), *_FINALS_ROUNDS))
        bursts += [self._spacers] if self._spacers else []
        forwards = list(range(len(bursts)))
        order = [i for turn in range(rounds) for i in forwards[:: -1 if turn % 2 else 1]]
        times = self._replay([bursts[0], *(bursts[i] for i in order)])[1:]
        table = np.reshape(times, (rounds, len(bursts)))
        table[1::2] = table[1::2, ::-1].copy()
        if not self._spacers:
            return without_drift(table)
        *totals, spacer = without_drift(table)
        own = [max(_LEAST_US, total.time_us - spacer.time_us) for total in totals]
        return [
            MedianTime(us, t.spread * t.time_us / us) for us, t in zip(own, totals, strict=True)
        ]

    def measure_energy(self, launchables: Sequence[Launchable]) -> list[float]:
        """Joules for one launch of each, under steady load.

        Each runs twice, the second time in reverse order, since a card draws more as it warms up.
        """
        bursts, lengths_us = self._bursts(launchables, _ENERGY_BURST_US)
        joules = [0.0] * len(bursts)
        for index in (*range(len(bursts)), *reversed(range(len(bursts)))):
            replays = math.ceil(1e6 * (SETTLING_SECONDS + WINDOW_SECONDS) / lengths_us[index])
            with polling(self._runner.read_joules) as readings:
                times = self._replay([bursts[index]] * replays)
            steady_us = statistics.fmean(times[len(times) // 4 :])
            joules[index] += steady_watts(readings) * steady_us / 1e6 / 2
        return joules

    @cached_property
    def _spacers(self) -> _Burst | None:
        if not (spacers := self._spacer_of):
            return None
        replay = self._runner.record(lambda: [spacer() for spacer in spacers])
        return _Burst(replay, len(spacers), restore=lambda: None)

    @cached_property
    def _spacer_us(self) -> float:
        return statistics.median(self._replay([self._spacers] * 4)[1:]) if self._spacers else 0.0

    def _bursts(
        self, launchables: Sequence[Launchable], least_us: float
    ) -> tuple[list[_Burst], list[float]]:
        """Of about equal length, and how long each takes."""
        self._stage(launchables[0], self._sets)
        bound = [_Launches(launchable) for launchable in launchables]
        rough = [self._rough_time(c, min(self._runner.time([c[0]] * 2)))[1] for c in bound]
        length = max(least_us, self._sets * min(rough))
        bursts = [self._record(c, us, length) for c, us in zip(bound, rough, strict=True)]
        return bursts, [us * burst.launches for us, burst in zip(rough, bursts, strict=True)]

    def _rough_time(self, launches: _Launches, single_us: float) -> tuple[_Burst | None, float]:
        """A rough time, and the short burst that it took if a single launch said nothing.

        Where a few launches are long enough, they take the last sets, which have left L2 again by
        the time that a whole burst reaches them.
        """
        if single_us > _HOST_DELAY_US:
            return None, single_us
        few = math.ceil(_ROUGH_US / single_us)
        if 3 * few <= self._sets and not self._updated:
            short = self._capture(launches, range(self._sets - few, self._sets))
            # It is too short if `single_us` was mostly the host's delay.
            if (rough_us := min(self._replay([short] * 2))) * few > _ROUGH_US / 2:
                return short, rough_us
        short = self._capture(launches, range(self._sets))
        return short, min(self._replay([short] * 2))

    def _stage(self, launchable: Launchable, sets: int) -> None:
        for index in range(sets):
            buffers = {n: b for n, b in launchable.buffers.items() if b.rotates or index == 0}
            self._verifier.stage(self._dataset, buffers, launchable.addresses(index), POISONS[0])

    def _record(self, launches: _Launches, launch_us: float, length_us: float) -> _Burst:
        # An output that is updated in place serves one launch before it must be restored.
        wanted = 0 if self._updated else min(_MAX_LAUNCHES, length_us / launch_us)
        return self._capture(launches, [*range(self._sets)] * max(1, round(wanted / self._sets)))

    def _capture(self, launches: _Launches, sets: Sequence[int]) -> _Burst:
        buffers, actions = launches.launchable.buffers, [launches[index] for index in sets]
        if self._spacer_of:
            actions = [step for i in sets for step in (launches[i], self._spacer_of[i])]

        def restore() -> None:
            for tensor in self._updated:
                for index in sorted(set(sets)):
                    address = buffers[tensor.name].in_set(index)
                    self._verifier.restore(self._dataset, tensor, address)

        replay = self._runner.record(lambda: [action() for action in actions])
        return _Burst(replay, len(sets), self._runner.record(restore) if self._updated else restore)

    def _replay(self, bursts: Sequence[_Burst]) -> list[float]:
        """Microseconds per launch for each burst."""
        times = self._runner.time([step for b in bursts for step in (b.restore, b.replay)])
        return [us / burst.launches for us, burst in zip(times[1::2], bursts, strict=True)]
