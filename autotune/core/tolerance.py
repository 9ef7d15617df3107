"""How far an output may be from the reference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from autotune.core.dtypes import DType
from autotune.core.symbolic import Size, evaluate


@dataclass(frozen=True)
class Tolerance:
    """On standard normal inputs, `|got - want| <= absolute + relative * |want|` everywhere.

    Integer outputs are always compared exactly. With both bounds zero, so are all others: the
    inputs are then random bits, NaNs among them, and the outputs must match bit for bit.
    """

    relative: float = 0.0
    absolute: float = 0.0
    exact_on_signs: bool = False
    """Whether inputs of +1 and -1 must give the reference, rounded once to the output type."""
    slack_on_signs: float = 0.0
    """How far off it may be before that rounding, if a function such as GELU follows the sum."""
    mirrored: Sequence[str] = ()
    """If a function such as ReLU hides negative sums: the inputs to negate for a second pass."""
    terms: int = field(default=0, compare=False, repr=False)
    """Set by `of_sum`. Knowing that outputs are sums, the verifier can try more kinds of data."""
    exponents: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    """For the built-in operations: the bounds are for these inputs times 2 to this power."""

    @property
    def is_bitwise(self) -> bool:
        return not (self.relative or self.absolute)

    @staticmethod
    def of_sum(dtype: DType, terms: Size) -> "Tolerance":
        """For outputs that each add up `terms` inputs or products of inputs, in any order.

        Such a sum is about sqrt(terms) in size, and the rounding errors of its additions grow to
        another sqrt(terms) times that. Ten times this estimate rejects a plain sequential sum less
        than once in 10^12 elements. 16-bit types are added in float32 by tensor cores, which
        truncate where others round; that is allowed four bits.
        """
        count = evaluate(terms, {})
        if not dtype.is_float:
            return Tolerance(terms=count)
        sum_precision = 20 if dtype.size <= 2 else dtype.precision
        return Tolerance(
            relative=math.ldexp(1, 1 - dtype.precision),
            absolute=math.ldexp(10 * count, -sum_precision),
            exact_on_signs=True,
            terms=count,
        )
