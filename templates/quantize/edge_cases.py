"""Activations that normal random numbers never resemble."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from autotune import Problem, Tolerance
from autotune.core.input_cases import InputCase, Pattern
from autotune.core.symbolic import evaluate

from .groups import group_length

if TYPE_CHECKING:
    from numpy.typing import NDArray

Change: TypeAlias = Callable[[Problem, "NDArray[Any]"], "NDArray[Any]"]
# Rows repeat, which makes a large input quickly. No tile's height divides a prime.
_DISTINCT_ROWS = 67


def edge_cases(problem: Problem) -> list[InputCase]:
    """They are compared bit for bit, so the sign of a zero counts too."""
    changes: dict[str, Change] = {
        "inputs with whole groups of zeros": _with_zeros,
        "groups from very small to very large": _of_every_size,
        "an outlier in the last column": _with_outlier,
    }
    return [
        InputCase(name, Pattern.NORMAL, Tolerance(), supply=partial(_supply, problem, change))
        for name, change in changes.items()
    ]


def _supply(problem: Problem, change: Change) -> dict[str, NDArray[Any]]:
    import numpy as np

    m, k = (evaluate(size, {}) for size in problem.shape)
    rows = np.random.default_rng(0).standard_normal((min(m, _DISTINCT_ROWS), k))
    return {"input": np.resize(change(problem, rows).astype(problem.dtype.numpy), (m, k))}


def _places(problem: Problem, rows: NDArray[Any]) -> NDArray[Any]:
    """A number for each element's group, which differs from those of the groups around it."""
    import numpy as np

    m, k = rows.shape
    return np.add.outer(np.arange(m), np.arange(k) // evaluate(group_length(problem), {}))


def _with_zeros(problem: Problem, rows: NDArray[Any]) -> NDArray[Any]:
    rows[_places(problem, rows) % 3 == 0] = 0
    rows[1::4] *= 0  # These keep their signs.
    rows[:, 1::2] = 0
    return rows


def _of_every_size(problem: Problem, rows: NDArray[Any]) -> NDArray[Any]:
    """The extremes come first, so that a problem of two groups has both."""
    import numpy as np

    largest = problem.dtype.max_exponent - 3
    subnormal = -problem.dtype.max_exponent - 1
    inwards = np.arange((largest - subnormal) // 2, step=1 + largest // 32)
    exponents = np.stack([largest - inwards, subnormal + inwards], axis=1).ravel()
    scaled: NDArray[Any] = np.ldexp(rows, exponents[_places(problem, rows) % len(exponents)])
    return scaled


def _with_outlier(problem: Problem, rows: NDArray[Any]) -> NDArray[Any]:
    """The rest of its group becomes float8's subnormal numbers."""
    rows[::2, -1], rows[1::2, -1] = -30_000, 20_000
    return rows
