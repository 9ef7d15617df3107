"""How far a product may be from the reference."""

import math
from dataclasses import replace

from autotune import DTYPES, Problem, Tolerance
from autotune.core.input_cases import usable_exponent
from autotune.core.symbolic import evaluate

from .combinations import check_steps
from .epilogue import epilogue_of
from .input_steps import TESTED_EPS, has_norm
from .operands import result_type, weights

_NORMED_SIZE = (1 + TESTED_EPS) ** -0.5
"""What the norm leaves of a row of standard normal values."""


def tolerance(problem: Problem, a_size: float | None = None) -> Tolerance:
    """`a_size` is the root mean square of a row of A, after any norm, if the data is unusual."""
    check_steps(problem)
    epilogue = epilogue_of(problem)
    hides_negatives = any(step.is_activation for step in epilogue.steps)
    mirrored = ("a", "c", *epilogue.addends) if hides_negatives else ()
    a_size = a_size or (_NORMED_SIZE if has_norm(problem) else 1)
    return replace(_bounds(problem, a_size), mirrored=mirrored)


def accumulator_ulp(problem: Problem) -> float:
    """Of 1."""
    return math.ldexp(1, 1 - max(24, problem.dtype.precision))


def _bounds(problem: Problem, a_size: float) -> Tolerance:
    if not problem.dtype.is_float:
        return Tolerance()
    allowed, epilogue = _of_product(problem), epilogue_of(problem)
    if not (epilogue.steps or has_norm(problem)):
        return allowed
    # The epilogue works in the accumulators' type, and rounds a few times more.
    last_place = accumulator_ulp(problem)
    gain = math.prod(step.gain for step in epilogue.steps)
    slack = sum(step.slack_ulps for step in epilogue.steps) * last_place
    # A gate multiplies two sums. Smaller weights keep those near 1, where it bends, and in range.
    shrink = min((allowed.terms - 1).bit_length() // 2, usable_exponent(problem.dtype))
    exponent = -shrink if epilogue.gate else 0
    scale = math.ldexp(gain * a_size, exponent)
    spread = scale * (allowed.terms**0.5 + 4)  # A short sum has longer tails than a normal one.
    error = scale * allowed.absolute + 16 * last_place
    if has_norm(problem):
        # An operand is rounded again with the norm's weight in it, by 0.42 of 2^-precision in the
        # mean; ten times that is allowed. The row's factor is as exact as its sum of squares.
        error += spread * (math.ldexp(4.2, -problem.dtype.precision) + 16 * last_place)
        slack += spread * 32 * last_place
    if epilogue.gate:
        # Each sum's error is multiplied by the other sum. Such a product of normal values passes
        # 50 times its usual size less than once in 10^12, and `error` has 10 of those already.
        spread += bool(epilogue.addends)
        error, slack = 5 * spread * error, 6 * spread * (slack + 32 * spread * last_place)
    return replace(
        allowed,
        relative=allowed.relative + (16 if epilogue.gate else 4) * last_place,
        absolute=error,
        slack_on_signs=slack,
        exponents={weight.name: exponent for weight in weights(problem) if exponent},
    )


def _of_product(problem: Problem) -> Tolerance:
    k = evaluate(problem.shape[2], {})
    if problem.dtype.name == "tf32":
        # Each product is off by 3e-4 or so, either way; truncated inputs also shrink the whole sum.
        summing = Tolerance.of_sum(DTYPES["float16"], k)
        return replace(summing, relative=2**-9, absolute=summing.absolute + 2**-8 * (k**0.5 + 8))
    # The inputs' type says how the sum is added up, and the result's how it is rounded.
    rounding = Tolerance.of_sum(result_type(problem), k).relative
    summing = replace(Tolerance.of_sum(problem.dtype, k), relative=rounding)
    if problem.dtype.name == "float8_e4m3":
        # Tensor cores keep 14 bits of these sums: enough for 128 of K at a time, not for all.
        return replace(summing, absolute=summing.absolute + 2**-7 * k**0.5)
    return summing
