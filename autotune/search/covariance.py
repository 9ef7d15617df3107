"""How alike two configs' times are likely to be: the covariance of the Gaussian process."""

from collections.abc import Iterator, Sequence

import numpy as np

from autotune.core.plan import Scalar
from autotune.search.candidates import Floats, Mask, Ranks

_MOST_LEVELS = 128  # In a longer list of values, neighbours share a level.
_TOTAL_WEIGHT, _FIRST_NOISE, _LEAST_NOISE = 1.5, 0.003, 0.001
_FIRST_STEP = 0.25


class Covariance:
    """`exp(-distance)`, where the distance is a weighted sum of the ways that values differ."""

    def __init__(self, values: Sequence[Sequence[Scalar]]) -> None:
        self._strides = np.array([-(-len(v) // _MOST_LEVELS) for v in values], np.int32)[:, None]
        terms = [
            (parameter, table.astype(np.float32), share)
            for parameter, listed in enumerate(values)
            for table, share in _differences(listed[:: self._strides[parameter, 0]])
        ]
        self._terms = [(parameter, table) for parameter, table, _ in terms]
        varying = len({parameter for parameter, _ in self._terms})
        weights = [share * _TOTAL_WEIGHT / varying for *_, share in terms]
        self._hyperprior_means = np.log([*weights, _FIRST_NOISE])
        self._set_logs(self._hyperprior_means)

    def distances(self, few: Ranks, many: Ranks) -> Floats:
        few, many = self._levels(few), self._levels(many)
        total = np.zeros((few.shape[1], many.shape[1]), np.float32)
        for parameter, table in self._tables.items():
            if len(total) < len(table):
                total += table[few[parameter]].take(many[parameter], axis=1)
            else:  # Copying whole rows is quicker than picking each element.
                total += table.take(many[parameter], axis=1)[few[parameter]]
        return total

    def between(self, few: Ranks, many: Ranks) -> Floats:
        return np.exp(-self.distances(few, many))

    def fit(self, points: Ranks, scores: Floats, steps: int, offset: Floats | float) -> None:
        """Moves the weights and the noise towards their likeliest values, given the scores.

        `offset` is the covariance that does not depend on distance. Each logarithm has a normal
        hyperprior, and climbs by the sign of its gradient (Rprop), which needs no line search.
        """
        count, levels = len(scores), self._levels(points)
        differences = np.array(
            [table[levels[p]].take(levels[p], axis=1).ravel() for p, table in self._terms], float
        )
        logs = self._logs
        step, previous = np.full(len(logs), _FIRST_STEP), np.zeros(len(logs))
        for _ in range(steps):
            weights = np.exp(logs)
            alike = np.exp(-weights[:-1] @ differences).reshape(count, count)
            inverse = np.linalg.inv(alike + offset + (weights[-1] + _LEAST_NOISE) * np.eye(count))
            solved = inverse @ scores
            slope = np.outer(solved, solved) / signal_variance(scores, solved) - inverse
            by_weight = np.append(-(differences @ (slope * alike).ravel()), slope.trace())
            gradient = weights * by_weight / 2 - (logs - self._hyperprior_means)
            step *= np.where(gradient * previous < 0, 0.5, 1.2)
            logs, previous = logs + step * np.sign(gradient), gradient
        self._set_logs(logs)

    def centre_hyperprior(self) -> None:
        """What mattered on a related problem is the best guess at what matters here."""
        self._hyperprior_means = self._logs

    def _set_logs(self, logs: Floats) -> None:
        self._logs = logs
        *weights, noise = np.exp(logs).tolist()
        self.noise: float = noise + _LEAST_NOISE
        self._tables: dict[int, Floats] = {}
        for (parameter, table), weight in zip(self._terms, weights, strict=True):
            self._tables[parameter] = self._tables.get(parameter, 0) + weight * table

    def _levels(self, ranks: Ranks) -> Ranks:
        return ranks // self._strides if self._strides.max() > 1 else ranks


def signal_variance(scores: Floats, solved: Floats) -> float:
    """The scale of the covariance. One pseudo-observation keeps it from vanishing."""
    return float(scores @ solved + 1) / (len(scores) + 1)


def powers_of_two(values: Sequence[Scalar]) -> Mask:
    """Warps, vectors and memory banks all come in them."""
    return np.array([isinstance(value, int) and value.bit_count() <= 1 for value in values])


def _differences(values: Sequence[Scalar]) -> Iterator[tuple[Floats, float]]:
    """Each way that two of a parameter's values can differ, and how much it tends to matter."""
    ranks = np.arange(len(values))
    gaps = np.abs(ranks[:, None] - ranks)
    if len(values) == 1:
        return
    if len(values) == 2 or any(isinstance(value, str) for value in values):
        yield np.sign(gaps), 1.0
        return
    yield gaps / gaps.max(), 1.0
    yield np.sign(gaps), 0.6
    is_power = powers_of_two(values)
    if 1 < is_power.sum() < len(values):
        yield (is_power[:, None] != is_power).astype(float), 1.4
