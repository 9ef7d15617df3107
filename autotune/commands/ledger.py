"""The database's side of a run: what a problem starts from, and where its results go."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from autotune.commands.bugs import describe_our_bug, is_our_bug
from autotune.commands.history import read_history
from autotune.commands.observer import Observer
from autotune.commands.request import Job
from autotune.commands.searching import Findings, Listed
from autotune.core.device import Device
from autotune.core.problem import Problem
from autotune.core.trial import Finalist, Trial, Variant
from autotune.dispatch.choices import Record, family_of
from autotune.store.database import Database, problem_key
from autotune.store.results import ProblemKey, Results, Selection
from autotune.store.tables import conform, to_dicts
from autotune.tuning.schedule import Claim, room_to_gain

_BUGS_NAMED = 3


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    winner: pd.DataFrame
    """One flat record, or none: the best within the requested families and values."""
    trials: Sequence[Trial]
    measured: int
    listed: Listed | None
    """None if there was no search."""


class Ledger:
    def __init__(self, database: Database, *, with_shipped: bool, objective: str) -> None:
        self._database, self._with_shipped = database, with_shipped
        self._results = Results(database, with_shipped=with_shipped, objective=objective)
        self._objective, self._standing = objective, dict[ProblemKey, Record]()

    def open(self, job: Job, device: Device, observer: Observer) -> "Account":
        return Account(self._database, self._results, job, device, observer)

    def claims(self, jobs: Sequence[Job], device: Device) -> list[Claim]:
        known = self._fresh_winners(device, "time", with_shipped=self._with_shipped)
        self._standing |= self._fresh_winners(device, self._objective, with_shipped=False)
        trials = self._results.count_trials(Selection(device=device.name))
        claims = []
        for job in jobs:
            key = ProblemKey(**problem_key(job.problem, device))
            best_us, peer_us = (known.get(key, {}).get(column) for column in ("time_us", "peer_us"))
            room = room_to_gain(
                job.subject.operation, job.problem, device, best_us, peer_us, trials.get(key, 0)
            )
            claims.append(Claim(room, is_new=key not in self._standing))
        return claims

    def as_it_stands(self, job: Job, device: Device) -> Outcome | None:
        """For a problem that was claimed for but gets no time: its winner, if that will do."""
        winner = self._standing.get(ProblemKey(**problem_key(job.problem, device)))
        if winner is None or winner["provisional"]:
            return None
        found = family_of(winner, job.subject.families)
        if not (found and all(value in found[0].space[name] for name, value in found[1].items())):
            return None
        return Outcome(job.problem, conform(pd.DataFrame([winner])), (), 0, None)

    def _fresh_winners(
        self, device: Device, objective: str, *, with_shipped: bool
    ) -> dict[ProblemKey, Record]:
        results = Results(self._database, with_shipped=with_shipped, objective=objective)
        winners = results.winners(Selection(device=device.name))
        return {ProblemKey.of(row): row for row in to_dicts(winners[~winners["stale"]])}


class Account:
    """One problem on one device. As the tuner's sink, it commits a result before anyone is told."""

    def __init__(
        self, database: Database, results: Results, job: Job, device: Device, observer: Observer
    ) -> None:
        self._database, self._results, self._observer = database, results, observer
        self._problem, self._selection = job.problem, Selection.of(job.problem, device)
        self._problem_id = database.add_problem(device, job.subject, job.problem)
        self._known_finalists, self._bugs = database.latest_finalist(), 0
        self.history = read_history(database, results, self._problem_id, job, device)

    def trial(self, trial: Trial) -> None:
        self._database.add_trial(self._problem_id, trial)
        self._observer.measured(trial)
        if self._bugs < _BUGS_NAMED and is_our_bug(trial, self._problem.op):
            self._bugs += 1
            kernel = (self._problem, trial.variant.family, trial.variant.config)
            self._observer.notice(describe_our_bug(*kernel, trial.status, trial.message))

    def moved(self, variant: Variant) -> None:
        self._database.update_recipe(self._problem_id, variant)

    def finals(self, finalists: Sequence[Finalist]) -> None:
        self._database.add_finals(self._problem_id, finalists, self._known_finalists)

    def progress(self, fraction: float, best_us: float | None) -> None:
        self._observer.advanced(fraction, best_us)

    def outcome(self, findings: Findings) -> Outcome:
        variants = [trial.variant for trial in findings.trials]
        winner = self._results.winner_among(self._selection, variants)
        return Outcome(self._problem, winner, findings.trials, findings.measured, findings.listed)
