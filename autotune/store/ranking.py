"""Picks the best kernel for each device and problem."""

import pandas as pd

from autotune.model.trial import TIE

PROBLEM_KEY = ["device", "op", "shape", "dtype", "layout", "batch", "epilogue"]


def best(candidates: pd.DataFrame) -> pd.DataFrame:
    """Fresh beats stale, then final beats provisional, and only then does speed count.

    Times from different runs compare by their ratio to the baseline, which throttling leaves alone.
    Ties go to the first family and config in alphabetical order.
    """
    frame = candidates.reset_index(drop=True)
    frame["tier"] = 2 * frame["stale"].astype(int) + frame["provisional"].astype(int)
    frame = frame[frame["tier"] == frame.groupby(PROBLEM_KEY)["tier"].transform("min")]

    frame = frame.assign(has_peer=frame["peer_us"].notna())
    comparable = frame.groupby(PROBLEM_KEY)["has_peer"].transform("all").astype(bool)
    frame = frame.assign(cost=frame["time_us"] / frame["peer_us"].where(comparable, 1.0))
    frame = frame[frame["cost"] <= (1 + TIE) * frame.groupby(PROBLEM_KEY)["cost"].transform("min")]
    winners = frame.sort_values(["family", "config", "cost"]).drop_duplicates(PROBLEM_KEY)
    return winners.drop(columns=["tier", "has_peer", "cost"])
