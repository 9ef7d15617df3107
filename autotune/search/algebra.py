"""The linear algebra of a Gaussian process, on one thread.

`@` and `numpy.linalg` would wake BLAS's threads, which fight the compilers; `einsum` does not.
"""

import math
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]

_LEAST_VARIANCE = 1e-4


def weighted_sum(weights: Floats, rows: Floats) -> Floats:
    total: Floats = np.einsum("i,ij->j", weights.astype(rows.dtype, copy=False), rows)
    return total


def dot_each(rows: Floats, vector: Floats) -> Floats:
    products: Floats = np.einsum("ij,j->i", rows, vector.astype(rows.dtype, copy=False))
    return products


class Whitener:
    """The inverse of a covariance matrix's Cholesky factor, grown a point at a time."""

    def __init__(self, capacity: int) -> None:
        self._rows = np.zeros((capacity, capacity))
        self._size = 0

    @classmethod
    def of(cls, covariance: Floats) -> Self:
        whitener = cls(len(covariance))
        for count, row in enumerate(covariance):
            whitener.append(row[:count], row[count])
        return whitener

    @property
    def matrix(self) -> Floats:
        return self._rows[: self._size, : self._size]

    def append(self, covariances: Floats, variance: float) -> tuple[Floats, float]:
        """Gives the factor's new row: its part below the diagonal, and its last element."""
        size, matrix = self._size, self.matrix
        row = dot_each(matrix, covariances)
        last = math.sqrt(max(variance - (row * row).sum(), _LEAST_VARIANCE))
        self._rows[size, :size] = weighted_sum(row, matrix) / -last
        self._rows[size, size] = 1 / last
        self._size += 1
        return row, last

    def solve(self, values: Floats) -> Floats:
        return weighted_sum(dot_each(self.matrix, values), self.matrix)

    def inverse(self) -> Floats:
        inverse: Floats = np.einsum("ki,kj->ij", self.matrix, self.matrix)
        return inverse
