"""Carries what related problems found over to the configs that are legal for this one."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.search.candidates import Candidates, Pick, Ranks

NEAR = 64
"""Up to this distance, a prior's best configs are a better guess than a family's starts."""
_MOST_BEST, _BEST_OF_EACH = 10, 4
_MOST_MODELLED_PRIORS, _LEAST_TIMES = 3, 8


@dataclass(frozen=True)
class PriorTimes:
    """One prior's trials of one family."""

    distance: float
    ranks: Ranks
    times: NDArray[np.float64]


def best_of(prior: Prior, families: Container[str]) -> list[tuple[str, Config]]:
    """Its fastest few configs among these families, the winner first."""
    passed = [entry for entry in prior.times if entry[2] and entry[0] in families]
    return [entry[:2] for entry in sorted(passed, key=lambda e: e[2] or 0)[:_BEST_OF_EACH]]


def best_of_priors(
    priors: Sequence[Prior], families: Mapping[str, Candidates]
) -> dict[Pick, float]:
    """With their priors' distances, likeliest first. An illegal one becomes the nearest legal."""
    ranked = []
    for prior in priors:
        for place, (name, config) in enumerate(best_of(prior, families), 1):
            # A runner-up is as likely as the winner of a problem four times as far away.
            ranked.append((prior.distance * place**2, prior.distance, name, config))
    found: dict[Pick, float] = {}
    for _, distance, name, config in sorted(ranked, key=lambda entry: entry[0]):
        candidates = families[name]
        point = candidates.point_near(config)
        index = candidates.index_at(point)
        if index is None:
            index = int(candidates.nearest(point, np.ones_like(candidates.untried))[0])
        if candidates.untried[index] and len(found) < _MOST_BEST:
            found.setdefault((candidates, index), distance)
    return found


def prior_times(priors: Sequence[Prior], candidates: Candidates) -> list[PriorTimes]:
    """The nearest priors that know enough of this family to model it."""
    found: list[PriorTimes] = []
    for prior in sorted(priors, key=lambda prior: prior.distance):
        # The problem's own fresh trials come as results. As a prior too, they would count twice.
        known = candidates.resumed if prior.distance == 1 else set()
        times = {
            tuple(candidates.point_near(config)): time_us or math.inf
            for name, config, time_us in prior.times
            if name == candidates.family.name and candidates.index_of(config) not in known
        }
        if len(times) >= _LEAST_TIMES:
            ranks = np.array(list(times), np.int32).T
            found.append(PriorTimes(prior.distance, ranks, np.array(list(times.values()))))
        if len(found) == _MOST_MODELLED_PRIORS:
            break
    return found
