"""The data that a product must also get right before it may win."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autotune import Problem
from autotune.core.input_cases import (
    InputCase,
    Pattern,
    one_sign_cases,
    usable_exponent,
    zeros_case,
)

from .epilogue import epilogue_of
from .input_steps import has_norm, int4_group, scales_along_k
from .operands import is_gated, is_k_major, result_type, weights
from .scales import random_scales
from .sweep import sweep_cases
from .tolerance import tolerance

# The squares of such values still fit float32, and so does their sum.
_LARGEST_NORMED = 40


def edge_cases(problem: Problem) -> list[InputCase]:
    allowed = tolerance(problem)
    # A gate multiplies the error of one such sum by another.
    growth = allowed.terms**0.5 if is_gated(problem) else 1
    wider = replace(allowed, absolute=allowed.absolute * growth)
    cases = [zeros_case(allowed), *one_sign_cases(wider, ("a", *_weight_names(problem)))]
    cases += sweep_cases(problem)
    if not problem.dtype.is_float:
        return cases
    if scales_along_k(problem):
        supply = partial(_long_scales, problem, allowed.exponents.get("b", 0))
        usual = InputCase("scales that use every bit", Pattern.NORMAL, allowed, supply=supply)
        cases.append(replace(usual, exponents=allowed.exponents))
    if has_norm(problem):
        return [*cases, *_of_a_norm(problem)]
    if is_gated(problem):
        return [*cases, _large_gates(problem)]
    # The result needs room for its sum, and for what the epilogue adds.
    room = usable_exponent(result_type(problem)) - 2 - allowed.terms.bit_length() // 2
    exponent = min(usable_exponent(problem.dtype), max(0, room // 2))
    return [
        *cases,
        *([] if int4_group(problem) else [_mixed(problem)]),
        _scaled(problem, "very large inputs", exponent),
        _scaled(problem, "very small inputs", -exponent),
    ]


def _weight_names(problem: Problem) -> list[str]:
    return [weight.name for weight in weights(problem)]


def _long_scales(problem: Problem, exponent: int) -> dict[str, Any]:
    return random_scales(problem, np.random.default_rng(0), exponent, are_short=False)


def _mixed(problem: Problem) -> InputCase:
    """Along K, B shrinks where A grows. The products keep their size, and so does the bound."""
    exponent, (a_k_major, b_k_major) = usable_exponent(problem.dtype), is_k_major(problem)
    of_b = _weight_names(problem)
    return InputCase(
        "inputs from very small to very large",
        Pattern.NORMAL,
        tolerance(problem),
        exponents={"a": exponent, **dict.fromkeys(of_b, -exponent)},
        varies_along={"a": -1 if a_k_major else -2, **dict.fromkeys(of_b, -1 if b_k_major else -2)},
    )


def _scaled(problem: Problem, description: str, exponent: int) -> InputCase:
    """Powers of two scale the errors exactly, down to the result's smallest subnormal."""
    allowed, result = tolerance(problem), result_type(problem)
    operands, addends = ("a", *_weight_names(problem)), ("c", *epilogue_of(problem).addends)
    subnormal = math.ldexp(1, 3 - result.max_exponent - result.precision)
    return InputCase(
        description,
        Pattern.NORMAL,
        replace(allowed, absolute=math.ldexp(allowed.absolute, 2 * exponent) + subnormal),
        exponents={**dict.fromkeys(operands, exponent), **dict.fromkeys(addends, 2 * exponent)},
        supply=partial(_long_scales, problem, exponent),
    )


def _large_gates(problem: Problem) -> InputCase:
    """An exponential of these overflows, if C has the range for their products."""
    exponent = min(8, usable_exponent(problem.dtype), usable_exponent(result_type(problem)) // 4)
    allowed = tolerance(problem, a_size=2.0**exponent)
    exponents = {"a": exponent, **allowed.exponents}
    return InputCase("very large gates", Pattern.NORMAL, allowed, exponents=exponents)


def _of_a_norm(problem: Problem) -> list[InputCase]:
    """Ordinary rows have nearly the same factor, so another row's or half a row's would pass."""
    exponent = min(_LARGEST_NORMED, usable_exponent(problem.dtype))
    along_m, along_k = (-2, -1) if is_k_major(problem)[0] else (-1, -2)
    cases = (
        ("rows from very small to very large", along_m, tolerance(problem, a_size=1)),
        # A few terms then make up the sum, and its errors have long tails.
        ("a few channels far larger than the rest", along_k, tolerance(problem, a_size=2)),
    )
    return [
        InputCase(
            description,
            Pattern.NORMAL,
            allowed,
            exponents={"a": exponent, **allowed.exponents},
            varies_along={"a": axis},
        )
        for description, axis, allowed in cases
    ]
