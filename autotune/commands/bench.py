"""`bench`: verifies stored winners again and re-times them beside their peers."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pandas as pd

from autotune.catalog import Subject, load_subject
from autotune.commands.lookup import Query
from autotune.commands.observer import Observer
from autotune.commands.run import open_lab
from autotune.errors import AutotuneError, NoResultError
from autotune.model.plan import IllegalConfigError
from autotune.model.problem import Problem
from autotune.model.trial import Finalist, Status, Trial, Variant, config_key, format_config
from autotune.rendering import make_variant
from autotune.store.database import Database, database_path
from autotune.store.results import SHIPPED, Results, Selection
from autotune.store.tables import in_order, to_csv
from autotune.tuning.finals import race
from autotune.tuning.lab import FINALIST_RUNS, Lab, check_size

_SIZE_COLUMNS = ("m", "n", "k")
COLUMNS = (
    *("op", "group", *_SIZE_COLUMNS, "dtype", "layout", "family", "config"),
    *("time_us", "peer", "peer_us", "speedup", "floor_us"),
)


@dataclass(frozen=True)
class Benched:
    row: Mapping[str, Any]
    """For the benchmark table. It has no times if the winner failed."""
    record: pd.DataFrame


def bench_winners(query: Query, device: str, observer: Observer) -> Iterator[Benched]:
    """Each winner is generated from today's templates, and its new result replaces the old one."""
    with (
        open_lab(device, None, observer) as lab,
        Database(database_path(query.db), create=False) as stored,
    ):
        results = Results(stored, with_shipped=query.db is None)
        selection = query.selection(results)
        winners = in_order(
            results.winners(replace(selection, device=selection.device or lab.device.name))
        )
        if winners.empty:
            raise query.no_match()
        entries = []
        for winner in winners.to_dict("records"):
            try:
                entries.append((*_rebuild(winner, lab), winner["device"] == lab.device.name))
            except (AutotuneError, IllegalConfigError) as reason:
                observer.notice(
                    f"skipped {winner['op']} {winner['shape']} {winner['dtype']}: {reason}"
                )
        binaries = [lab.compile(variant) for _, _, variant, _ in entries]

        with Database(database_path(query.db), create=True) as database:
            for (subject, problem, variant, own), binary in zip(entries, binaries, strict=True):
                observer.started(problem)
                problem_id = database.add_problem(
                    lab.device, problem, subject.operation.work(problem)
                )
                # Another card's winner has not beaten this one's finalists.
                known_finalists = database.latest_finalist() if own else 0
                lab.begin(subject, problem, seed=0)
                trials = [lab.measure(variant, binary, best_us=None, runs=FINALIST_RUNS)]
                finalists = race(lab, [t for t in trials if t.status is Status.OK], trials.append)
                database.add_trial(problem_id, trials[-1])
                database.add_finals(problem_id, finalists, known_finalists)
                observer.measured(trials[-1])
                floor_us = lab.device.floor_us(problem.dtype.name, *subject.operation.work(problem))
                records = Results(database, with_shipped=False).trials(
                    Selection.of(problem, lab.device)
                )
                yield Benched(
                    _row(problem, trials[-1], finalists[0] if finalists else None, floor_us),
                    records[
                        (records["source_hash"] == variant.source_hash)
                        & (records["config"] == config_key(variant.config))
                    ],
                )


def benchmark_csv(benched: Sequence[Benched]) -> str:
    return to_csv(pd.DataFrame([entry.row for entry in benched], columns=list(COLUMNS)))


def require_all_passed(benched: Sequence[Benched]) -> None:
    if not benched:
        raise NoResultError("none of the stored winners can run here")
    if failed := sum(entry.row["time_us"] is None for entry in benched):
        raise NoResultError(f"{failed} of {len(benched)} winners failed, and are winners no longer")


def _rebuild(winner: Mapping[Any, Any], lab: Lab) -> tuple[Subject, Problem, Variant]:
    subject = load_subject(winner["op"])
    problem = subject.operation.problem(winner["shape"], winner["dtype"], winner["layout"])
    check_size(subject.operation, problem, lab.device)
    config = json.loads(winner["config"])
    for family in subject.families:
        if family.name == winner["family"] and family.space.keys() == config.keys():
            return subject, problem, make_variant(family, problem, config, lab.device)
    raise AutotuneError(f"no family {winner['family']} has these parameters now; run it again")


def _row(
    problem: Problem, trial: Trial, finalist: Finalist | None, floor_us: float | None
) -> dict[str, Any]:
    row = dict.fromkeys(COLUMNS) | dict(zip(_SIZE_COLUMNS, map(str, problem.shape), strict=False))
    row |= {
        "op": problem.op,
        "group": _suite_groups().get((problem.op, *map(str, problem.shape))),
        "dtype": problem.dtype.name,
        "layout": problem.layout,
        "family": trial.variant.family,
        "config": format_config(trial.variant.config),
        "floor_us": floor_us,
    }
    if finalist:
        speedup = finalist.peer_us and finalist.peer_us / finalist.time_us
        row.update(
            time_us=finalist.time_us, peer=finalist.peer, peer_us=finalist.peer_us, speedup=speedup
        )
    return row


@cache
def _suite_groups() -> dict[tuple[str, ...], str]:
    rows = csv.DictReader((SHIPPED / "shapes.csv").read_text().splitlines())
    return {(row["op"], *filter(None, map(row.get, _SIZE_COLUMNS))): row["group"] for row in rows}
