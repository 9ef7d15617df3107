"""Reads what the problems nearest to one have measured, for its search to start from."""

import heapq
import json
from collections.abc import Callable

from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.store.database import Database
from autotune.store.ranking import PROBLEM_KEY
from autotune.store.results import ProblemKey, Results, Selection

_MOST_PRIORS, _MOST_TRIALS = 8, 600

_PROBLEMS = f"""SELECT id, {", ".join(PROBLEM_KEY)},
    EXISTS (SELECT 1 FROM trials WHERE problem = p.id) FROM problems p WHERE op = ?"""
# The index lists trials by their hash, so its first ones are a fair sample of a long search.
_TRIALS = f"""SELECT family, config, CASE status WHEN 'ok' THEN time_us END FROM trials WHERE
    id IN (SELECT id FROM trials WHERE problem = ? ORDER BY variant_hash LIMIT {_MOST_TRIALS})
    OR id IN (SELECT trial FROM finalists WHERE problem = ?) ORDER BY measured_at, id"""

_Times = list[tuple[str, Config, float | None]]


def read_priors(
    database: Database, results: Results, op: str, distance: Callable[[ProblemKey], float | None]
) -> list[Prior]:
    """Nearest first, stale or not. `distance` is None for a problem that says nothing."""
    rows = database.select(_PROBLEMS, (op,))[1]
    measured = {ProblemKey(*key): id for id, *key, has_trials in rows if has_trials}
    # A problem that was added but never measured must not take a place from one that was.
    unmeasured = {ProblemKey(*key) for _, *key, has_trials in rows if not has_trials}
    keys = (key for key in results.problems(Selection(op=op)) if key not in unmeasured)
    nearest = heapq.nsmallest(_MOST_PRIORS, ((far, key) for key in keys if (far := distance(key))))
    shipped = _shipped(results, op, [key for _, key in nearest])
    priors = []
    for far, key in nearest:
        stored = _stored(database, measured[key]) if key in measured else []
        priors.append(Prior(far, [*shipped.get(key, ()), *stored]))
    return priors


def _stored(database: Database, problem: int) -> _Times:
    """Of a config's trials, on one source after another, the latest."""
    rows = database.select(_TRIALS, (problem, problem))[1]
    latest = {(family, config): time_us for family, config, time_us in rows}
    return [(family, json.loads(config), time_us) for (family, config), time_us in latest.items()]


def _shipped(results: Results, op: str, keys: list[ProblemKey]) -> dict[ProblemKey, _Times]:
    winners = results.shipped(Selection(op=op), keys)
    return {
        ProblemKey.of(row): [(row["family"], json.loads(row["config"]), row["time_us"])]
        for row in winners[[*PROBLEM_KEY, "family", "config", "time_us"]].to_dict("records")
    }
