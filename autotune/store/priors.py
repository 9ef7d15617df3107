"""Reads what the problems nearest to one have measured, for its search to start from."""

import heapq
import json
from collections.abc import Callable

from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.store.database import Database
from autotune.store.ranking import PROBLEM_KEY
from autotune.store.results import ProblemKey, Results, Selection
from autotune.store.tables import to_dicts

_MOST_PRIORS, _MOST_TRIALS = 8, 600

_PROBLEMS = f"""SELECT id, timing, {", ".join(PROBLEM_KEY)} FROM problems p
    WHERE op = ? AND EXISTS (SELECT 1 FROM trials WHERE problem = p.id) ORDER BY timing = ?"""
# The index lists trials by their hash, so its first ones are a fair sample of a long search.
_TRIALS = f"""SELECT family, config, CASE status WHEN 'ok' THEN time_us END FROM trials WHERE
    id IN (SELECT id FROM trials WHERE problem = ? ORDER BY variant_hash LIMIT {_MOST_TRIALS})
    OR id IN (SELECT trial FROM finalists WHERE problem = ?) ORDER BY measured_at, id"""

_Times = list[tuple[str, Config, float | None]]


def read_priors(
    database: Database,
    results: Results,
    op: str,
    timing: str,
    distance: Callable[[ProblemKey], float | None],
) -> list[Prior]:
    """Nearest first, stale or not. `distance` is None for a problem that says nothing.

    A prior's times are all of one kind: `timing` if the problem has such, and otherwise the other.
    """
    rows = database.select(_PROBLEMS, (op, timing))[1]
    measured = {ProblemKey(*key): (id, kind) for id, kind, *key in rows}
    keys = {*measured, *results.shipped_problems(Selection(op=op))}
    nearest = heapq.nsmallest(_MOST_PRIORS, ((far, key) for key in keys if (far := distance(key))))
    winners = to_dicts(results.shipped(Selection(op=op), [key for _, key in nearest]))
    shipped = {ProblemKey.of(winner): winner for winner in winners}
    priors = []
    for far, key in nearest:
        id, kind = measured.get(key, (None, None))
        times = _stored(database, id) if id else []
        if (winner := shipped.get(key)) and kind in (None, winner["timing"]):
            times.insert(0, (winner["family"], json.loads(winner["config"]), winner["time_us"]))
        priors.append(Prior(far, times))
    return priors


def _stored(database: Database, problem: int) -> _Times:
    """Of a config's trials, on one source after another, the latest."""
    rows = database.select(_TRIALS, (problem, problem))[1]
    latest = {(family, config): time_us for family, config, time_us in rows}
    return [(family, json.loads(config), time_us) for (family, config), time_us in latest.items()]
