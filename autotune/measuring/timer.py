"""Times launches as graph replays over rotating buffers, so that neither Python nor L2 counts."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autotune.backends.base import Action, Runner
from autotune.measuring.arena import Buffer
from autotune.measuring.verifier import POISONS, Verifier
from autotune.model.operation import Addresses

_TRIAL_BURST_US, _TRIAL_US, _TRIAL_REPLAYS = 1_000, 10_000, 5
_RACE_BURST_US, _RACE_US, _RACE_ROUNDS = 2_000, 600_000, (6, 40)
_MAX_LAUNCHES = 1024
# While compilers keep the cores busy, a launch from Python can read hundreds of microseconds too
# long. Below this, only a graph's time says anything.
_HOST_DELAY_US = 2_000


@dataclass(frozen=True)
class Contender:
    """A variant or a peer: anything that can be launched on a set of buffers."""

    bind: Callable[[Addresses], Action]
    buffers: Mapping[str, Buffer]

    def addresses(self, index: int) -> Addresses:
        return {name: buffer.in_set(index) for name, buffer in self.buffers.items()}


@dataclass(frozen=True)
class Timing:
    time_us: float
    spread: float


@dataclass(frozen=True)
class _Burst:
    replay: Action
    launches: int
    restore: Action
    """Runs before each replay, outside its time."""


def without_drift(table: NDArray[np.float64]) -> list[Timing]:
    """Each column's timing, from one row of times for each round.

    A card slows down as it heats up, so each round is first scaled to the pace of the median one.
    """
    pace = np.median(table / np.median(table, axis=0), axis=1, keepdims=True)
    quartiles = np.percentile(table / pace, [25, 50, 75], axis=0).T.tolist()
    return [Timing(median, (high - low) / median) for low, median, high in quartiles]


class Timer:
    def __init__(self, runner: Runner, verifier: Verifier, sets: int) -> None:
        self._runner = runner
        self._verifier = verifier
        self._sets = sets
        self._dataset = verifier.datasets[-1]
        self._updated = [tensor for tensor in verifier.tensors if tensor.role == "inout"]

    def time_alone(self, contender: Contender, single_us: float, hopeless_us: float) -> float:
        """`single_us` is the time of one launch from Python. Past `hopeless_us`, rough will do.

        What the replays leave behind is checked, since launches in a row can go wrong too.
        """
        self._stage(contender)
        rough_us = self._estimate(contender, single_us)
        if rough_us > hopeless_us:
            return rough_us
        burst = self._record(contender, rough_us, _TRIAL_BURST_US)
        replays = round(min(_TRIAL_REPLAYS, _TRIAL_US / (rough_us * burst.launches)))
        # The first replay covers the host's head start, unless it is too long for that to matter.
        times = self._replay([burst] * (1 + replays))
        self._verifier.check(self._dataset, contender.addresses(self._sets - 1))
        return statistics.median(times[1:] or times)

    def race(self, contenders: Sequence[Contender]) -> list[Timing]:
        """Bursts of equal length in alternating order: a card that throttles slows all alike."""
        self._stage(contenders[0])
        rough = []
        for contender in contenders:
            launch = contender.bind(contender.addresses(0))
            rough.append(self._estimate(contender, min(self._runner.time([launch, launch]))))
        length = max(_RACE_BURST_US, self._sets * min(rough))
        bursts = [self._record(c, us, length) for c, us in zip(contenders, rough, strict=True)]

        round_us = sum(us * burst.launches for us, burst in zip(rough, bursts, strict=True))
        rounds = int(np.clip(_RACE_US / round_us, *_RACE_ROUNDS))
        forwards = list(range(len(bursts)))
        order = [i for turn in range(rounds) for i in forwards[:: -1 if turn % 2 else 1]]
        times = self._replay([bursts[0], *(bursts[i] for i in order)])[1:]
        table = np.reshape(times, (rounds, len(bursts)))
        table[1::2] = table[1::2, ::-1].copy()
        return without_drift(table)

    def _estimate(self, contender: Contender, single_us: float) -> float:
        if single_us > _HOST_DELAY_US:
            return single_us
        return min(self._replay([self._record(contender, single_us, length_us=0)] * 2))

    def _stage(self, contender: Contender) -> None:
        for index in range(self._sets):
            buffers = {n: b for n, b in contender.buffers.items() if b.rotates or index == 0}
            self._verifier.stage(self._dataset, buffers, contender.addresses(index), POISONS[0])

    def _record(self, contender: Contender, launch_us: float, length_us: float) -> _Burst:
        launches = [contender.bind(contender.addresses(index)) for index in range(self._sets)]
        # An output that is updated in place serves one launch before it must be restored.
        wanted = 0 if self._updated else min(_MAX_LAUNCHES, length_us / launch_us)
        launches *= max(1, round(wanted / self._sets))

        def restore() -> None:
            for tensor in self._updated:
                original, buffer = self._dataset.inputs[tensor.name], contender.buffers[tensor.name]
                for index in range(self._sets):
                    self._runner.copy(buffer.in_set(index), original.address, tensor.nbytes)

        replay = self._runner.record(lambda: [launch() for launch in launches])
        return _Burst(
            replay, len(launches), self._runner.record(restore) if self._updated else restore
        )

    def _replay(self, bursts: Sequence[_Burst]) -> list[float]:
        """Microseconds per launch for each burst."""
        times = self._runner.time([step for b in bursts for step in (b.restore, b.replay)])
        return [us / burst.launches for us, burst in zip(times[1::2], bursts, strict=True)]
