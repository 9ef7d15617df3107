"""One step of an epilogue: what is done to each element of a result before it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Coefficient(NamedTuple):
    """A number that the caller gives at run time, with the values that it is tested with."""

    name: str
    for_floats: float
    """A short binary fraction keeps sums of +1 and -1 exact."""
    for_integers: int = 1


@dataclass(frozen=True)
class Step:
    name: str
    """In lower case. It may hold underscores."""
    cuda: str
    """Statements that update `x`, which is an `Accumulator`.

    `$NAME` is one of its coefficients, or this element's value of one of its tensors. Integer
    accumulators are unsigned, and `Signed(x)` has the sign that they stand for.
    """
    numpy: Callable[..., Any]
    """The same for a whole array: `numpy(x, **its coefficients and tensors)` gives the new `x`."""

    coefficients: Sequence[Coefficient] = ()
    tensors: Sequence[str] = ()
    """Further inputs, of the output's type, with one element for each of its columns. Tests scale
    and negate them along with `x`, as suits something that is added to it."""
    reads_output_if: str = ""
    """The name of a coefficient. Unless that is 0, `old` is what the output held before."""

    functions: str = ""
    """Device functions that `cuda` calls."""
    reference_cuda: str = ""
    """For the float64 reference kernel, if `cuda` takes a short cut that it should not share."""

    floats_only: bool = False
    is_activation: bool = False
    """It may hide mistakes in negative values, so every test also runs with its inputs negated."""
    gain: float = 1.0
    """The most that it multiplies an error in `x` by, with the coefficients that are tested."""
    slack_ulps: int = 0
    """If it rounds on whole numbers: how far off it may be, in the accumulator's ulps of 1."""

    @property
    def inputs(self) -> list[str]:
        """The names that `cuda` and `numpy` are given, beside `x`."""
        old = ["old"] if self.reads_output_if else []
        return [*(coefficient.name for coefficient in self.coefficients), *self.tensors, *old]
