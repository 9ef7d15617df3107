"""`bench`: verifies stored winners again and re-times them beside their peers."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

import pandas as pd

from autotune.codegen.source import runs_alike
from autotune.core.errors import AutotuneError, NoResultError, unknown
from autotune.core.problem import Problem
from autotune.core.trial import CHAINED, Finalist, Status, Trial, Variant, format_config
from autotune.device.backends import resolve_device
from autotune.device.measurement.round_trip import MEMORIES
from autotune.device.measurement.worker import FINALIST_RUNS
from autotune.device.session import DeviceSession
from autotune.store.database import Database, database_path
from autotune.store.query import Query
from autotune.store.results import Results, Selection
from autotune.store.shipped import SHIPPED
from autotune.store.tables import stack, to_csv, to_records
from autotune.tuner.bench_variants import StoredWinner, best_of_each_family, stored_winners
from autotune.tuner.finals import time_finalists
from autotune.tuner.progress import ProgressBar
from autotune.tuner.settings import Settings
from autotune.tuner.stored_trials import StoredTrials

_SIZE_COLUMNS = ("m", "n", "k")
COLUMNS = (
    *("op", "group", *_SIZE_COLUMNS, "dtype", "layout", "family", "config"),
    *("time_us", "peer", "peer_us", "speedup", "floor_us", "tuned_peer_us", "batch", "epilogue"),
    *("timing", "chained_us", "chained_peer_us"),
)


@dataclass(frozen=True)
class Benched:
    variant: Variant
    row: Mapping[str, Any]
    """For the benchmark table. It has no times if the winner failed."""
    record: pd.DataFrame
    transfers: Mapping[str, Any] = field(default_factory=dict)
    """More columns for both, if the round trip was timed."""
    refusal: str = ""
    """Why it could not be."""


def bench_winners(
    query: Query,
    device: str,
    settings: Settings,
    bar: ProgressBar,
    *,
    families: bool,
    memory: str | None,
) -> Iterator[Benched]:
    """Each new result is stored in place of the old one.

    `families` adds each other family's best, and a kind of `memory` the time with transfers.
    """
    if memory and memory not in MEMORIES:
        raise unknown("memory", memory, MEMORIES)
    if families and (memory or query.shape is None):
        raise AutotuneError("--families takes an operation and a shape, and no --transfers")
    if memory and resolve_device(device) == "cpu":
        raise AutotuneError("--transfers needs a GPU: the CPU device transfers nothing")
    with DeviceSession(device, compiler=settings.compiler) as session:
        entries = stored_winners(query, session.device)
        for entry in entries:  # The pool fills the cache while earlier ones are timed.
            session.compile(entry.variant, proven=True)
        with Database(database_path(query.db), create=True) as database:
            for entry in entries:
                bar.show(str(entry.problem))
                timing = settings.timing_of(entry.tunable.operation, entry.problem)
                for benched in _bench(entry, session, database, families, timing):
                    yield _with_transfers(benched, session, memory)


def _with_transfers(benched: Benched, session: DeviceSession, memory: str | None) -> Benched:
    if not memory or benched.row["time_us"] is None:
        return benched
    try:
        return replace(benched, transfers=asdict(session.round_trip(benched.variant, memory)))
    except AutotuneError as reason:
        return replace(benched, refusal=str(reason))


def _bench(
    entry: StoredWinner, session: DeviceSession, database: Database, families: bool, timing: str
) -> Iterator[Benched]:
    """From the slowest to the fastest."""
    problem, variants = entry.problem, [entry.variant]
    problem_id = database.add_problem(session.device, entry.tunable, problem, timing)
    results = Results(database, with_shipped=False)
    stored = StoredTrials(database, results, problem, session.device, timing)
    if families:
        variants = best_of_each_family(entry, stored, session.device)
    rival = stored.other_timings_winner()
    if rival and not any(runs_alike(rival, v) for v in variants):
        variants.append(rival)
    # A winner on another card, or in the other timing, has not beaten these finalists.
    won_here = (entry.device, entry.timing) == (session.device.name, timing)
    known_finalists = database.latest_finalist() if won_here else 0
    session.begin(entry.tunable.for_problem(problem), problem, 0, timing)
    binaries = [(variant, session.compile(variant, proven=True)) for variant in variants]
    trials = [session.measure(*compiled, best_us=None, runs=FINALIST_RUNS) for compiled in binaries]
    passed = [trial for trial in trials if trial.status is Status.OK]
    finalists = time_finalists(session, passed, trials.append, tune_peers=True)

    chained = finalists
    if timing != CHAINED:
        passed = [finalist.trial for finalist in finalists]
        chained = time_finalists(session, passed, trials.append, chained=True, brief=True)
    latest = {trial.variant.identity: trial for trial in trials}
    for trial in latest.values():
        database.add_trial(problem_id, trial)
    database.add_finals(problem_id, finalists, known_finalists)
    floor_us = session.device.floor_us(problem.dtype.name, *entry.tunable.operation.work(problem))
    back_to_back = {f.trial.variant.identity: f for f in chained}
    timed = {key: f for f in finalists if (key := f.trial.variant.identity) in back_to_back}
    for key in sorted(latest, key=lambda key: -timed[key].time_us if key in timed else -math.inf):
        yield Benched(
            latest[key].variant,
            _row(problem, latest[key], timed.get(key), back_to_back.get(key), floor_us)
            | {"timing": timing},
            results.trials_of(Selection.of(problem, session.device, timing), [latest[key].variant]),
        )


def benchmark_records(benched: Sequence[Benched]) -> pd.DataFrame:
    records = to_records(stack(entry.record for entry in benched))
    return records.join(pd.DataFrame([entry.transfers for entry in benched]))


def benchmark_csv(benched: Sequence[Benched]) -> str:
    rows = pd.DataFrame([entry.row for entry in benched], columns=list(COLUMNS))
    return to_csv(rows.join(pd.DataFrame([entry.transfers for entry in benched])))


def require_all_passed(benched: Sequence[Benched]) -> None:
    if not benched:
        raise NoResultError("none of the stored winners can run here")
    if failed := sum(entry.row["time_us"] is None for entry in benched):
        raise NoResultError(
            f"{failed} of {len(benched)} kernels failed; none of those is a winner now"
        )
    if refusals := [entry.refusal for entry in benched if entry.refusal]:
        raise AutotuneError("; ".join(refusals))


def _row(
    problem: Problem,
    trial: Trial,
    finalist: Finalist | None,
    chained: Finalist | None,
    floor_us: float | None,
) -> dict[str, Any]:
    is_plain = not (problem.is_batched or problem.epilogue)
    row = dict.fromkeys(COLUMNS) | dict(zip(_SIZE_COLUMNS, map(str, problem.shape), strict=False))
    row |= {
        "op": problem.op,
        "group": _suite_groups().get((problem.op, *map(str, problem.shape))) if is_plain else None,
        "dtype": problem.dtype.name,
        "layout": problem.layout,
        "batch": problem.batch,
        "epilogue": problem.epilogue,
        "family": trial.variant.family,
        "config": format_config(trial.variant.config),
        "floor_us": floor_us,
    }
    if finalist:
        speedup = finalist.peer_us and finalist.peer_us / finalist.time_us
        row.update(
            time_us=finalist.time_us,
            peer=finalist.peer,
            peer_us=finalist.peer_us,
            speedup=speedup,
            tuned_peer_us=finalist.tuned_peer_us,
        )
    if chained:
        row.update(chained_us=chained.time_us, chained_peer_us=chained.peer_us)
    return row


@cache
def _suite_groups() -> dict[tuple[str, ...], str]:
    return {
        (row["op"], *filter(None, map(row.get, _SIZE_COLUMNS))): prefix + row["group"]
        for name, prefix in (("shapes.csv", ""), ("model-shapes.csv", "model "))
        for row in csv.DictReader((SHIPPED / name).read_text().splitlines())
    }
