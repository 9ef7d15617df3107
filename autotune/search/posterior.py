"""A Gaussian process's posterior over a subset of the configs, updated as trials come."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from autotune.search.candidates import Floats, Indices
from autotune.search.covariance import signal_variance

# log(z Φ(z) + φ(z)). NumPy has no erf, and the logarithm still ranks where the value underflows.
_Z = np.linspace(-30, 10, 2001)
_LOG_GAIN = np.log(
    [z * math.erfc(-z / math.sqrt(2)) / 2 + math.exp(-z * z / 2) / math.sqrt(math.tau) for z in _Z]
)
_LEAST_VARIANCE = 1e-6


class Posterior:
    """A config that is still being measured shrinks the variance around it, but does not move the
    mean. So times may come in any order."""

    def __init__(
        self,
        covariance: Callable[[Indices, Indices], Floats],
        noise: float,
        subset: Indices,
        variances: Floats,
        capacity: int,
    ) -> None:
        self.subset, self.capacity = subset, capacity
        self.rows: dict[int, int] = {}
        """For each config that was added, its row in the arrays below."""
        self._covariance, self._noise = covariance, noise
        self._variances = variances.astype(np.float32)
        self._whitener = np.zeros((capacity, capacity))
        """The inverse of the Cholesky factor of the added configs' covariance, noise included."""
        self._across = np.zeros((capacity, len(subset)), np.float32)
        """Their covariances with the subset."""

    def add(self, indices: Sequence[int]) -> None:
        """Conditions the variances on these configs, which needs none of their times."""
        first, count = len(self.rows), len(self.rows) + len(indices)
        old, new = slice(first), slice(first, count)
        self.rows |= {index: row for row, index in enumerate(indices, first)}
        columns = np.concatenate([list(self.rows), self.subset])
        block = self._covariance(columns[new], columns)
        self._across[new] = block[:, count:]

        # Extending the factor by a block is quadratic in the trials; a new one would be cubic.
        whitener, noise = self._whitener[:count, :count], self._noise * np.eye(len(indices))
        below = block[:, old] @ whitener[old, old].T
        corner = np.linalg.inv(np.linalg.cholesky(block[:, new] + noise - below @ below.T))
        whitener[new, old], whitener[new, new] = -corner @ below @ whitener[old, old], corner
        explained = whitener[new].astype(np.float32) @ self._across[:count]
        self._variances -= (explained**2).sum(axis=0)

    def log_improvement(
        self, timed: Sequence[int], scores: Floats, trend: Floats
    ) -> tuple[Floats, dict[int, float]]:
        """The logarithm of how far a config is expected to undercut the best: for each of the
        subset, and for each that was added and has no time.

        `scores` are those of the `timed` configs. `trend` is every config's mean before any trial.
        """
        count, rows = len(self.rows), [self.rows[index] for index in timed]
        added, pending = np.array(list(self.rows), np.intp), sorted(set(range(count)) - set(rows))
        whitener, residuals = self._whitener[:count, :count], np.zeros(count)
        residuals[rows] = scores - trend[timed]
        # A config that is being measured is taken to do as predicted, so its like gains nothing.
        part = whitener[:, pending]
        among_pending = np.linalg.inv(part.T @ part)
        residuals[pending] = -among_pending @ (part.T @ (whitener @ residuals))
        weights = whitener @ residuals @ whitener
        means = trend[self.subset] + weights.astype(np.float32) @ self._across[:count]
        believed, scale = trend[added] + residuals, signal_variance(residuals[rows], weights[rows])
        best = believed.min() if count else means.min()
        best_timed = scores.min() if rows else best
        own = _log_gain(best_timed - believed[pending], among_pending.diagonal() * scale)
        gains = _log_gain(best - means, self._variances * scale)
        return gains, dict(zip(added[pending].tolist(), own.tolist(), strict=True))


def _log_gain(leads: Floats, variances: Floats) -> Floats:
    spreads = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
    gains: Floats = np.log(spreads) + np.interp(leads / spreads, _Z, _LOG_GAIN)
    return gains
