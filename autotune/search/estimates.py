"""The configs that the families' own estimates rank best for this very problem."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from autotune.search.candidates import Candidates, Pick

_MOST, _MOST_ALIKE, _LEAST_DIFFERENCES = 12, 3, 3


def best_estimated(families: Iterable[Candidates]) -> list[Pick]:
    """Likeliest first. An estimate is rough, so near copies of a better pick are passed over."""
    ranked = sorted(
        ((time, each, index) for each in families for index, time in each.estimates.items()),
        key=lambda entry: entry[0],
    )
    picks: list[Pick] = []
    # Configs with the same bound tile the problem in the same way.
    alike = defaultdict[tuple[str, float], list[int]](list)
    for _, candidates, index in ranked:
        others = alike[candidates.family.name, candidates.least_us[index]]
        if len(others) < _MOST_ALIKE and all(_differ(candidates, index, o) for o in others):
            others.append(index)
            picks.append((candidates, index))
        if len(picks) == _MOST:
            break
    return picks


def _differ(candidates: Candidates, first: int, second: int) -> bool:
    differences = np.count_nonzero(candidates.ranks[:, first] != candidates.ranks[:, second])
    is_tie = candidates.estimates[first] == candidates.estimates[second]
    return bool(differences >= _LEAST_DIFFERENCES and not is_tie)
