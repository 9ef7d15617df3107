"""`run`: tunes problems one after another, and stores what it finds."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from autotune.backends.selection import resolve_device
from autotune.commands.history import read_history
from autotune.commands.observer import Observer
from autotune.commands.request import Job
from autotune.errors import NoResultError
from autotune.model.device import Device
from autotune.model.problem import Problem
from autotune.model.trial import Finalist, Trial, Variant
from autotune.space import Sample, Space, check_legal, legal_spaces, sampled_spaces
from autotune.store.database import Database, database_path
from autotune.store.ranking import PROBLEM_KEY
from autotune.store.results import Results, Selection
from autotune.store.tables import stack, to_records
from autotune.tuning.lab import Lab
from autotune.tuning.limits import check_size
from autotune.tuning.sanitizers import sanitizer_for
from autotune.tuning.schedule import Claim, Schedule, room_to_gain
from autotune.tuning.settings import Budget, Settings
from autotune.tuning.tuner import History, Tuner
from autotune.workloads.rows import blaming

CPU_NOTICE = (
    "No NVIDIA driver here, so kernels run on the CPU device: "
    "it checks their results, but its times say nothing about a GPU."
)
# Combinations to draw from each family, so that listing takes under a tenth of a problem's time.
_DRAWS_PER_SECOND, _DRAWS_PER_TRIAL, _LEAST_DRAWS = 500, 200, 200


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    winner: pd.DataFrame
    """One flat record, or none: the best within the requested families and values."""
    trials: Sequence[Trial]
    measured: int
    legal: int
    """How many configs the search chose from: in a workload, perhaps only a sample."""


def open_lab(device: str, timeout: float | None, observer: Observer, compiler: str = "nvcc") -> Lab:
    resolved = resolve_device(device)
    lab = Lab(resolved, timeout, compiler)
    if resolved == "cpu" and device.strip().lower() == "auto":
        observer.notice(CPU_NOTICE)
    return lab


def tune_jobs(
    jobs: Sequence[Job],
    settings: Settings,
    device: str,
    db: str | os.PathLike[str] | None,
    observer: Observer,
    workload_began: float | None,
) -> Iterator[Outcome]:
    """After Ctrl-C it yields the interrupted problem's outcome, then raises KeyboardInterrupt.

    `settings.seconds` is for each problem, or for a whole workload from the monotonic time given.
    """
    with open_lab(device, settings.timeout, observer, settings.compiler) as lab:
        if settings.sanitize:
            sanitizer_for(lab.device)
        # Whatever is wrong with the last problem is said before the first one is tuned.
        for job in jobs:
            with blaming(job.place):
                check_size(job.subject.operation, job.problem, lab.device)
                check_legal(job.subject.families, job.problem, lab.device)
        with Database(database_path(db), create=True) as database:
            results = Results(database, with_shipped=db is None)
            schedule = None
            if workload_began and settings.seconds:
                claims = _claims(jobs, database, results, lab.device)
                schedule = Schedule(workload_began + settings.seconds, claims)
                # Compiling what verifies every problem must not use up the first one's share.
                lab.begin(jobs[0].subject, jobs[0].problem, settings.seed)
                lab.make_ready()
            for job in jobs:
                subject, problem = job.subject, job.problem
                observer.started(problem)
                share = schedule.next_share() if schedule else None
                budget = Budget(settings, share)
                problem_id = database.add_problem(lab.device, subject, problem)
                sink = _Recorder(database, problem_id, observer)
                selection = Selection.of(problem, lab.device)
                history = read_history(database, results, problem_id, job, lab.device)
                sample = _sample(settings, share, history) if workload_began else None
                spaces = _spaces(job, lab.device, sample)
                if not schedule:  # A shape's own seconds start once its configs are listed.
                    budget = Budget(settings)
                tuner = Tuner(lab, subject, problem, spaces, settings, budget, sink)
                tuner.run(history)
                winner = results.winner_among(selection, [trial.variant for trial in tuner.trials])
                yield Outcome(problem, winner, tuner.trials, tuner.measured, tuner.legal)
                if tuner.interrupted:
                    raise KeyboardInterrupt
                if schedule and tuner.measured:
                    schedule.learn(budget.elapsed() - tuner.optional_seconds)


def winners_of(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    return to_records(stack(outcome.winner for outcome in outcomes))


def require_winners(outcomes: Sequence[Outcome]) -> None:
    if lost := [str(outcome.problem) for outcome in outcomes if outcome.winner.empty]:
        raise NoResultError(f"no valid kernel for {', '.join(lost)}; `query --all` says why")


def _claims(
    jobs: Sequence[Job], database: Database, results: Results, device: Device
) -> list[Claim]:
    known = _fresh_winners(results, device)
    measured_here = _fresh_winners(Results(database, with_shipped=False), device)
    claims = []
    for job in jobs:
        selection = Selection.of(job.problem, device)
        times = known.get(selection, ())
        room = room_to_gain(job.subject.operation, job.problem, device, *times)
        claims.append(Claim(room, is_new=selection not in measured_here))
    return claims


def _fresh_winners(results: Results, device: Device) -> dict[Selection, tuple[float, float | None]]:
    """Each problem's best time, and its baseline's."""
    winners = results.winners(Selection(device=device.name))
    return {
        Selection(**{key: row[key] for key in PROBLEM_KEY}): (
            row["time_us"],
            row["peer_us"] if pd.notna(row["peer_us"]) else None,
        )
        for row in winners[~winners["stale"]].to_dict("records")
    }


def _sample(settings: Settings, share: float | None, history: History) -> Sample | None:
    """How much of its space a workload's problem has time to list; None for all of it."""
    sizes = [_DRAWS_PER_TRIAL * settings.trials] if settings.trials else []
    if share is not None:
        sizes.append(int(_DRAWS_PER_SECOND * share))
    if not sizes:
        return None
    measured = [(trial.variant.family, trial.variant.config) for trial in history.trials]
    # Each resumed run draws other configs.
    seed = settings.seed + len(measured)
    known = [*measured, *history.hints]
    return Sample(max(_LEAST_DRAWS, min(sizes)), seed, known, settings.trials or 1)


def _spaces(job: Job, device: Device, sample: Sample | None) -> list[Space]:
    if sample:
        return sampled_spaces(job.subject.families, job.problem, device, sample)
    return legal_spaces(job.subject.families, job.problem, device)


class _Recorder:
    """The tuner's sink: it commits each result before anyone is told of it."""

    def __init__(self, database: Database, problem_id: int, observer: Observer) -> None:
        self._database, self._problem_id, self._observer = database, problem_id, observer
        self._known_finalists = database.latest_finalist()

    def trial(self, trial: Trial) -> None:
        self._database.add_trial(self._problem_id, trial)
        self._observer.measured(trial)

    def moved(self, variant: Variant) -> None:
        self._database.update_recipe(self._problem_id, variant)

    def finals(self, finalists: Sequence[Finalist]) -> None:
        self._database.add_finals(self._problem_id, finalists, self._known_finalists)

    def progress(self, fraction: float, best_us: float | None) -> None:
        self._observer.advanced(fraction, best_us)
