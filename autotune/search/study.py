"""Drives an Optuna sampler over one family by ask and tell, in memory."""

import warnings
from collections.abc import Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from autotune.search.candidates import Candidates
from autotune.search.priors import PriorTimes
from autotune.search.sampler import SurrogateSampler
from autotune.search.surrogate import Surrogate


class FamilyStudy:
    """A trial's parameters are its config's ranks, and its value is the time."""

    def __init__(
        self,
        candidates: Candidates,
        sampler: str,
        random: np.random.Generator,
        priors: Sequence[PriorTimes],
    ) -> None:
        self._candidates, self._random = candidates, random
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1) for name, values in candidates.values.items()
        }
        self._allowed = candidates.untried
        self._running: dict[int, int] = {}
        """Trial numbers, by config."""
        self._reported = self._trials = 0
        self._surrogate = Surrogate(candidates, priors, random) if sampler == "surrogate" else None
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=self._sampler())

    def suggest(self, to_beat_us: float) -> int:
        """An untried config that might beat this time; there must be one."""
        self._tell_new_trials()
        self._allowed = self._candidates.might_beat(to_beat_us)
        trial = self._study.ask(self._distributions)
        self._trials += 1
        params = trial.params
        point = [params[name] for name in self._distributions]
        index = self._candidates.index_at(point)
        if index is not None and self._allowed[index]:
            self._running[index] = trial.number
            return index
        # TPE suggests repeats and illegal points freely, and ignores failed trials.
        self._study.tell(trial, state=TrialState.FAIL)
        return int(self._random.choice(self._candidates.nearest(point, self._allowed)))

    def promise(self, index: int) -> float:
        """Of the suggestions that have no time yet, the greatest is the one to measure first."""
        assert self._surrogate, "TPE ranks nothing"
        return self._surrogate.promise(index)

    def _sampler(self) -> optuna.samplers.BaseSampler:
        if self._surrogate:
            return SurrogateSampler(self._candidates, self._surrogate, lambda: self._allowed)
        seed = int(self._random.integers(2**32))
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            return optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=5)

    def _tell_new_trials(self) -> None:
        """Tells the study the new times, and of the configs that were taken without asking it."""
        taken, times = self._candidates.taken, self._candidates.times
        for index in taken[self._reported :]:
            if index not in self._running:
                self._add(index, times.get(index))
        self._reported = len(taken)
        for index in [index for index in self._running if index in times]:
            self._study.tell(self._running.pop(index), times[index])

    def _add(self, index: int, time_us: float | None) -> None:
        point = self._candidates.ranks[:, index].tolist()
        trial = create_trial(
            state=TrialState.RUNNING if time_us is None else TrialState.COMPLETE,
            value=time_us,
            params=dict(zip(self._distributions, point, strict=True)),
            distributions=self._distributions,
        )
        self._study.add_trial(trial)
        if time_us is None:
            self._running[index] = self._trials
        self._trials += 1
