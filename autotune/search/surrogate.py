"""Ranks one family's legal configs by a Gaussian process's expected improvement."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from autotune.search.algebra import Floats, Whitener, weighted_sum
from autotune.search.candidates import Candidates, Indices, Mask
from autotune.search.posterior import Posterior
from autotune.search.priors import Experience
from autotune.search.similarity import Similarity, powers_of_two

_RANDOM_TRIALS, _ODD_SIZE_ODDS = 6, 1 / 3
_SLOW_QUANTILE = 0.75
# These bound a trial's cost, whatever the size of the space and the length of the search.
_MOST_MODELLED, _MOST_FITTED, _CHUNK = 224, 96, 4096
_NEIGHBOURS, _STRANGERS, _RECOMMENDED, _LEADERS = 1000, 600, 200, 6
_SHORTEST_ROUND, _LONGEST_ROUND = 4, 20
_GROWTH = 6  # The model is renewed each time that the trials have grown by one part in this many.
_FIT_STEPS, _FIRST_FIT_STEPS = 5, 12
# How much of the priors' forecast is believed at first, and the variance of that belief.
_TRUST, _DOUBT = 0.7, 0.2
_FORECAST_RANGE = 4


class Surrogate:
    def __init__(
        self, candidates: Candidates, experiences: Sequence[Experience], random: np.random.Generator
    ) -> None:
        self._ranks, self._random = candidates.ranks, random
        self._values = list(candidates.values.values())
        self._similarity = Similarity(self._values)
        self._forecast = self._forecast_from(experiences)
        self._is_warm = bool(self._forecast.any())
        self._baseline = _TRUST * self._forecast
        self._taken: list[int] = []
        self._times: dict[int, float] = {}
        self._posterior: Posterior | None = None
        self._newly_taken: list[int] = []
        self._newly_timed: list[int] = []
        self._best_us = np.inf
        self._next_fit = _RANDOM_TRIALS

    def expect(self, index: int) -> None:
        """The config is being measured."""
        self._taken.append(index)
        self._newly_taken.append(index)

    def observe(self, index: int, time_us: float) -> None:
        """An expected config's time, which is infinite for a failure."""
        self._times[index] = time_us
        self._newly_timed.append(index)
        if time_us < self._best_us:  # Its neighbours belong on the shortlist.
            self._best_us, self._posterior = time_us, None

    def choose(self, allowed: Mask) -> int:
        if len(self._times) < _RANDOM_TRIALS and not self._is_warm:
            return self._guess(np.flatnonzero(allowed))
        posterior = self._posterior
        if (
            posterior is None
            or len(posterior.expected) + len(self._newly_taken) > posterior.capacity
            or not allowed[posterior.shortlist].any()
        ):
            posterior = self._posterior = self._renew(allowed)
        if self._newly_taken:
            posterior.expect(self._newly_taken)
        for index in self._newly_timed:
            posterior.observe(index)
        self._newly_taken, self._newly_timed = [], []
        scores = _scores(np.array([self._times[index] for index in posterior.observed]))
        gains = posterior.log_improvement(scores, self._baseline)
        gains[~allowed[posterior.shortlist]] = -np.inf
        return int(posterior.shortlist[gains.argmax()])

    def _guess(self, among: Indices) -> int:
        """By lot, with better odds for powers of two."""
        odds = np.ones(len(among))
        for values, ranks in zip(self._values, self._ranks, strict=True):
            odds *= np.where(powers_of_two(values), 1, _ODD_SIZE_ODDS)[ranks[among]]
        return int(self._random.choice(among, p=odds / odds.sum()))

    def _renew(self, allowed: Mask) -> Posterior:
        """An empty posterior over a new shortlist, with the trials to feed it queued."""
        timed, times = np.array(list(self._times), np.intp), np.array(list(self._times.values()))
        if len(timed) >= self._next_fit:
            self._fit(timed, times)
            self._next_fit = len(timed) + max(_SHORTEST_ROUND, len(timed) // _GROWTH)
        self._newly_timed = timed[_thinned(times, _MOST_MODELLED)].tolist()
        pending = [index for index in self._taken if index not in self._times]
        self._newly_taken = [*self._newly_timed, *pending]
        shortlist = self._shortlist(allowed, np.array(self._newly_timed[:_LEADERS], np.intp))
        room = min(max(_SHORTEST_ROUND, len(self._taken) // _GROWTH), _LONGEST_ROUND)
        variances = 2 + _DOUBT * self._forecast[shortlist] ** 2
        capacity = len(self._newly_taken) + room
        return Posterior(self._covariance, self._similarity.noise, shortlist, variances, capacity)

    def _fit(self, timed: Indices, times: Floats) -> None:
        kept = _thinned(times, _MOST_FITTED)
        indices = timed[kept]
        residuals = _scores(times)[kept] - self._baseline[indices]
        trend = self._trend(indices, indices)
        self._similarity.fit(self._ranks[:, indices], residuals, _FIT_STEPS, trend)

    def _covariance(self, few: Indices, many: Indices) -> Floats:
        alike = self._similarity.between(self._ranks[:, few], self._ranks.take(many, axis=1))
        return alike + self._trend(few, many)

    def _trend(self, few: Indices, many: Indices) -> Floats | float:
        """An unknown mean, and an unknown multiple of the forecast: trials can overturn a prior."""
        if not self._is_warm:
            return 1.0
        return 1 + np.outer(_DOUBT * self._forecast[few], self._forecast[many])

    def _shortlist(self, allowed: Mask, leaders: Indices) -> Indices:
        """The configs near the fastest, those that the priors favour, and some others by lot."""
        indices = np.flatnonzero(allowed)
        if len(indices) > _NEIGHBOURS + _STRANGERS + _RECOMMENDED:
            parts = [self._random.choice(indices, _STRANGERS)]
            if len(leaders):
                distances = self._similarity.distances(self._ranks[:, leaders], self._ranks)
                parts.append(_least(distances.min(axis=0), indices, _NEIGHBOURS))
            if self._is_warm:
                parts.append(_least(self._forecast, indices, _RECOMMENDED))
            indices = np.unique(np.concatenate(parts))
        return self._random.permutation(indices)  # Ties must not favour the first values.

    def _forecast_from(self, experiences: Sequence[Experience]) -> Floats:
        """Each config's score as related problems predict it, the nearest counting most."""
        forecast = np.zeros(self._ranks.shape[1], np.float32)
        for experience in experiences:
            scores = _scores(experience.times)
            if experience is experiences[0]:
                kept = _thinned(experience.times, _MOST_FITTED)
                self._similarity.fit(experience.ranks[:, kept], scores[kept], _FIRST_FIT_STEPS, 1)
                self._similarity.expect_the_same()
            kept = _thinned(experience.times, _MOST_MODELLED)
            points = experience.ranks[:, kept]
            noise = self._similarity.noise * np.eye(len(kept))
            whitener = Whitener.of(self._similarity.between(points, points) + 1 + noise)
            weights = whitener.solve(scores[kept]) * experiences[0].distance / experience.distance
            for start in range(0, len(forecast), _CHUNK):
                alike = self._similarity.between(points, self._ranks[:, start : start + _CHUNK])
                forecast[start : start + _CHUNK] += weighted_sum(weights, alike)
        forecast -= forecast.mean()
        return forecast * np.float32(_FORECAST_RANGE / (np.ptp(forecast) or 1))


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


def _thinned(times: Floats, most: int) -> Indices:
    """Positions in `times`, fastest first. Of too many, the fastest and a spread of the rest."""
    order = np.argsort(times, kind="stable")
    if len(order) <= most:
        return order
    half = most // 2
    return np.append(order[:half], order[np.linspace(half, len(order) - 1, half, dtype=int)])


def _least(keys: Floats, among: Indices, count: int) -> Indices:
    return among[np.argpartition(keys[among], count)[:count]]
