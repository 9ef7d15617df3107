"""The surrogate as an Optuna sampler."""

from collections.abc import Callable
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from autotune.search.candidates import Candidates, Mask
from autotune.search.surrogate import Surrogate


class SurrogateSampler(BaseSampler):
    """Samples all the parameters at once, so each trial is a legal config that is new."""

    def __init__(
        self, candidates: Candidates, surrogate: Surrogate, allowed: Callable[[], Mask]
    ) -> None:
        self._candidates, self._surrogate, self._allowed = candidates, surrogate, allowed
        self._read = 0
        self._running: dict[int, int] = {}
        """Configs, by trial number."""

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        values = self._candidates.values
        return {name: IntDistribution(0, len(values[name]) - 1) for name in values}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._learn(study.get_trials(deepcopy=False)[: trial.number])
        point = self._candidates.ranks[:, self._surrogate.choose(self._allowed())]
        return dict(zip(self._candidates.values, point.tolist(), strict=True))

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise ValueError(f"{self._candidates.family.name} has no parameter {param_name}")

    def _learn(self, trials: list[FrozenTrial]) -> None:
        """Only the new trials and those that were running are looked at."""
        for trial in trials[self._read :]:
            index = self._candidates.index_at([trial.params[n] for n in self._candidates.values])
            assert index is not None, "the study holds only legal configs"
            self._running[trial.number] = index
            self._surrogate.add_pending(index)
        self._read = len(trials)
        for number in [n for n in self._running if trials[n].state is TrialState.COMPLETE]:
            self._surrogate.observe(self._running.pop(number), trials[number].values[0])
