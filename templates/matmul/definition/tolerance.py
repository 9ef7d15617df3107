"""How far a product may be from the reference."""

import math
from dataclasses import replace

from autotune import DTYPES, AutotuneError, Problem, Tolerance
from autotune.core.symbolic import evaluate

from .epilogue import epilogue_of
from .operands import result_type


def tolerance(problem: Problem) -> Tolerance:
    epilogue = epilogue_of(problem)
    for step in epilogue.steps:
        if step.floats_only and not problem.dtype.is_float:
            raise AutotuneError(
                f"{step.name} needs a floating-point dtype, not {problem.dtype.name}"
            )
    hides_negatives = any(step.is_activation for step in epilogue.steps)
    mirrored = ("a", "c", *epilogue.addends) if hides_negatives else ()
    return replace(_bounds(problem), mirrored=mirrored)


def _bounds(problem: Problem) -> Tolerance:
    if not problem.dtype.is_float:
        return Tolerance()
    allowed, steps = _of_product(problem), epilogue_of(problem).steps
    if not steps:
        return allowed
    # The epilogue works in the accumulators' type, and rounds a few times more.
    last_place = math.ldexp(1, 1 - max(24, problem.dtype.precision))
    gain = math.prod(step.gain for step in steps)
    return replace(
        allowed,
        relative=allowed.relative + 4 * last_place,
        absolute=gain * allowed.absolute + 16 * last_place,
        slack_on_signs=sum(step.slack_ulps for step in steps) * last_place,
    )


def _of_product(problem: Problem) -> Tolerance:
    k = evaluate(problem.shape[2], {})
    if problem.dtype.name == "tf32":
        # Each product is off by 3e-4 or so, either way; truncated inputs also shrink the whole sum.
        summing = Tolerance.of_sum(DTYPES["float16"], k)
        return replace(summing, relative=2**-9, absolute=summing.absolute + 2**-8 * (k**0.5 + 8))
    summing = Tolerance.of_sum(result_type(problem), k)
    if problem.dtype.name == "float8_e4m3":
        # Tensor cores keep 14 bits of these sums: enough for 128 of K at a time, not for all.
        return replace(summing, absolute=summing.absolute + 2**-7 * k**0.5)
    return summing
