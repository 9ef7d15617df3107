"""Chooses the next config to measure. Optuna lives here and nowhere else."""

import math
import warnings
from collections import deque
from collections.abc import Sequence

import numpy as np
import optuna
from numpy.typing import NDArray

from autotune.model.family import Family
from autotune.model.plan import Config
from autotune.model.trial import Prior, config_key
from autotune.space import Space

# A family whose best is twice as slow as the overall best gets 1/16 as many trials.
_PROMISE_EXPONENT = 4
_UNPROVEN_PROMISE = 0.2
_FAILURE_SCORE = 1e3  # Worse than the logarithm of any time.


class Search:
    """Proposes each legal config at most once, and learns from the times that it is told."""

    def __init__(
        self, spaces: Sequence[Space], sampler: str, seed: int, priors: Sequence[Prior] = ()
    ) -> None:
        self._sampler = sampler
        self._random = np.random.default_rng(seed)
        self._families = {space.family.name: _FamilySearch(space, seed) for space in spaces}
        # One config of every family first, so that even a short run compares them all.
        starts = [(name, search.starts()) for name, search in self._families.items()]
        self._queue = deque((name, configs[0]) for name, configs in starts)
        others = [(name, config) for name, configs in starts for config in configs[1:]]
        self._starts = deque(sorted(others, key=lambda s: self._families[s[0]].least_us(s[1])))
        for prior in sorted(priors, key=lambda prior: prior.distance)[:1]:
            passed = sorted((t for t in prior.times if t[2]), key=lambda entry: entry[2] or 0)
            self.try_first([(name, config) for name, config, _ in passed[:1]])

    @property
    def remaining(self) -> int:
        return sum(search.remaining for search in self._families.values())

    @property
    def best_us(self) -> float | None:
        best = min(search.best_us for search in self._families.values())
        return best if best < math.inf else None

    def find(self, family: str, config: Config) -> tuple[Family, Config] | None:
        """The family and config as the space has them, if it does."""
        search = self._families.get(family)
        index = search.index_of(config) if search else None
        return None if search is None or index is None else search.pick(index)

    def try_first(self, configs: Sequence[tuple[str, Config]]) -> None:
        self._queue.extendleft(entry for entry in reversed(configs) if self.find(*entry))

    def ask(self) -> tuple[Family, Config] | None:
        to_beat = self.best_us or math.inf
        for queue, limit in ((self._queue, math.inf), (self._starts, to_beat)):
            while queue:
                name, config = queue.popleft()
                search = self._families[name]
                index = search.index_of(config)
                if index is not None and search.hopeful(limit)[index]:
                    return search.take(index)
        searches = [search for search in self._families.values() if search.remaining]
        if not searches:
            return None
        if self._sampler == "exhaustive":
            return searches[0].take(int(searches[0].open.argmax()))
        if self._sampler == "random":
            search = self._weighted(searches, [search.remaining for search in searches])
            return search.take(int(self._random.choice(np.flatnonzero(search.open))))
        if not any(search.hopeful(to_beat).any() for search in searches):
            to_beat = math.inf
        searches = [search for search in searches if search.hopeful(to_beat).any()]
        best = min(search.best_us for search in searches)
        promise = [
            (best / s.best_us) ** _PROMISE_EXPONENT if s.best_us < math.inf else _UNPROVEN_PROMISE
            for s in searches
        ]
        search = self._weighted(searches, promise)
        return search.take(search.suggest(self._random, to_beat))

    def tell(self, family: str, config: Config, time_us: float | None) -> None:
        """`time_us` is None for a failure."""
        self._families[family].learn(config, time_us)

    def _weighted(
        self, searches: Sequence["_FamilySearch"], weights: Sequence[float]
    ) -> "_FamilySearch":
        return searches[self._random.choice(len(searches), p=np.divide(weights, sum(weights)))]


class _FamilySearch:
    """One Optuna study, over each parameter's position in its list of values."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._indices = {config_key(config): index for index, config in enumerate(space.configs)}
        self.open = np.ones(len(space.configs), bool)
        self.best_us = math.inf
        self._least_us = np.array(space.least_us or np.zeros(len(space.configs)))

        ranks = {
            name: {value: rank for rank, value in enumerate(values)}
            for name, values in space.family.space.items()
        }
        self._points = np.array([[ranks[n][config[n]] for n in ranks] for config in space.configs])
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1)
            for name, values in ranks.items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=5)
        self._study = optuna.create_study(sampler=sampler)

    @property
    def remaining(self) -> int:
        return int(self.open.sum())

    def index_of(self, config: Config) -> int | None:
        return self._indices.get(config_key(config))

    def least_us(self, config: Config) -> float:
        return float(self._least_us[self._indices[config_key(config)]])

    def hopeful(self, to_beat_us: float) -> NDArray[np.bool_]:
        """Which configs are open, and might beat this time."""
        return self.open & (self._least_us < to_beat_us)

    def starts(self) -> list[Config]:
        legal = [start for start in self._space.family.starts if self.index_of(start) is not None]
        middle = self._space.configs[len(self._space.configs) // 2]
        return sorted(legal, key=self.least_us) or [middle]

    def pick(self, index: int) -> tuple[Family, Config]:
        return self._space.family, self._space.configs[index]

    def take(self, index: int) -> tuple[Family, Config]:
        self.open[index] = False
        return self.pick(index)

    def suggest(self, random: np.random.Generator, to_beat_us: float) -> int:
        """TPE suggests repeats and illegal points freely; the nearest hopeful config stands in."""
        trial = self._study.ask(self._distributions)
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # TPE ignores failed trials.
        wanted = np.array([trial.params[name] for name in self._distributions])
        candidates = np.flatnonzero(self.hopeful(to_beat_us))
        distances = np.abs(self._points[candidates] - wanted).sum(axis=1)
        return int(random.choice(candidates[distances == distances.min()]))

    def learn(self, config: Config, time_us: float | None) -> None:
        index = self._indices[config_key(config)]
        self.open[index] = False
        self.best_us = min(self.best_us, time_us or math.inf)
        params = dict(zip(self._distributions, self._points[index].tolist(), strict=True))
        score = math.log(time_us) if time_us else _FAILURE_SCORE
        self._study.add_trial(
            optuna.trial.create_trial(params=params, distributions=self._distributions, value=score)
        )
