"""A Gaussian process's beliefs about a shortlist of configs, updated a trial at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from autotune.search.algebra import Floats, Whitener, weighted_sum
from autotune.search.candidates import Indices
from autotune.search.similarity import signal

# log(z Φ(z) + φ(z)). NumPy has no erf, and the logarithm still ranks where the value underflows.
_Z = np.linspace(-30, 10, 2001)
_LOG_GAIN = np.log(
    [z * math.erfc(-z / math.sqrt(2)) / 2 + math.exp(-z * z / 2) / math.sqrt(math.tau) for z in _Z]
)
_LEAST_VARIANCE = 1e-6


class Posterior:
    """A config that is still being measured shrinks the variance around it, but has no say in the
    mean. So the two have a factorisation each, and times may come in any order."""

    def __init__(
        self,
        covariance: Callable[[Indices, Indices], Floats],
        noise: float,
        shortlist: Indices,
        variances: Floats,
        capacity: int,
    ) -> None:
        self.shortlist, self.capacity = shortlist, capacity
        self.expected: dict[int, int] = {}
        """For each config that was taken, its row in the arrays below."""
        self.observed: list[int] = []
        self._covariance, self._noise = covariance, noise
        self._variances = variances.astype(np.float32)
        self._among = np.zeros((capacity, capacity))
        self._across = np.zeros((capacity, len(shortlist)), np.float32)
        self._whitened = np.zeros_like(self._across)
        self._of_expected, self._of_observed = Whitener(capacity), Whitener(capacity)
        self._observed_rows: list[int] = []

    def expect(self, indices: Sequence[int]) -> None:
        first = len(self.expected)
        self.expected |= {index: row for row, index in enumerate(indices, first)}
        end = len(self.expected)
        columns = np.concatenate([list(self.expected), self.shortlist])
        block = self._covariance(columns[first:end], columns)
        self._among[first:end, :end], self._across[first:end] = block[:, :end], block[:, end:]
        self._among[:end, first:end] = block[:, :end].T
        for row in range(first, end):
            variance = self._among[row, row] + self._noise
            factor, last = self._of_expected.append(self._among[row, :row], variance)
            explained = weighted_sum(factor, self._whitened[:row])
            self._whitened[row] = (self._across[row] - explained) / last
            self._variances -= self._whitened[row] ** 2

    def observe(self, index: int) -> None:
        row = self.expected[index]
        variance = self._among[row, row] + self._noise
        self._of_observed.append(self._among[row, self._observed_rows], variance)
        self._observed_rows.append(row)
        self.observed.append(index)

    def log_improvement(self, scores: Floats, baseline: Floats) -> Floats:
        """For each of the shortlist, the logarithm of how far it is expected to undercut the best.

        `scores` are those of `observed`, and `baseline` is every config's mean before any trial.
        """
        count, residuals = len(self.expected), scores - baseline[self.observed]
        solved = self._of_observed.solve(residuals)
        weights = np.zeros(count)
        weights[self._observed_rows] = solved
        means = baseline[self.shortlist] + weighted_sum(weights, self._across[:count])
        # A config that is being measured is taken to do as predicted, so its like gains nothing.
        beliefs = baseline[list(self.expected)] + weighted_sum(weights, self._among[:count, :count])
        beliefs[self._observed_rows] = scores
        best = beliefs.min() if count else means.min()
        spreads = np.sqrt(np.maximum(self._variances, _LEAST_VARIANCE) * signal(residuals, solved))
        gains: Floats = np.log(spreads) + np.interp((best - means) / spreads, _Z, _LOG_GAIN)
        return gains
