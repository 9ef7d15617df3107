"""Runs the tuner's loop against a table, with simulated compilers and a simulated clock."""

import heapq
import math
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.search.lookahead import Lookahead
from autotune.search.replay.recorded_space import RecordedSpace
from autotune.search.search import Search

_PROPOSAL_SECONDS = 0.004  # To ask the search, and to generate the source.
_COMPILE_SPREAD = 0.4  # The standard deviation of a compile time's logarithm.


@dataclass(frozen=True)
class Pace:
    compilers: int
    compile_seconds: float
    """On average."""
    measure_seconds: float


@dataclass(frozen=True)
class SimulatedTrial:
    time_us: float | None
    seconds: float
    """When it ended."""
    compiles: int
    """Those begun by then, whether or not they are ever measured."""


class Simulation:
    def __init__(self, table: RecordedSpace, search: Search, pace: Pace, seed: int) -> None:
        self._table, self._search, self._pace = table, search, pace
        self._random = np.random.default_rng([seed, 1])  # Apart from the search's own stream.
        self._now, self._compiles = 0.0, 0
        self._free_at = [0.0] * pace.compilers
        self._done_at: dict[Future[bytes], float] = {}
        self._configs: dict[Future[bytes], tuple[str, Config]] = {}

    def run(self, trials: float = math.inf) -> Iterator[SimulatedTrial]:
        goal, measured = min(trials, self._search.remaining), 0
        lookahead = Lookahead(self._search, self._start_compiling, goal)
        while measured < goal:
            if not any(binary.done() for binary in lookahead.awaited()):
                lookahead.fill(self._pace.compilers)
            self._wait_until(min(self._done_at.get(b, 0.0) for b in lookahead.awaited()))
            binary = lookahead.take()
            assert binary is not None, "one was waited for"
            measured_at = self._now + self._pace.measure_seconds
            lookahead.fill(self._pace.compilers)  # While the device is busy.
            self._wait_until(measured_at)
            family, config = self._configs.pop(binary)
            time_us = self._table.time_us(family, config)
            self._search.tell(family, config, time_us)
            measured += 1
            yield SimulatedTrial(time_us, self._now, self._compiles)

    def _start_compiling(self, family: Family, config: Config) -> Future[bytes]:
        self._wait_until(self._now + _PROPOSAL_SECONDS)
        factor = self._random.lognormal(-(_COMPILE_SPREAD**2) / 2, _COMPILE_SPREAD)
        done_at = max(self._now, self._free_at[0]) + factor * self._pace.compile_seconds
        heapq.heapreplace(self._free_at, done_at)
        binary = Future[bytes]()
        self._done_at[binary], self._configs[binary] = done_at, (family.name, config)
        self._compiles += 1
        return binary

    def _wait_until(self, seconds: float) -> None:
        self._now = max(self._now, seconds)
        for binary in [b for b, done_at in self._done_at.items() if done_at <= self._now]:
            del self._done_at[binary]
            binary.set_result(b"")
