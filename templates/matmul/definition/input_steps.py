"""The steps that say how A and B arrive, as `steps.py` says what becomes of their product."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from autotune import AutotuneError, Problem
from autotune.core.problem import name_and_numbers
from autotune.core.symbolic import Size

CONSTANT_WEIGHT = "constant_weight"
"""No kernel that may still be running writes B or the norm's weight, so they can be read early."""

WEIGHTS, MOST_WEIGHTS = "weights", 4
"""`weights_4_1_1`: B is three matrices, which have its columns in these proportions."""

RMS_NORM, NORM_WEIGHT, EPS = "rms_norm", "norm_weight", "eps"
"""Each row of A becomes `row * norm_weight / sqrt(mean(row ** 2) + eps)`."""
TESTED_EPS = 3.0
"""A row of signs is then divided by exactly 2."""

INPUT_STEPS = (CONSTANT_WEIGHT, WEIGHTS, RMS_NORM)


def is_constant(problem: Problem) -> bool:
    return CONSTANT_WEIGHT in problem.steps


def has_norm(problem: Problem) -> bool:
    return RMS_NORM in problem.steps


def without(problem: Problem, *steps: str) -> Problem:
    kept = (step for step in problem.steps if name_and_numbers(step)[0] not in steps)
    return replace(problem, epilogue="+".join(kept))


def in_lowest_terms(shares: Sequence[int]) -> list[int]:
    """So that the weights' own sizes may be given, and still name the same kernels."""
    if not (2 <= len(shares) <= MOST_WEIGHTS and all(shares)):
        raise AutotuneError(
            f"{WEIGHTS} takes the sizes of 2 to {MOST_WEIGHTS} weights, as {WEIGHTS}_2048_512_512"
        )
    return [share // math.gcd(*shares) for share in shares]


def shares_of(problem: Problem) -> Sequence[int]:
    """Each weight's, of the columns."""
    return _shares(*problem.steps)


@cache
def _shares(*steps: str) -> Sequence[int]:
    numbered = map(name_and_numbers, steps)
    return next((numbers for name, numbers in numbered if name == WEIGHTS), [1])


def widths_of(problem: Problem) -> list[Size]:
    """Each weight's columns."""
    n, shares = problem.shape[1], shares_of(problem)
    return [n // sum(shares) * share for share in shares] if len(shares) > 1 else [n]


def starts_of(problem: Problem) -> list[Size]:
    """The column that each weight after the first begins at."""
    return list(accumulate(widths_of(problem)[:-1]))


def part_names(name: str, count: int) -> list[str]:
    """Of a tensor that comes in a part for each weight: `b`, `b2`, `b3`."""
    return [name, *(f"{name}{number}" for number in range(2, count + 1))]
