"""The edge cases for a user's step: exact sums of every size, held to a relative bound.

Ordinary sums reach only about 4 sqrt(K), and the bound on very large inputs grows with them, so a
clip at the wrong limit would pass both. Here B has one nonzero element in each column. Each sum is
then a single product, whatever K is, and all of the error is the epilogue's.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune import Problem, Tolerance
from autotune.core.input_cases import InputCase, Pattern
from autotune.core.symbolic import evaluate

from .epilogue import coefficients, epilogue_of
from .input_steps import has_norm, int4_group, starts_of
from .operands import is_gated, is_k_major, matrices, result_type, weights
from .scales import SYMMETRIC_ZERO, b_scales, zero_points
from .tolerance import accumulator_ulp, tolerance

# Below this, the absolute slack of a step hides any error.
_LEAST_EXPONENT = -10
# Past float16's range, fewer sizes will do.
_DENSE_BELOW, _SPARSE_STEP = 16, 4
# A step may take the cube of such a value in float32.
_MOST_EXPONENT = 40
# The few roundings before a step. A short fraction could be a whole number of its periods.
_PERTURBATION_ULPS = math.e


def sweep_cases(problem: Problem) -> list[InputCase]:
    """None without a user's step. A small C takes several, to hold every size."""
    if set(problem.user_steps).isdisjoint(epilogue_of(problem).steps):
        return []
    is_float = problem.dtype.is_float
    ulps = _PERTURBATION_ULPS * (2 if int4_group(problem) else 1)  # Its weights are rounded back.
    return [
        InputCase(
            "exact sums from very small to very large",
            Pattern.ONE_SIGN if is_float else Pattern.BITS,
            _bound(problem),
            supply=partial(_operands, problem, rows, columns),
            perturbation=ulps * accumulator_ulp(problem) * is_float,
        )
        for rows, columns in _passes(problem)
    ]


def _bound(problem: Problem) -> Tolerance:
    if not problem.dtype.is_float:
        return Tolerance()
    allowed = tolerance(problem)
    slack = sum(step.slack_ulps for step in epilogue_of(problem).steps) * accumulator_ulp(problem)
    return Tolerance(allowed.relative + slack, allowed.slack_on_signs)


def _values(problem: Problem) -> NDArray[Any]:
    """Short fractions times powers of two, of both signs, that the operands' type holds exactly."""
    dtype = problem.dtype
    if dtype.is_float:
        least, most = max(_LEAST_EXPONENT, 3 - dtype.max_exponent), dtype.max_exponent - 1
    else:
        least, most = 0, 8 * dtype.size - 2
    # A coefficient may be a limit, so the sums must pass it.
    beyond = (math.frexp(number)[1] + _SPARSE_STEP for number in coefficients(problem).values())
    most = min(most, max([_MOST_EXPONENT, *beyond]))
    dense = range(least, min(most + 1, _DENSE_BELOW))
    sizes = [math.ldexp(fraction, exponent) for exponent in dense for fraction in (1, 1.5)]
    sizes += [math.ldexp(1, exponent) for exponent in range(most, dense[-1], -_SPARSE_STEP)]
    values = np.outer(sizes, [1, -1]).ravel()
    return values if dtype.is_float else np.trunc([0, *values])


def _passes(problem: Problem) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """A value for each row and for each column. Their outer product is the sums."""
    m, width = matrices(problem)[2].extents[-2:]
    values, dtype = _values(problem), problem.dtype

    def runs(length: int) -> list[NDArray[Any]]:
        return [np.resize(np.roll(values, -at), length) for at in range(0, len(values), length)]

    others = [np.array([1, -1])]  # A norm divides such rows exactly, and would undo larger ones.
    if dtype.is_float and not has_norm(problem):
        others = [np.array([1, -1, 1.25, -1.25])]
        if dtype.max_exponent < result_type(problem).max_exponent:
            others.append(np.ldexp(others[0], dtype.max_exponent - 1))
    if is_gated(problem):
        ones = np.ones(width)
        halves = [pair for run in runs(width) for pair in ((run, ones), (ones, run))]
        return [(np.resize(rows, m), np.concatenate(pair)) for rows in others for pair in halves]
    if m > width and not has_norm(problem):
        return [(run, np.resize(columns, width)) for columns in others for run in runs(m)]
    return [(np.resize(rows, m), run) for rows in others for run in runs(width)]


def _operands(problem: Problem, rows: NDArray[Any], columns: NDArray[Any]) -> dict[str, Any]:
    if int4_group(problem):
        return _int4_operands(problem, rows, columns)
    (a_k_major, b_k_major), n, k = is_k_major(problem), len(columns), evaluate(problem.shape[2], {})
    b = np.zeros((k, n))
    b[np.arange(n) % k, np.arange(n)] = columns
    parts = np.split(b, [evaluate(start, {}) for start in starts_of(problem)], axis=1)
    stored = [rows[:, None] if a_k_major else rows, *(p.T if b_k_major else p for p in parts)]
    tensors = [matrices(problem)[0], *weights(problem)]
    return {t.name: np.broadcast_to(it, t.extents) for t, it in zip(tensors, stored, strict=True)}


def _int4_operands(problem: Problem, rows: NDArray[Any], columns: NDArray[Any]) -> dict[str, Any]:
    """One weight of each column is 1 above the zero point, so the column's value is its scale."""
    a, b, _ = matrices(problem)
    (n, words), starts = b.extents, [evaluate(start, {}) for start in starts_of(problem)]
    packed = np.full((n, words), SYMMETRIC_ZERO * 0x11111111, np.uint32)
    packed[np.arange(n), np.arange(n) % words] += 1
    tensors = [a, *weights(problem), *b_scales(problem)]
    stored = [rows[:, None], *np.split(packed.view(np.int32), starts), *np.split(columns, starts)]
    found = {t.name: np.broadcast_to(it, t.extents) for t, it in zip(tensors, stored, strict=True)}
    return found | {t.name: np.full(t.extents, SYMMETRIC_ZERO) for t in zero_points(problem)}
