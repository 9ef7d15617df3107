"""Lists only a part of the legal configs, where there is no time for them all."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.codegen.space import (
    Space,
    check_each,
    combinations_of,
    estimate_each,
    legal_among,
    legal_spaces,
    space_of,
)
from autotune.core.device import Device
from autotune.core.family import Family
from autotune.core.plan import Config, Scalar
from autotune.core.problem import Problem

# How many combinations of each family to try, beyond its starts, before trying them all.
_FIRST_SAMPLES = (0, 300)
_DESCENTS = 12


@dataclass(frozen=True)
class Sample:
    size: int
    """How many combinations to draw from each family, beyond its starts."""
    seed: int
    known: Sequence[tuple[str, Config]] = ()
    """Configs by family that must stay in: the measured ones, and those that won elsewhere."""
    least_new: int = 1
    """A sample that might leave fewer configs to measure gives way to the whole space."""
    whole_seconds: float = 0.0
    """For this long, the families are listed whole, in their order."""


def sampled_spaces(
    families: Sequence[Family], problem: Problem, device: Device, sample: Sample
) -> tuple[list[Space], bool]:
    """A part of `legal_spaces` for a short search, and whether it may have left configs out."""
    deadline = time.monotonic() + sample.whole_seconds
    listings = [_Listing(family, problem, device) for family in families]
    for listing in listings:
        listing.extend_until(deadline)
        listing.draw(sample)
    if sum(len(listing.configs) for listing in listings) < len(sample.known) + sample.least_new:
        for listing in listings:
            listing.extend_until()
    spaces = [space_of(it.family, it.configs, problem, device) for it in listings if it.configs]
    is_sample = not all(listing.is_whole for listing in listings)
    # With nothing legal, `legal_spaces` raises and says why.
    return spaces or legal_spaces(families, problem, device), is_sample


def check_legal(families: Sequence[Family], problem: Problem, device: Device) -> None:
    """Raises as `legal_spaces` does, but stops at the first legal config."""
    for size in _FIRST_SAMPLES:
        for family in reversed(families):  # The simplest families refuse the least.
            for _ in _drawn(family, problem, device, Sample(size, seed=0)):
                return
    legal_spaces(families, problem, device)


class _Listing:
    """One family's legal configs: all of them once it is whole, and until then a random part."""

    def __init__(self, family: Family, problem: Problem, device: Device) -> None:
        self.family, self._problem, self._device = family, problem, device
        self._verdicts = check_each(family, problem, device, Counter())
        self._listed: list[Config] = []
        self.is_whole = False
        self.configs: list[Config] = []

    def extend_until(self, deadline: float = math.inf) -> None:
        while not self.is_whole and time.monotonic() < deadline:
            try:
                if (config := next(self._verdicts)) is not None:
                    self._listed.append(config)
            except StopIteration:
                self.configs, self.is_whole = self._listed, True

    def draw(self, sample: Sample) -> None:
        if sample.size >= combinations_of(self.family, self._problem).count:
            self.extend_until()
        elif not self.is_whole:
            self.configs = list(_drawn(self.family, self._problem, self._device, sample))
            self._descend()
            # A family whose starts are illegal too is hardly meant for this problem.
            if not (self.configs or self.family.starts):
                self.extend_until()

    def _descend(self) -> None:
        """Adds the configs that the estimate likes best, which a random draw would miss.

        From each of the best so far, it changes one parameter at a time while that gains.
        """
        family, known = self.family, {tuple(config.values()) for config in self.configs}
        times: dict[tuple[Scalar, ...], int] = {}

        def add(configs: Sequence[Config]) -> None:
            estimates = estimate_each(family, configs, self._problem, self._device)
            times.update({tuple(configs[place].values()): time for place, time in estimates})

        add(self.configs)
        points = sorted(times, key=times.__getitem__)[:_DESCENTS]
        for point in points:  # It grows by each step that gains.
            neighbours = [
                (*point[:axis], value, *point[axis + 1 :])
                for axis, values in enumerate(family.space.values())
                for value in values
            ]
            new = [neighbour for neighbour in neighbours if neighbour not in known]
            known.update(new)
            configs = (dict(zip(family.space, values, strict=True)) for values in new)
            add(legal := list(legal_among(family, self._problem, self._device, configs)))
            self.configs += legal
            best = min(neighbours, key=lambda neighbour: times.get(neighbour, math.inf))
            if times[best] < times[point] and best not in points:
                points.append(best)
        self.configs.sort(key=lambda c: [values.index(c[n]) for n, values in family.space.items()])


def _drawn(family: Family, problem: Problem, device: Device, sample: Sample) -> Iterator[Config]:
    """The legal ones of the family's own, the known and some random configs."""
    combinations = combinations_of(family, problem)
    total = combinations.count
    numbers = set(random.Random(sample.seed).sample(range(total), min(sample.size, total)))
    known = [config for name, config in sample.known if name == family.name]
    candidates = family.candidates(problem) if family.candidates else ()
    for config in map(family.completed, (*family.starts, *candidates, *known)):
        if (number := combinations.number_of(config)) is not None:
            numbers.add(number)
    return legal_among(family, problem, device, map(combinations.config_at, sorted(numbers)))
