"""The combinations of a family's values that its restrictions leave, numbered from 0."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from autotune.core.family import Family
from autotune.core.plan import Config, IllegalConfigError, Scalar
from autotune.core.problem import Problem


class Combinations:
    """A product of axes. The restricted parameters share one, where the first of them stood."""

    def __init__(self, family: Family, problem: Problem, most: float) -> None:
        """Raises if the restrictions leave more than `most`."""
        self._space, space = family.space, family.space
        self.why_none = ""
        columns: dict[str, list[Scalar]] = {}
        if family.restrictions:
            from autotune.codegen.restrictions import allowed_values

            try:
                columns = allowed_values(family, problem, most)
            except IllegalConfigError as reason:
                self.why_none = str(reason)
        self._restricted = list(columns)
        self._rows = list(zip(*columns.values(), strict=True)) or ([] if self.why_none else [()])
        free = [name for name in space if name not in columns]
        self._at = at = next((i for i, name in enumerate(space) if name in columns), 0)
        self._axes: list[Sequence[Any]] = [space[name] for name in free]
        self._axes.insert(at, self._rows)
        order = [*free[:at], *columns, *free[at:]]
        self.places = {name: order.index(name) for name in space}
        """Where each parameter is among a combination's values."""
        axis_of = [*range(at), *[at] * len(columns), *range(at + 1, len(self._axes))]
        self._strides = [math.prod(map(len, self._axes[i + 1 :])) for i in range(len(self._axes))]
        self.count = math.prod(map(len, self._axes))
        self.alike = [*(self._strides[axis] for axis in axis_of), self.count]
        """By place, how many in a row share their values up to that one. At -1, all do."""

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Quick to skip through. `values` unpacks one."""
        return itertools.product(*self._axes)

    def values(self, point: tuple[Any, ...]) -> tuple[Scalar, ...]:
        at = self._at
        return (*point[:at], *point[at], *point[at + 1 :])

    def config(self, values: Sequence[Scalar]) -> dict[str, Scalar]:
        return {name: values[place] for name, place in self.places.items()}

    def config_at(self, number: int) -> dict[str, Scalar]:
        steps = zip(self._axes, self._strides, strict=True)
        return self.config(self.values(tuple(axis[number // by % len(axis)] for axis, by in steps)))

    def number_of(self, config: Config) -> int | None:
        """None if it is not among them."""
        if not all(config.get(name) in values for name, values in self._space.items()):
            return None
        row = tuple(config[name] for name in self._restricted)
        rank = bisect_left(self._rows, self._ranks(row), key=self._ranks)
        if self._rows[rank : rank + 1] != [row]:
            return None
        ranks = [v.index(config[n]) for n, v in self._space.items() if n not in self._restricted]
        ranks.insert(self._at, rank)
        return sum(rank * by for rank, by in zip(ranks, self._strides, strict=True))

    def _ranks(self, row: Sequence[Scalar]) -> list[int]:
        return [self._space[n].index(value) for n, value in zip(self._restricted, row, strict=True)]
