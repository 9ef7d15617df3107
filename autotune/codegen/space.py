"""Enumerates the configs that are legal for a problem."""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autotune.codegen.built_in import TEMPLATES
from autotune.codegen.combinations import Combinations
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, unknown
from autotune.core.family import Family, check_plan
from autotune.core.plan import Config, IllegalConfigError, Scalar, collecting_guards
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate

MAX_COMBINATIONS = 1_000_000
# A large built-in space is refused in bulk, after its first few parameters, so it may grow further.
_MOST_GROWTH = 100


@dataclass(frozen=True)
class Space:
    """The legal configs of one family."""

    family: Family
    configs: Sequence[Config]
    least_us: Sequence[float] = ()
    """For each config, a time that it cannot beat, if the family knows one."""
    estimates: Mapping[int, int] = field(default_factory=dict)
    """By their places, rough times for the configs that the family has one for."""


def count_combinations(family: Family) -> int:
    return math.prod(map(len, family.space.values()))


def combinations_of(family: Family, problem: Problem) -> Combinations:
    """Raises if its restrictions leave too many. `narrow` has a limit for a built-in space."""
    is_limited = family.restrictions and not _is_built_in(family)
    return Combinations(family, problem, MAX_COMBINATIONS if is_limited else math.inf)


def _is_built_in(family: Family) -> bool:
    return Path(family.template).resolve().is_relative_to(TEMPLATES)


def narrow(
    families: Sequence[Family], names: Sequence[str], values: Mapping[str, Sequence[Scalar]]
) -> list[Family]:
    """The named families (or all) that have the given parameters, limited to the given values."""
    if not families:
        raise AutotuneError("the file must define a Family too, unless you give --kernel")
    by_name = {family.name: family for family in families}
    for name in names:
        if name not in by_name:
            raise unknown("family", name, by_name)
    chosen = [by_name[name] for name in dict.fromkeys(names or by_name)]
    parameters = [parameter for family in chosen for parameter in family.space]
    for parameter in values:
        if parameter not in parameters:
            raise unknown("parameter", parameter, parameters)
    if not names:
        chosen = [family for family in chosen if values.keys() <= family.space.keys()]
    if not chosen:
        raise AutotuneError(f"no one family has all of {', '.join(values)}; name the families")
    narrowed, refusals = [], []
    for family in chosen:
        try:
            narrowed.append(_with_values(family, values))
        except AutotuneError as refusal:  # As when 0 means something to one family only.
            refusals.append(refusal)
    if refusals and (names or not narrowed):
        raise refusals[0]
    for family in narrowed:
        most = MAX_COMBINATIONS
        if _is_built_in(family):
            most = max(most, _MOST_GROWTH * count_combinations(by_name[family.name]))
        elif family.restrictions:
            continue  # What they leave depends on the problem, so `combinations_of` counts it.
        if (combinations := count_combinations(family)) > most:
            raise AutotuneError(
                f"the space has {combinations:,} combinations, and at most {most:,} "
                "can be enumerated; give some parameters fewer values"
            )
    return narrowed


def _with_values(family: Family, values: Mapping[str, Sequence[Scalar]]) -> Family:
    space = dict(family.space)
    for parameter in space.keys() & values.keys():
        _check_values(parameter, values[parameter], declared=space[parameter])
        space[parameter] = list(dict.fromkeys(values[parameter]))
    return replace(family, space=space)


def _check_values(parameter: str, values: Sequence[Scalar], declared: Sequence[Scalar]) -> None:
    """Values beyond the declared ones are welcome, but `plan()` may rely on their kind."""
    if not values:
        raise AutotuneError(f"parameter {parameter!r} was given no values")
    if not all(isinstance(value, int) for value in declared):
        return
    least = min(1, *map(int, declared))
    for value in values:
        if not isinstance(value, int) or value < least:
            raise AutotuneError(f"{parameter} takes whole numbers from {least} up, not {value!r}")


def neighbours_of(config: Config, space: Mapping[str, Sequence[Scalar]]) -> Iterator[Config]:
    """Those that differ from it in one parameter."""
    for name, values in space.items():
        yield from ({**config, name: value} for value in values if value != config[name])


def legal_among(
    family: Family, problem: Problem, device: Device, configs: Iterable[Config]
) -> Iterator[Config]:
    for config in configs:
        try:
            check_plan(family, problem, config, device)
        except IllegalConfigError:
            continue
        yield config


def legal_spaces(families: Sequence[Family], problem: Problem, device: Device) -> list[Space]:
    """Raises, with each family's commonest reason, if nothing at all is legal."""
    spaces = []
    for family in families:
        if configs := [c for c in check_each(family, problem, device, Counter()) if c is not None]:
            spaces.append(space_of(family, configs, problem, device))
    if not spaces:
        refusals = (f"{f.name}: {_commonest_refusal(f, problem, device)}" for f in families)
        raise AutotuneError(f"no config is legal for {problem} ({'; '.join(refusals)})")
    return spaces


def _commonest_refusal(family: Family, problem: Problem, device: Device) -> str:
    """With parameters at their defaults, as one that the problem has no use for says little."""
    usual = {
        name: [value]
        for name, value in family.defaults.items()
        if value in family.space.get(name, ())
    }
    reasons = Counter[str]()
    deque(check_each(replace(family, space={**family.space, **usual}), problem, device, reasons), 0)
    if usual and family.restrictions and not any(reasons.values()):  # The defaults are ruled out.
        return _commonest_refusal(replace(family, defaults={}), problem, device)
    return reasons.most_common(1)[0][0]


class _WatchedConfig(Mapping[str, Scalar]):
    """Notes the last parameter, in the order of the listing, that a plan has read."""

    def __init__(self, values: Sequence[Scalar], places: Mapping[str, int]) -> None:
        self._values, self._places, self.deepest = values, places, -1

    def __getitem__(self, name: str) -> Scalar:
        place = self._places[name]
        if place > self.deepest:
            self.deepest = place
        return self._values[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def check_each(
    family: Family, problem: Problem, device: Device, reasons: Counter[str]
) -> Iterator[Config | None]:
    """Gives each legal config, and None for each refusal, so that a caller can stop at any time.

    A refusal holds for every config that differs only in parameters that were not read.
    """
    combinations = combinations_of(family, problem)
    if combinations.why_none:
        reasons[combinations.why_none] = 0
    unrestricted, points, number = replace(family, restrictions=()), iter(combinations), 0
    for point in points:
        values = combinations.values(point)
        config, passed = _WatchedConfig(values, combinations.places), 1
        try:
            check_plan(unrestricted, problem, config, device)
        except IllegalConfigError as reason:
            alike = combinations.alike[config.deepest]
            passed = alike - number % alike
            reasons[str(reason)] += passed
            deque(itertools.islice(points, passed - 1), maxlen=0)
            yield None
        else:
            yield combinations.config(values)
        number += passed


def space_of(family: Family, configs: Sequence[Config], problem: Problem, device: Device) -> Space:
    bound = family.least_us
    bounds = [bound(problem, config, device) for config in configs] if bound else []
    return Space(family, configs, bounds, dict(estimate_each(family, configs, problem, device)))


def estimate_each(
    family: Family, configs: Sequence[Config], problem: Problem, device: Device
) -> Iterator[tuple[int, int]]:
    """Each config's place and time, where the family has an estimate."""
    if family.estimate is None:
        return
    aligned_addresses = defaultdict[str, int](int)
    for place, config in enumerate(configs):
        try:
            with collecting_guards():
                time = family.estimate(problem, config, device)
        except IllegalConfigError:
            continue
        if time is not None:
            yield place, evaluate(time, aligned_addresses)
