"""Picks the best kernel for each device and problem."""

import pandas as pd

from autotune.codegen.catalog import default_timing
from autotune.core.trial import TIE

PROBLEM_KEY = ["device", "op", "shape", "dtype", "layout", "batch", "epilogue"]
_COSTS = {"time": ("time_us", "peer_us"), "energy": ("joules", "peer_joules")}


def best(candidates: pd.DataFrame, objective: str = "time") -> pd.DataFrame:
    """Serving beats retired, then final beats provisional, then the default timing the other.

    Only then does the cost count. Ties go to the first family and config in alphabetical order.
    Where energy was not measured, time decides.
    """
    if objective == "energy" and candidates["joules"].isna().all():
        objective = "time"
    own, peer = _COSTS[objective]
    frame = candidates[candidates[own].notna()].reset_index(drop=True)
    problem = frame.groupby(PROBLEM_KEY, sort=False).ngroup()

    tier = 2 * frame["retired"] + (frame["provisional"] & (objective == "time"))
    defaults = list(map(default_timing, frame["op"].tolist(), frame["epilogue"].tolist()))
    tier = 2 * tier + (frame["timing"] != pd.Series(defaults, dtype=frame["timing"].dtype))
    is_top_tier = tier == tier.groupby(problem).transform("min")
    cost = _comparable(frame[own].where(is_top_tier), frame[peer], [problem, frame["peer"]])
    tied = cost <= (1 + TIE) * cost.groupby(problem).transform("min")
    order = pd.DataFrame({"family": frame["family"], "config": frame["config"], "cost": cost})
    ranked = order[tied].sort_values(["family", "config", "cost"]).index
    return frame.loc[problem[ranked].drop_duplicates().index]


def _comparable(own: pd.Series, peer: pd.Series, groups: list[pd.Series]) -> pd.Series:
    """Against one baseline, runs compare by their ratio to it, which throttling leaves alone.

    Ratios to different baselines say nothing, so the best against each keeps its own cost.
    """
    keys = [*groups, peer.isna()]
    ratio = own / peer.fillna(1.0)
    least = ratio.groupby(keys).transform("min")
    return ratio / least * own.where(ratio == least).groupby(keys).transform("min")
