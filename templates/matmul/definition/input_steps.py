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
"""They can be read early: no running kernel writes B, its int4 scales or the norm's weight."""

WEIGHTS, MOST_WEIGHTS = "weights", 4
"""`weights_4_1_1`: B is three matrices, which have its columns in these proportions."""

RMS_NORM, NORM_WEIGHT, EPS = "rms_norm", "norm_weight", "eps"
"""Each row of A becomes `row * norm_weight / sqrt(mean(row ** 2) + eps)`."""
TESTED_EPS = 3.0
"""A row of signs is then divided by exactly 2."""

BLOCKWISE, SCALE_BLOCK = "blockwise", 128
"""float8 has a scale for each 1 x 128 of A, and for each 128 x 128 of B."""

INT4_GROUPS = {f"int4_{group}": group for group in (32, 64, 128)}
"""B is packed int4, with a scale for each group of so many of K."""
ZERO_POINTS = "zero_points"
"""Each group has a zero point too. Otherwise that is 8."""

INPUT_STEPS = (
    (CONSTANT_WEIGHT,),
    (WEIGHTS,),
    (RMS_NORM,),
    (BLOCKWISE, *INT4_GROUPS),
    (ZERO_POINTS,),
)
"""A problem has at most one from each group."""

GROUPED_MATMUL, OFFSETS = "grouped_matmul", "offsets"
"""The operation in `grouped.py`, and its tensor of the rows that the experts end at."""


def is_input_step(step: str) -> bool:
    return name_and_numbers(step)[0] == WEIGHTS or any(step in group for group in INPUT_STEPS)


def is_grouped(problem: Problem) -> bool:
    return problem.op == GROUPED_MATMUL


def is_blockwise(problem: Problem) -> bool:
    return BLOCKWISE in problem.steps


def int4_group(problem: Problem) -> int:
    """0 unless B is int4."""
    return next((INT4_GROUPS[step] for step in problem.steps if step in INT4_GROUPS), 0)


def has_zero_points(problem: Problem) -> bool:
    return ZERO_POINTS in problem.steps


def scales_along_k(problem: Problem) -> bool:
    """Such scales cannot wait for the epilogue."""
    return is_blockwise(problem) or int4_group(problem) > 0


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
