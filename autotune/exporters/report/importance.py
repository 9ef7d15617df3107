"""How much each parameter matters, by one-way analysis of variance."""

import math
from collections.abc import Sequence
from statistics import fmean

from autotune.exporters.report.cases import Attempt, grouped

MIN_TRIALS = 6


def importance(passed: Sequence[Attempt], names: Sequence[str]) -> dict[str, float]:
    """The share of the variance of log time that each parameter explains alone, largest first.

    This is epsilon squared: unlike the plain share, it does not grow with the number of values.
    A parameter with one value, or with no value that was tried twice, cannot be judged.
    """
    if len(passed) < MIN_TRIALS or len({attempt.time_us for attempt in passed}) == 1:
        return {}
    variance = _squared_deviations(passed) / (len(passed) - 1)
    shares = {}
    for name in names:
        groups = by_value(passed, name).values()
        if 1 < len(groups) < len(passed):
            unexplained = sum(map(_squared_deviations, groups)) / (len(passed) - len(groups))
            shares[name] = max(0.0, 1 - unexplained / variance)
    return dict(sorted(shares.items(), key=lambda share: -share[1]))


def by_value(attempts: Sequence[Attempt], name: str) -> dict[object, list[Attempt]]:
    """Numbers in order, then words. Trials from before the parameter existed are `unset`."""
    groups = grouped(attempts, lambda attempt: attempt.config.get(name, "unset"))
    return {value: groups[value] for value in sorted(groups, key=lambda v: (isinstance(v, str), v))}


def _squared_deviations(attempts: Sequence[Attempt]) -> float:
    logs = [math.log(attempt.time_us) for attempt in attempts]
    mean = fmean(logs)
    return sum((log - mean) ** 2 for log in logs)
