"""The database's side of a run: what a problem starts from, and where its results go."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from autotune.codegen.catalog import family_of
from autotune.core.device import Device
from autotune.core.errors import notify
from autotune.core.problem import Problem
from autotune.core.trial import Finalist, Trial, Variant
from autotune.store.database import Database, problem_key
from autotune.store.results import ProblemKey, Results, Selection
from autotune.store.tables import Record, conform, to_dicts
from autotune.tuner.bug_report import describe_our_bug, is_our_bug
from autotune.tuner.history import read_history
from autotune.tuner.progress import ProgressBar
from autotune.tuner.request import Job
from autotune.tuner.schedule import Priority, expected_gain
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import Listed, SearchResult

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
    finalists: Sequence[Finalist] = ()
    """Those of this run."""


class RunRecorder:
    def __init__(self, database: Database, settings: Settings, *, with_shipped: bool) -> None:
        objective, self._settings = settings.objective, settings
        self._database, self._with_shipped = database, with_shipped
        self._results = Results(database, with_shipped=with_shipped, objective=objective)
        self._objective, self._stored_winners = objective, dict[ProblemKey, Record]()

    def open(self, job: Job, device: Device, bar: ProgressBar) -> "ProblemRecorder":
        return ProblemRecorder(self._database, self._results, job, device, self._timing(job), bar)

    def priorities(self, jobs: Sequence[Job], device: Device) -> list[Priority]:
        priorities: dict[Problem, Priority] = {}
        for timing in set(map(self._timing, jobs)):
            timed_so = [job for job in jobs if self._timing(job) == timing]
            priorities |= self._priorities(timed_so, device, timing)
        return [priorities[job.problem] for job in jobs]

    def stored_outcome(self, job: Job, device: Device) -> Outcome | None:
        """For a problem that gets no time: the winner that `priorities` read, if that will do."""
        winner = self._stored_winners.get(ProblemKey(**problem_key(job.problem, device)))
        if winner is None or winner["provisional"]:
            return None
        found = family_of(winner, job.tunable.families)
        if not (found and all(value in found[0].space[name] for name, value in found[1].items())):
            return None
        return Outcome(job.problem, conform(pd.DataFrame([winner])), (), 0, None)

    def _timing(self, job: Job) -> str:
        return self._settings.timing_of(job.tunable.operation, job.problem)

    def _priorities(
        self, jobs: Sequence[Job], device: Device, timing: str
    ) -> dict[Problem, Priority]:
        selection = Selection(device=device.name, timing=timing)
        known = self._fresh_winners(selection, "time", with_shipped=self._with_shipped)
        stored = self._fresh_winners(selection, self._objective, with_shipped=False)
        trials = self._results.count_trials(selection)
        priorities = {}
        for job in jobs:
            key = ProblemKey(**problem_key(job.problem, device))
            best_us, peer_us = (known.get(key, {}).get(column) for column in ("time_us", "peer_us"))
            so_far = (best_us, peer_us, trials.get(key, 0))
            gain = expected_gain(job.tunable.operation, job.problem, device, *so_far, job.count)
            priorities[job.problem] = Priority(gain, is_new=key not in stored)
            if key in stored:
                self._stored_winners[key] = stored[key]
        return priorities

    def _fresh_winners(
        self, selection: Selection, objective: str, *, with_shipped: bool
    ) -> dict[ProblemKey, Record]:
        results = Results(self._database, with_shipped=with_shipped, objective=objective)
        winners = results.winners(selection)
        return {ProblemKey.of(row): row for row in to_dicts(winners[~winners["stale"]])}


class ProblemRecorder:
    """The tuner's sink, for one problem on one device. It commits each result as it comes."""

    def __init__(
        self,
        database: Database,
        results: Results,
        job: Job,
        device: Device,
        timing: str,
        bar: ProgressBar,
    ) -> None:
        self._database, self._results, self._bar = database, results, bar
        self._problem, self._selection = job.problem, Selection.of(job.problem, device, timing)
        self._problem_id = database.add_problem(device, job.tunable, job.problem, timing)
        self._known_finalists, self._bugs = database.latest_finalist(), 0
        self._finalists: Sequence[Finalist] = ()
        self.history = read_history(database, results, job, device, timing)

    def trial(self, trial: Trial) -> None:
        self._database.add_trial(self._problem_id, trial)
        if self._bugs < _BUGS_NAMED and is_our_bug(trial, self._problem.op):
            self._bugs += 1
            kernel = (self._problem, trial.variant.family, trial.variant.config)
            notify(describe_our_bug(*kernel, trial.status, trial.message))

    def moved(self, variant: Variant) -> None:
        self._database.update_recipe(self._problem_id, variant)

    def finals(self, finalists: Sequence[Finalist]) -> None:
        self._database.add_finals(self._problem_id, finalists, self._known_finalists)
        self._finalists = finalists

    def progress(self, fraction: float, measured: int, best_us: float | None) -> None:
        self._bar.update_search(fraction, measured, best_us)

    def outcome(self, result: SearchResult) -> Outcome:
        variants = [trial.variant for trial in result.trials]
        winner = self._results.winner_among(self._selection, variants)
        searched = result.trials, result.measured, result.listed
        return Outcome(self._problem, winner, *searched, self._finalists)
