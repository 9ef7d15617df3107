"""One problem's turn in a lab, here or on a worker. It needs no database."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.commands.request import Job
from autotune.model.device import Device
from autotune.model.trial import Trial
from autotune.space import Sample, Space, check_legal, legal_spaces, sampled_spaces
from autotune.tuning.lab import Lab
from autotune.tuning.limits import check_size
from autotune.tuning.sanitizers import sanitizer_for
from autotune.tuning.settings import Budget, Settings
from autotune.tuning.tuner import History, Sink, Tuner
from autotune.workloads.rows import blaming

# Combinations to draw from each family, so that listing takes under a tenth of a problem's time.
_DRAWS_PER_SECOND, _DRAWS_PER_TRIAL, _LEAST_DRAWS = 500, 200, 200


@dataclass(frozen=True)
class Turn:
    history: History
    in_workload: bool
    share: float | None
    """Its part of a workload's seconds."""
    spent_trials: int = 0
    """Those that this run measured on a card that it then lost."""


@dataclass(frozen=True)
class Findings:
    trials: Sequence[Trial]
    measured: int
    legal: int
    interrupted: bool
    least_seconds: float
    """What went to setting up, to the first variant and to the finals."""


def check_lab(lab: Lab, settings: Settings) -> None:
    if settings.sanitize:
        sanitizer_for(lab.device)
    lab.require_objective(settings.objective)


def check_job(job: Job, device: Device) -> None:
    with blaming(job.place):
        check_size(job.subject.operation, job.problem, device)
        check_legal(job.subject.families, job.problem, device)


def warm_up(lab: Lab, job: Job, settings: Settings) -> None:
    """Compiling what verifies every problem must not use up the first one's share."""
    lab.begin(job.subject, job.problem, settings.seed)
    lab.make_ready()


def take_turn(lab: Lab, job: Job, settings: Settings, turn: Turn, sink: Sink) -> Findings:
    budget = Budget(settings, turn.share)
    spaces = _spaces(job, lab.device, _sample(settings, turn) if turn.in_workload else None)
    if turn.share is None:  # A shape's own seconds start once its configs are listed.
        budget = Budget(settings)
    budget.trials = max(0, budget.trials - turn.spent_trials)
    tuner = Tuner(lab, job.subject, job.problem, spaces, settings, budget, sink)
    tuner.run(turn.history)
    least_seconds = budget.elapsed() - tuner.optional_seconds
    return Findings(tuner.trials, tuner.measured, tuner.legal, tuner.interrupted, least_seconds)


def _sample(settings: Settings, turn: Turn) -> Sample | None:
    """How much of its space a workload's problem has time to list; None for all of it."""
    sizes = [_DRAWS_PER_TRIAL * settings.trials] if settings.trials else []
    if turn.share is not None:
        sizes.append(int(_DRAWS_PER_SECOND * turn.share))
    if not sizes:
        return None
    measured = [(trial.variant.family, trial.variant.config) for trial in turn.history.trials]
    # Each resumed run draws other configs.
    seed = settings.seed + len(measured)
    lent = [
        min(p.times, key=lambda t: t[2] or math.inf)[:2] for p in turn.history.priors if p.times
    ]
    known = [*measured, *turn.history.hints, *lent]
    return Sample(max(_LEAST_DRAWS, min(sizes)), seed, known, settings.trials or 1)


def _spaces(job: Job, device: Device, sample: Sample | None) -> list[Space]:
    if sample:
        return sampled_spaces(job.subject.families, job.problem, device, sample)
    return legal_spaces(job.subject.families, job.problem, device)
