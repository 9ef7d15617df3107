"""Lists only a part of the legal configs, where there is no time for them all."""

import itertools
import math
import operator
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from autotune.model.device import Device
from autotune.model.family import Family, check_plan
from autotune.model.plan import Config, IllegalConfigError, Scalar
from autotune.model.problem import Problem
from autotune.space import Space, count_combinations, every_legal, legal_spaces, space_of

# How many combinations of each family to try, beyond its starts, before trying them all.
_GLANCES = (0, 300)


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
) -> list[Space]:
    """A part of `legal_spaces`, for a search too short to be worth listing them whole."""
    spaces, deadline = [], time.monotonic() + sample.whole_seconds
    for family in families:
        whole = _listed_by(deadline, family, problem, device)
        if configs := list(_drawn(family, problem, device, sample)) if whole is None else whole:
            is_sample = whole is None and sample.size < count_combinations(family)
            spaces.append(replace(space_of(family, configs, problem, device), is_sample=is_sample))
    is_short = sum(len(space.configs) for space in spaces) < len(sample.known) + sample.least_new
    return legal_spaces(families, problem, device) if is_short else spaces


def check_legal(families: Sequence[Family], problem: Problem, device: Device) -> None:
    """Raises as `legal_spaces` does, but stops at the first legal config."""
    for size in _GLANCES:
        for family in reversed(families):  # The simplest families refuse the least.
            for _ in _drawn(family, problem, device, Sample(size, seed=0)):
                return
    legal_spaces(families, problem, device)


def _listed_by(
    deadline: float, family: Family, problem: Problem, device: Device
) -> list[Config] | None:
    """All of its legal configs, or None if the time runs out first."""
    if time.monotonic() >= deadline:
        return None
    legal = every_legal(family, problem, device, Counter())
    configs = list(itertools.takewhile(lambda _: time.monotonic() < deadline, legal))
    return configs if time.monotonic() < deadline else None


def _drawn(family: Family, problem: Problem, device: Device, sample: Sample) -> Iterator[Config]:
    for combination in _combinations(family, sample):
        config = dict(zip(family.space, combination, strict=True))
        try:
            check_plan(family, problem, config, device)
        except IllegalConfigError:
            continue
        yield config


def _combinations(family: Family, sample: Sample) -> Iterator[list[Scalar]]:
    """The starting and known combinations and the random ones, in the order of the space."""
    axes = list(family.space.values())
    strides = [math.prod(map(len, axes[axis + 1 :])) for axis in range(len(axes))]
    total = count_combinations(family)
    numbers = set(random.Random(sample.seed).sample(range(total), min(sample.size, total)))
    known = [config for name, config in sample.known if name == family.name]
    for config in (*family.starts, *known):
        if all(config.get(name) in values for name, values in family.space.items()):
            ranks = [values.index(config[name]) for name, values in family.space.items()]
            numbers.add(sum(map(operator.mul, ranks, strides)))
    for number in sorted(numbers):
        yield [values[number // by % len(values)] for values, by in zip(axes, strides, strict=True)]
