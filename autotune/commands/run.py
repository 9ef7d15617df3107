"""`run`: tunes problems one after another, and stores what it finds."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from autotune.backends.selection import resolve_device
from autotune.catalog import Subject
from autotune.commands.observer import Observer
from autotune.errors import NoResultError
from autotune.model.problem import Problem
from autotune.model.trial import Finalist, Trial, Variant
from autotune.space import legal_spaces
from autotune.store.database import Database, database_path
from autotune.store.results import Results, Selection
from autotune.store.tables import stack, to_records
from autotune.tuning.lab import Lab
from autotune.tuning.limits import check_size
from autotune.tuning.sanitizers import sanitizer_for
from autotune.tuning.settings import Settings
from autotune.tuning.tuner import History, Tuner

CPU_NOTICE = (
    "No NVIDIA driver here, so kernels run on the CPU device: "
    "it checks their results, but its times say nothing about a GPU."
)


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    winner: pd.DataFrame
    """One flat record, or none: the best within the requested families and values."""
    trials: Sequence[Trial]
    measured: int
    legal: int


def open_lab(device: str, timeout: float | None, observer: Observer) -> Lab:
    resolved = resolve_device(device)
    lab = Lab(resolved, timeout)
    if resolved == "cpu" and device.strip().lower() == "auto":
        observer.notice(CPU_NOTICE)
    return lab


def tune_problems(
    subject: Subject,
    problems: Sequence[Problem],
    settings: Settings,
    device: str,
    db: str | os.PathLike[str] | None,
    observer: Observer,
) -> Iterator[Outcome]:
    """After Ctrl-C it yields the interrupted problem's outcome, then raises KeyboardInterrupt."""
    with open_lab(device, settings.timeout, observer) as lab:
        if settings.sanitize:
            sanitizer_for(lab.device)
        # Whatever is wrong with the last problem is said before the first one is tuned.
        for problem in problems:
            check_size(subject.operation, problem, lab.device)
        spaces = {p: legal_spaces(subject.families, p, lab.device) for p in problems}
        with Database(database_path(db), create=True) as database:
            results = Results(database, with_shipped=db is None)
            for problem, space in spaces.items():
                observer.started(problem)
                problem_id = database.add_problem(lab.device, subject, problem)
                sink = _Recorder(database, problem_id, observer)
                selection = Selection.of(problem, lab.device)
                tuner = Tuner(lab, subject, problem, space, settings, sink)
                tuner.run(_history(database.trials(problem_id), results, selection))
                winner = results.winner_among(selection, [trial.variant for trial in tuner.trials])
                yield Outcome(problem, winner, tuner.trials, tuner.measured, tuner.legal)
                if tuner.interrupted:
                    raise KeyboardInterrupt


def winners_of(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    return to_records(stack(outcome.winner for outcome in outcomes))


def require_winners(outcomes: Sequence[Outcome]) -> None:
    if lost := [str(outcome.problem) for outcome in outcomes if outcome.winner.empty]:
        raise NoResultError(f"no valid kernel for {', '.join(lost)}; `query --all` says why")


def _history(
    stored: Sequence[tuple[Trial, bool]], results: Results, selection: Selection
) -> History:
    finalists = [trial for trial, final in stored if final]
    standing = results.winner_among(selection, [trial.variant for trial in finalists])
    fresh = set(standing.loc[~standing["stale"], "variant_hash"])
    winners = (trial for trial in finalists if trial.variant.identity in fresh)
    shipped = results.shipped(selection)
    hints = list(zip(shipped["family"], map(json.loads, shipped["config"]), strict=True))
    return History([trial for trial, _ in stored], finalists, next(winners, None), hints)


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
