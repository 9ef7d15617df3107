"""The kinds of test data that a kernel is verified on, each with its own bound."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from autotune.core.dtypes import DType
from autotune.core.tolerance import Tolerance

# Past this, terms of one sign are lost in a sequential float32 sum, which is an honest one.
_MAX_TERMS_OF_ONE_SIGN = 2**20


class Pattern(IntEnum):
    BITS = 0
    SIGNS = 1
    """Random bits for integers, like `NORMAL`."""
    NORMAL = 2
    ONE_SIGN = 3
    """From 1/2 to 1; for integers, the largest few. Negated, they are the smallest few."""


@dataclass(frozen=True)
class InputCase:
    description: str
    pattern: Pattern
    tolerance: Tolerance
    negated: Sequence[str] = ()
    has_zeros: bool = False
    """Half of the elements, and some long runs."""
    exponents: Mapping[str, int] = field(default_factory=dict)
    """These inputs are multiplied by 2 to this power."""
    varies_along: Mapping[str, int] = field(default_factory=dict)
    """Along this axis, an input's exponent goes up and down between its value and minus that.
    Every input follows the same course."""
    most_growth: float = math.inf
    """The bound holds only if the exponents make no output over this many times as large."""
    supply: Callable[[], Mapping[str, Any]] = dict
    """Makes the arrays, by name, of the inputs that do not follow the pattern."""
    perturbation: float = 0.0
    """Unless this is 0, an output element is left out if it is out of range, or ill-conditioned:
    a relative change of this size in the supplied inputs moves it by much of its bound."""


def ordinary_cases(tolerance: Tolerance) -> list[InputCase]:
    """What every trial meets. Signs expose a single dropped term, and full mantissas lost bits."""
    cases = [InputCase("normal random inputs", Pattern.NORMAL, tolerance)]
    if tolerance.is_bitwise:
        cases = [InputCase("random bits", Pattern.BITS, tolerance)]
    elif tolerance.exact_on_signs:
        cases.insert(0, InputCase("inputs of +1 and -1", Pattern.SIGNS, tolerance))
    negations = [(), tolerance.mirrored] if tolerance.mirrored else [()]
    return [
        replace(case, negated=negated, exponents=tolerance.exponents)
        for case in cases
        for negated in negations
    ]


def zeros_case(tolerance: Tolerance) -> InputCase:
    pattern = Pattern.BITS if tolerance.is_bitwise else Pattern.NORMAL
    return InputCase(
        "inputs with many zeros", pattern, tolerance, has_zeros=True, exponents=tolerance.exponents
    )


def one_sign_cases(tolerance: Tolerance, inputs: Sequence[str]) -> list[InputCase]:
    """Nothing cancels, so a sum and its errors are sqrt(terms) times their usual size."""
    if not tolerance.is_bitwise and tolerance.terms > _MAX_TERMS_OF_ONE_SIGN:
        return []
    wider = replace(tolerance, absolute=tolerance.absolute * math.sqrt(tolerance.terms))
    positive = InputCase("positive inputs", Pattern.ONE_SIGN, wider, exponents=tolerance.exponents)
    return [positive, replace(positive, description="negative inputs", negated=inputs)]


def usable_exponent(dtype: DType) -> int:
    """How far normal data may be scaled either way.

    Kernels may flush the subnormals of float32 and wider ranges, so those must stay negligible.
    """
    return dtype.max_exponent - (4 if dtype.max_exponent < 128 else 4 + max(24, dtype.precision))


def cases_of_a_sum(
    tolerance: Tolerance, dtypes: Mapping[str, DType], outputs: Sequence[DType]
) -> list[InputCase]:
    """For any operation that `Tolerance.of_sum` describes. `dtypes` are its tensors', by name."""
    if not (tolerance.terms and (tolerance.exact_on_signs or tolerance.is_bitwise)):
        return []
    cases = [zeros_case(tolerance), *one_sign_cases(tolerance, list(dtypes))]
    if tolerance.is_bitwise or not all(dtype.is_float for dtype in outputs):
        return cases
    # The terms may be products, so an input gets half of the range.
    floats = {name: dtype for name, dtype in dtypes.items() if dtype.is_float}
    room = min(map(usable_exponent, floats.values()), default=0) - tolerance.terms.bit_length()
    if (exponent := room // 2) > 0:
        wider = replace(tolerance, absolute=math.ldexp(tolerance.absolute, 2 * exponent))
        large = InputCase("very large inputs", Pattern.NORMAL, wider)
        exponents, growth = dict.fromkeys(floats, exponent), math.ldexp(2, 2 * exponent)
        cases.append(replace(large, exponents=exponents, most_growth=growth))
    return cases
