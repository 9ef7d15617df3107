"""`bench`: verifies stored winners again and re-times them beside their peers."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from autotune.catalog import Subject, built_in_operations, load_subject
from autotune.commands.lookup import Query
from autotune.commands.observer import Observer
from autotune.commands.run import open_lab
from autotune.errors import AutotuneError, NoResultError
from autotune.model.device import Device
from autotune.model.plan import IllegalConfigError, Plan
from autotune.model.problem import Problem
from autotune.model.trial import Finalist, Recipe, Status, Trial, Variant, format_config
from autotune.rendering import TEMPLATES, make_variant
from autotune.store.database import Database, database_path
from autotune.store.results import SHIPPED, Results, Selection
from autotune.store.tables import in_order, to_csv
from autotune.tuning.finals import race
from autotune.tuning.lab import FINALIST_RUNS, Lab
from autotune.tuning.limits import check_size

_SIZE_COLUMNS = ("m", "n", "k")
COLUMNS = (
    *("op", "group", *_SIZE_COLUMNS, "dtype", "layout", "family", "config"),
    *("time_us", "peer", "peer_us", "speedup", "floor_us", "tuned_peer_us", "batch", "epilogue"),
)


@dataclass(frozen=True)
class Benched:
    row: Mapping[str, Any]
    """For the benchmark table. It has no times if the winner failed."""
    record: pd.DataFrame


@dataclass(frozen=True)
class _Entry:
    subject: Subject
    problem: Problem
    variant: Variant
    device: str
    """Where it won."""


def bench_winners(query: Query, device: str, observer: Observer) -> Iterator[Benched]:
    """Each new result is stored in place of the old one."""
    with open_lab(device, None, observer) as lab:
        entries = _stored_winners(query, lab.device, observer)
        binaries = [lab.compile(entry.variant, proven=True) for entry in entries]
        with Database(database_path(query.db), create=True) as database:
            for entry, binary in zip(entries, binaries, strict=True):
                observer.started(entry.problem)
                yield _bench(entry, binary, lab, database)


def _stored_winners(query: Query, device: Device, observer: Observer) -> list[_Entry]:
    with Database(database_path(query.db), create=False) as database:
        results = Results(database, with_shipped=query.db is None)
        selection = query.selection(results)
        winners = results.winners(replace(selection, device=selection.device or device.name))
        if winners.empty:
            raise query.no_match()
        entries = []
        for winner in in_order(winners).to_dict("records"):
            try:
                entries.append(_entry(winner, query.op or winner["op"], results, device))
            except (AutotuneError, IllegalConfigError) as reason:
                observer.notice(
                    f"skipped {winner['op']} {winner['shape']} {winner['dtype']}: {reason}"
                )
        return entries


def _entry(winner: Mapping[Any, Any], origin: str, results: Results, device: Device) -> _Entry:
    """A family at hand generates its winner anew. Any other winner runs as it was stored."""
    if winner["op"] not in built_in_operations() and origin.lower() == winner["op"].lower():
        raise AutotuneError("give bench its family file, which has the reference")
    subject = load_subject(origin)
    problem = subject.operation.problem(
        *(winner[column] for column in ("shape", "dtype", "layout", "batch", "epilogue"))
    )
    check_size(subject.operation, problem, device)
    config, recipe = json.loads(winner["config"]), Recipe.from_json(winner["recipe"])
    for family in subject.families:
        same_file = Path(family.template).resolve() == TEMPLATES / recipe.template
        if same_file and family.name == winner["family"] and family.space.keys() == config.keys():
            variant = make_variant(family, problem, config, device)
            return _Entry(subject, problem, variant, winner["device"])
    source = results.source(winner["source_hash"], winner["recipe"])
    if winner["stale"] or source is None:
        raise AutotuneError(f"{winner['family']} has changed; run it again")
    variant = Variant(winner["family"], config, recipe, source, Plan.from_json(winner["plan"]))
    return _Entry(subject, problem, variant, winner["device"])


def _bench(entry: _Entry, binary: Future[bytes], lab: Lab, database: Database) -> Benched:
    problem, variant = entry.problem, entry.variant
    problem_id = database.add_problem(lab.device, entry.subject, problem)
    # Another card's winner has not beaten this one's finalists.
    known_finalists = database.latest_finalist() if entry.device == lab.device.name else 0
    lab.begin(entry.subject, problem, seed=0)
    trials = [lab.measure(variant, binary, best_us=None, runs=FINALIST_RUNS)]
    finalists = race(
        lab,
        [trial for trial in trials if trial.status is Status.OK],
        trials.append,
        tune_peers=True,
    )
    database.add_trial(problem_id, trials[-1])
    database.add_finals(problem_id, finalists, known_finalists)
    floor_us = lab.device.floor_us(problem.dtype.name, *entry.subject.operation.work(problem))
    results = Results(database, with_shipped=False)
    return Benched(
        _row(problem, trials[-1], finalists[0] if finalists else None, floor_us),
        results.trials_of(Selection.of(problem, lab.device), [variant]),
    )


def benchmark_csv(benched: Sequence[Benched]) -> str:
    return to_csv(pd.DataFrame([entry.row for entry in benched], columns=list(COLUMNS)))


def require_all_passed(benched: Sequence[Benched]) -> None:
    if not benched:
        raise NoResultError("none of the stored winners can run here")
    if failed := sum(entry.row["time_us"] is None for entry in benched):
        raise NoResultError(f"{failed} of {len(benched)} winners failed, and are winners no longer")


def _row(
    problem: Problem, trial: Trial, finalist: Finalist | None, floor_us: float | None
) -> dict[str, Any]:
    row = dict.fromkeys(COLUMNS) | dict(zip(_SIZE_COLUMNS, map(str, problem.shape), strict=False))
    row |= {
        "op": problem.op,
        "group": _suite_groups().get((problem.op, *map(str, problem.shape))),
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
    return row


@cache
def _suite_groups() -> dict[tuple[str, ...], str]:
    rows = csv.DictReader((SHIPPED / "shapes.csv").read_text().splitlines())
    return {(row["op"], *filter(None, map(row.get, _SIZE_COLUMNS))): row["group"] for row in rows}
