"""One problem's turn in a lab, here or on a worker. It needs no database."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.commands.request import Job
from autotune.core.device import Device
from autotune.core.trial import Trial
from autotune.sampling import Sample, check_legal, sampled_spaces
from autotune.search.priors import best_of
from autotune.space import Space, legal_spaces
from autotune.tuning.lab import Lab
from autotune.tuning.limits import check_size
from autotune.tuning.sanitizers import sanitizer_for
from autotune.tuning.settings import Budget, Settings
from autotune.tuning.tuner import History, Sink, Tuner
from autotune.workloads.rows import blaming

# Combinations to draw from each family, so that listing takes under a tenth of a problem's time.
_DRAWS_PER_SECOND, _DRAWS_PER_TRIAL, _LEAST_DRAWS = 500, 200, 200
# Outside a workload, the first families are listed whole for this much of the time.
_LISTING_SHARE = 1 / 8
_TRIALS_PER_SECOND = 20  # A smaller sample might run out before the time does.


@dataclass(frozen=True)
class Turn:
    history: History
    in_workload: bool
    share: float | None
    """Its part of a workload's seconds."""
    spent_trials: int = 0
    """Those that this run measured on a card that it then lost."""


@dataclass(frozen=True)
class Listed:
    """The legal configs that a search chose from."""

    count: int
    is_sample: bool


@dataclass(frozen=True)
class Findings:
    trials: Sequence[Trial]
    measured: int
    listed: Listed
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
    lab.begin(job.subject, job.problem, settings.seed)
    spaces, is_sample = _spaces(job, lab.device, _sample(job, settings, turn))
    budget.excuse_long_listing()
    budget.trials = max(0, budget.trials - turn.spent_trials)
    tuner = Tuner(lab, job.subject, job.problem, spaces, settings, budget, sink)
    tuner.run(turn.history)
    least_seconds = budget.elapsed() - tuner.optional_seconds
    listed = Listed(sum(len(space.configs) for space in spaces), is_sample)
    return Findings(tuner.trials, tuner.measured, listed, tuner.interrupted, least_seconds)


def _sample(job: Job, settings: Settings, turn: Turn) -> Sample | None:
    """How much of its space a problem has time to list; None for all of it."""
    sizes, whole_seconds, least_new = [], 0.0, settings.trials or 1
    if turn.in_workload and settings.trials:
        sizes.append(_DRAWS_PER_TRIAL * settings.trials)
    if turn.share is not None:
        sizes.append(int(_DRAWS_PER_SECOND * turn.share))
    elif settings.seconds and not sizes and settings.sampler != "exhaustive":
        sizes.append(int(_DRAWS_PER_SECOND * settings.seconds))
        whole_seconds = _LISTING_SHARE * settings.seconds
        least_new = settings.trials or math.ceil(_TRIALS_PER_SECOND * settings.seconds)
    if not sizes:
        return None
    measured = [(trial.variant.family, trial.variant.config) for trial in turn.history.trials]
    # Each resumed run draws other configs.
    seed = settings.seed + len(measured)
    names = {family.name for family in job.subject.families}
    lent = [entry for prior in turn.history.priors for entry in best_of(prior, names)]
    known = [*measured, *turn.history.hints, *lent]
    return Sample(max(_LEAST_DRAWS, min(sizes)), seed, known, least_new, whole_seconds)


def _spaces(job: Job, device: Device, sample: Sample | None) -> tuple[list[Space], bool]:
    if sample:
        return sampled_spaces(job.subject.families, job.problem, device, sample)
    return legal_spaces(job.subject.families, job.problem, device), False
