"""Enumerates the configs that are legal for a problem."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.errors import AutotuneError, unknown
from autotune.model.device import Device
from autotune.model.family import Family, make_plan
from autotune.model.plan import Config, IllegalConfigError, Scalar
from autotune.model.problem import Problem

MAX_COMBINATIONS = 1_000_000


@dataclass(frozen=True)
class Space:
    """The legal configs of one family."""

    family: Family
    configs: Sequence[Config]
    least_us: Sequence[float] = ()
    """For each config, a time that it cannot beat, if the family knows one."""


def narrow(
    families: Sequence[Family], names: Sequence[str], values: Mapping[str, Sequence[Scalar]]
) -> list[Family]:
    """The named families (or all) that have the given parameters, limited to the given values."""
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
    narrowed = [_with_values(family, values) for family in chosen]
    combinations = sum(math.prod(map(len, family.space.values())) for family in narrowed)
    if combinations > MAX_COMBINATIONS:
        raise AutotuneError(
            f"the space has {combinations:,} combinations, and at most {MAX_COMBINATIONS:,} "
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


def legal_spaces(families: Sequence[Family], problem: Problem, device: Device) -> list[Space]:
    """Raises, with each family's commonest reason, if nothing at all is legal."""
    spaces, refusals = [], []
    for family in families:
        configs, reasons = [], Counter[str]()
        for combination in itertools.product(*family.space.values()):
            config = dict(zip(family.space, combination, strict=True))
            try:
                make_plan(family, problem, config, device)
                configs.append(config)
            except IllegalConfigError as reason:
                reasons[str(reason)] += 1
        if configs:
            bound = family.least_us
            bounds = [bound(problem, config, device) for config in configs] if bound else []
            spaces.append(Space(family, configs, bounds))
        else:
            refusals.append(f"{family.name}: {reasons.most_common(1)[0][0]}")
    if not spaces:
        raise AutotuneError(f"no config is legal for {problem} ({'; '.join(refusals)})")
    return spaces
