"""Picks the best kernel for each device and problem."""

import pandas as pd

from autotune.model.trial import TIE

PROBLEM_KEY = ["device", "op", "shape", "dtype", "layout", "batch", "epilogue"]
_COSTS = {"time": ("time_us", "peer_us"), "energy": ("joules", "peer_joules")}


def best(candidates: pd.DataFrame, objective: str = "time") -> pd.DataFrame:
    """Fresh beats stale, then final beats provisional, and only then does the cost count.

    Costs from different runs compare by their ratio to the baseline, which throttling leaves alone.
    Ties go to the first family and config in alphabetical order. Where energy was not measured,
    time decides.
    """
    if objective == "energy" and candidates["joules"].isna().all():
        objective = "time"
    own, peer = _COSTS[objective]
    frame = candidates[candidates[own].notna()].reset_index(drop=True)
    problem = frame.groupby(PROBLEM_KEY, sort=False).ngroup()

    tier = 2 * frame["stale"] + (frame["provisional"] & (objective == "time"))
    standing = tier == tier.groupby(problem).transform("min")
    comparable = (frame[peer].notna() | ~standing).groupby(problem).transform("all").astype(bool)
    cost = (frame[own] / frame[peer].where(comparable, 1.0)).where(standing)
    tied = cost <= (1 + TIE) * cost.groupby(problem).transform("min")
    order = pd.DataFrame({"family": frame["family"], "config": frame["config"], "cost": cost})
    ranked = order[tied].sort_values(["family", "config", "cost"]).index
    return frame.loc[problem[ranked].drop_duplicates().index]
