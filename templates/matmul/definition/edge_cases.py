"""The data that a product must also get right before it may win."""

import math
from dataclasses import replace

from autotune import Problem
from autotune.core.input_cases import (
    InputCase,
    Pattern,
    one_sign_cases,
    usable_exponent,
    zeros_case,
)

from .epilogue import epilogue_of
from .operands import is_k_major, result_type
from .tolerance import tolerance


def edge_cases(problem: Problem) -> list[InputCase]:
    allowed = tolerance(problem)
    cases = [zeros_case(allowed), *one_sign_cases(allowed, ("a", "b"))]
    if not problem.dtype.is_float:
        return cases
    # The result needs room for its sum, and for what the epilogue adds.
    room = usable_exponent(result_type(problem)) - 2 - allowed.terms.bit_length() // 2
    exponent = min(usable_exponent(problem.dtype), max(0, room // 2))
    return [
        *cases,
        _mixed(problem),
        _scaled(problem, "very large inputs", exponent),
        _scaled(problem, "very small inputs", -exponent),
    ]


def _mixed(problem: Problem) -> InputCase:
    """Along K, B shrinks where A grows. The products keep their size, and so does the bound."""
    exponent, (a_k_major, b_k_major) = usable_exponent(problem.dtype), is_k_major(problem)
    return InputCase(
        "inputs from very small to very large",
        Pattern.NORMAL,
        tolerance(problem),
        exponents={"a": exponent, "b": -exponent},
        varies_along={"a": -1 if a_k_major else -2, "b": -1 if b_k_major else -2},
    )


def _scaled(problem: Problem, description: str, exponent: int) -> InputCase:
    """Powers of two scale the errors exactly, down to the result's smallest subnormal."""
    allowed, result = tolerance(problem), result_type(problem)
    addends = ("c", *epilogue_of(problem).addends)
    subnormal = math.ldexp(1, 3 - result.max_exponent - result.precision)
    return InputCase(
        description,
        Pattern.NORMAL,
        replace(allowed, absolute=math.ldexp(allowed.absolute, 2 * exponent) + subnormal),
        exponents={"a": exponent, "b": exponent, **dict.fromkeys(addends, 2 * exponent)},
    )
