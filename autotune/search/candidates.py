"""One family's legal configs as points on a grid, and what has become of each."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from autotune.codegen.space import Space
from autotune.core.plan import Config, Scalar

Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Ranks: TypeAlias = NDArray[np.int32]
"""A row for each parameter and a column for each config: the value's place among the values."""


class Candidates:
    def __init__(self, space: Space) -> None:
        self.family, self.configs = space.family, space.configs
        self.values = {name: _in_order(list(values)) for name, values in self.family.space.items()}
        self._rank_of = {
            name: {value: rank for rank, value in enumerate(values)}
            for name, values in self.values.items()
        }
        count = len(self.configs)
        self.ranks: Ranks = np.empty((len(self.values), count), np.int32)
        for row, (name, rank_of) in zip(self.ranks, self._rank_of.items(), strict=True):
            column = map(operator.itemgetter(name), self.configs)
            row[:] = np.fromiter(map(rank_of.__getitem__, column), np.int32, count)
        self._indices = {point.tobytes(): i for i, point in enumerate(self.ranks.T.copy())}
        self.least_us = np.array(space.least_us) if space.least_us else np.zeros(count)
        self.estimates = space.estimates
        self.untried: Mask = np.ones(count, bool)
        self.taken: list[int] = []
        self.times: dict[int, float] = {}
        """Infinite for a failure."""
        self.resumed: set[int] = set()
        """Told without having been asked for."""
        self.best_us = math.inf

    @property
    def remaining(self) -> int:
        return len(self.configs) - len(self.taken)

    def might_beat(self, time_us: float) -> Mask:
        """The untried configs whose lower bound is below this time."""
        return self.untried & (self.least_us < time_us)

    def take(self, index: int) -> None:
        self.untried[index] = False
        self.taken.append(index)

    def record(self, index: int, time_us: float | None) -> None:
        if self.untried[index]:
            self.take(index)
            self.resumed.add(index)
        self.times[index] = time_us or math.inf
        self.best_us = min(self.best_us, self.times[index])

    def index_at(self, point: list[int]) -> int | None:
        return self._indices.get(np.array(point, np.int32).tobytes())

    def index_of(self, config: Config) -> int | None:
        config = self.family.completed(config)
        if config.keys() != self.values.keys():
            return None
        return self.index_at([ranks.get(config[name], -1) for name, ranks in self._rank_of.items()])

    def point_near(self, config: Config) -> list[int]:
        """For a config from elsewhere, whose values and even parameters may differ from ours."""
        config = self.family.completed(config)
        return [self._rank_near(name, config.get(name)) for name in self.values]

    def nearest(self, point: list[int], among: Mask) -> Indices:
        """All that are equally few steps away."""
        indices = np.flatnonzero(among)
        steps = np.abs(self.ranks[:, indices] - np.array(point, np.int32)[:, None]).sum(axis=0)
        return indices[np.flatnonzero(steps == steps.min())]

    def starts(self) -> list[int]:
        legal = [index for index in map(self.index_of, self.family.starts) if index is not None]
        return sorted(legal, key=self.least_us.__getitem__) or [len(self.configs) // 2]

    def _rank_near(self, name: str, value: Scalar | None) -> int:
        if value in self._rank_of[name]:
            return self._rank_of[name][value]
        if value is None or isinstance(value, str):
            return 0
        gaps = [math.inf if isinstance(v, str) else abs(v - value) for v in self.values[name]]
        return gaps.index(min(gaps))


Pick: TypeAlias = tuple[Candidates, int]
"""One config: its family's candidates, and its index among them."""


def _in_order(values: list[Scalar]) -> list[Scalar]:
    """Numbers ascend, however they were listed, so that neighbours are alike."""
    return values if any(isinstance(value, str) for value in values) else sorted(values)
