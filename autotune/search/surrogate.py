"""Ranks one family's legal configs by a Gaussian process's expected improvement."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from autotune.core.plan import Scalar
from autotune.search.blas import one_blas_thread
from autotune.search.candidates import Candidates, Floats, Indices, Mask
from autotune.search.covariance import Covariance, powers_of_two
from autotune.search.posterior import Posterior
from autotune.search.priors import PriorTimes

_RANDOM_TRIALS = 6
# The odds of a value that is no power of two. A small one is often a count, such as of stages.
_ODD_SIZE_ODDS, _ODD_COUNT_ODDS, _MOST_COUNT = 0.05, 0.2, 8
_SLOW_QUANTILE = 0.75
# These bound a trial's cost, whatever the size of the space and the length of the search.
_MOST_MODELLED, _MOST_FITTED, _CHUNK = 224, 96, 4096
_NEIGHBOURS, _OF_FASTEST, _BY_FORECAST, _AT_RANDOM = 1000, 6, 200, 600
_SHORTEST_ROUND, _LONGEST_ROUND = 4, 20
_GROWTH = 6  # The model is renewed each time that the trials have grown by one part in this many.
_FIT_STEPS, _FIRST_FIT_STEPS = 5, 12
# The weight of the priors' forecast in the mean before any trial, and that weight's variance.
_FORECAST_WEIGHT, _FORECAST_VARIANCE = 0.7, 0.2
_FORECAST_RANGE = 4


class Surrogate:
    def __init__(
        self, candidates: Candidates, priors: Sequence[PriorTimes], random: np.random.Generator
    ) -> None:
        self._ranks, self._random = candidates.ranks, random
        self._values = list(candidates.values.values())
        self._covariance = Covariance(self._values)
        with one_blas_thread():
            self._forecast = self._forecast_from(priors)
        self._is_warm = bool(self._forecast.any())
        self._trend = _FORECAST_WEIGHT * self._forecast
        self._taken: list[int] = []
        self._times: dict[int, float] = {}
        self._posterior: Posterior | None = None
        self._newly_taken: list[int] = []
        self._modelled: list[int] = []
        """The timed configs that the posterior is conditioned on."""
        self._promises: dict[int, float] = {}
        self._best_us = np.inf
        self._next_fit = _RANDOM_TRIALS

    def add_pending(self, index: int) -> None:
        """The config is being measured."""
        self._taken.append(index)
        self._newly_taken.append(index)

    def observe(self, index: int, time_us: float) -> None:
        """A pending config's time, which is infinite for a failure."""
        self._times[index] = time_us
        self._modelled.append(index)
        if time_us < self._best_us:  # Its neighbours belong in the subset.
            self._best_us, self._posterior = time_us, None

    @one_blas_thread()
    def choose(self, allowed: Mask) -> int:
        if len(self._times) < _RANDOM_TRIALS and not self._is_warm:
            return self._draw(np.flatnonzero(allowed))
        posterior = self._posterior
        if (
            posterior is None
            or len(posterior.rows) + len(self._newly_taken) > posterior.capacity
            or not allowed[posterior.subset].any()
        ):
            posterior = self._posterior = self._new_posterior(allowed)
        if self._newly_taken:
            posterior.add(self._newly_taken)
            self._newly_taken = []
        scores = _scores(np.array([self._times[index] for index in self._modelled]))
        gains, self._promises = posterior.log_improvement(self._modelled, scores, self._trend)
        gains[~allowed[posterior.subset]] = -np.inf
        return int(posterior.subset[gains.argmax()])

    def promise(self, index: int) -> float:
        """A pending config's expected improvement at the last choice, which itself comes first.

        It is a by-product, so the device never waits for it.
        """
        return self._promises.get(index, np.inf)

    def _draw(self, among: Indices) -> int:
        """At random, with better odds for powers of two."""
        odds = np.ones(len(among))
        for values, ranks in zip(self._values, self._ranks, strict=True):
            odds *= _odds(values)[ranks[among]]
        return int(self._random.choice(among, p=odds / odds.sum()))

    def _new_posterior(self, allowed: Mask) -> Posterior:
        """An empty posterior over a new subset, with the trials to add to it queued."""
        timed, times = np.array(list(self._times), np.intp), np.array(list(self._times.values()))
        if len(timed) >= self._next_fit:
            self._fit(timed, times)
            self._next_fit = len(timed) + max(_SHORTEST_ROUND, len(timed) // _GROWTH)
        self._modelled = timed[_subsample(times, _MOST_MODELLED)].tolist()
        pending = [index for index in self._taken if index not in self._times]
        self._newly_taken = [*self._modelled, *pending]
        subset = self._subset(allowed, np.array(self._modelled[:_OF_FASTEST], np.intp))
        room = min(max(_SHORTEST_ROUND, len(self._taken) // _GROWTH), _LONGEST_ROUND)
        variances = 2 + _FORECAST_VARIANCE * self._forecast[subset] ** 2
        capacity = len(self._newly_taken) + room
        return Posterior(
            self._total_covariance, self._covariance.noise, subset, variances, capacity
        )

    def _fit(self, timed: Indices, times: Floats) -> None:
        kept = _subsample(times, _MOST_FITTED)
        indices = timed[kept]
        residuals = _scores(times)[kept] - self._trend[indices]
        offset = self._trend_covariance(indices, indices)
        self._covariance.fit(self._ranks[:, indices], residuals, _FIT_STEPS, offset)

    def _total_covariance(self, few: Indices, many: Indices) -> Floats:
        alike = self._covariance.between(self._ranks[:, few], self._ranks.take(many, axis=1))
        return alike + self._trend_covariance(few, many)

    def _trend_covariance(self, few: Indices, many: Indices) -> Floats | float:
        """An unknown mean, and an unknown multiple of the forecast: trials can overturn a prior."""
        if not self._is_warm:
            return 1.0
        return 1 + np.outer(_FORECAST_VARIANCE * self._forecast[few], self._forecast[many])

    def _subset(self, allowed: Mask, fastest: Indices) -> Indices:
        """The configs near the fastest, those that the priors favour, and a random few."""
        indices = np.flatnonzero(allowed)
        if len(indices) > _NEIGHBOURS + _AT_RANDOM + _BY_FORECAST:
            parts = [self._random.choice(indices, _AT_RANDOM)]
            if len(fastest):
                distances = self._covariance.distances(self._ranks[:, fastest], self._ranks)
                parts.append(_least(distances.min(axis=0), indices, _NEIGHBOURS))
            if self._is_warm:
                parts.append(_least(self._forecast, indices, _BY_FORECAST))
            indices = np.unique(np.concatenate(parts))
        return self._random.permutation(indices)  # Ties must not favour the first values.

    def _forecast_from(self, priors: Sequence[PriorTimes]) -> Floats:
        """Each config's score as related problems predict it, the nearest counting most."""
        forecast = np.zeros(self._ranks.shape[1], np.float32)
        for prior in priors:
            scores = _scores(prior.times)
            if prior is priors[0]:
                kept = _subsample(prior.times, _MOST_FITTED)
                self._covariance.fit(prior.ranks[:, kept], scores[kept], _FIRST_FIT_STEPS, 1)
                self._covariance.centre_hyperprior()
            kept = _subsample(prior.times, _MOST_MODELLED)
            points = prior.ranks[:, kept]
            noise = self._covariance.noise * np.eye(len(kept))
            among = self._covariance.between(points, points) + 1 + noise
            weights = np.linalg.solve(among, scores[kept]) * priors[0].distance / prior.distance
            for start in range(0, len(forecast), _CHUNK):
                alike = self._covariance.between(points, self._ranks[:, start : start + _CHUNK])
                forecast[start : start + _CHUNK] += weights.astype(np.float32) @ alike
        forecast -= forecast.mean()
        return forecast * np.float32(_FORECAST_RANGE / (np.ptp(forecast) or 1))


def _odds(values: Sequence[Scalar]) -> Floats:
    is_count = [isinstance(value, int) and value <= _MOST_COUNT for value in values]
    return np.where(powers_of_two(values), 1, np.where(is_count, _ODD_COUNT_ODDS, _ODD_SIZE_ODDS))


def _scores(times: Floats) -> Floats:
    """Normal scores of the times' ranks, which no outlier or failure can distort.

    The slowest all score alike: how slow they are says nothing about where the fastest is.
    """
    if len(times) < 2:
        return np.zeros(len(times))
    scores = _normal_quantiles(len(times))[np.searchsorted(np.sort(times), times)]
    standard: Floats = (scores - scores.mean()) / max(scores.std(), 1e-6)
    return standard


@lru_cache(maxsize=256)
def _normal_quantiles(count: int) -> Floats:
    fractions = np.minimum((np.arange(count) + 0.5) / count, _SLOW_QUANTILE)
    return np.array(list(map(NormalDist().inv_cdf, fractions.tolist())))


def _subsample(times: Floats, most: int) -> Indices:
    """Positions in `times`, fastest first. Of too many, the fastest and a spread of the rest."""
    order = np.argsort(times, kind="stable")
    if len(order) <= most:
        return order
    half = most // 2
    return np.append(order[:half], order[np.linspace(half, len(order) - 1, half, dtype=int)])


def _least(keys: Floats, among: Indices, count: int) -> Indices:
    return among[np.argpartition(keys[among], count)[:count]]
