"""One step of an epilogue: what is done to each element of a result before it is stored."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from string import Template
from types import FunctionType
from typing import Any, Literal, NamedTuple

from autotune.core.errors import AutotuneError


class Coefficient(NamedTuple):
    """A number that the caller gives at run time, with the values that it is tested with."""

    name: str
    for_floats: float
    """A short binary fraction keeps sums of +1 and -1 exact."""
    for_integers: int = 3
    """Not 1, which would hide a factor that is left out."""


class StepTensor(NamedTuple):
    """A further input, or output."""

    name: str
    per: Literal["column", "row", "element"] = "column"
    """It has a value for each of these of the output. A batch shares only those of the columns."""
    is_factor: bool = False
    """A factor has the accumulator's type, and is tested with values from 1/2 to 1, of either sign.
    Any other has the output's type, and tests scale and negate it along with `x`."""
    is_output: bool = False
    """It receives `x` as the step finds it, so it is `per` element."""


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    """In lower case. It may hold underscores."""
    cuda: str
    """Statements that update `x`, which is an `Accumulator`.

    `$NAME` is one of its coefficients, or this element's value of one of its tensors. Integer
    accumulators are unsigned, and `Signed(x)` has the sign that they stand for. In a user's file,
    an expression will do for the new `x`.
    """
    numpy: Callable[..., Any]
    """The same for a whole array: `numpy(x, **its coefficients and tensors)` gives the new `x`.

    The tensors come in shapes that broadcast against it.
    """

    coefficients: Sequence[Coefficient] = ()
    tensors: Sequence[StepTensor] = ()
    reads_output_if: str = ""
    """The name of a coefficient. Unless that is 0, `old` is what the output held before."""

    functions: str = ""
    """Device functions that `cuda` calls."""
    reference_cuda: str = ""
    """For the float64 reference kernel, if `cuda` takes a short cut that it should not share."""

    floats_only: bool = False
    is_activation: bool = False
    """It may hide mistakes in negative values, so every test also runs with its inputs negated."""
    is_gated: bool = False
    """It halves the columns: `x` is from the first half of them, and `up` from the second."""
    gain: float = 1.0
    """The most that it multiplies an error in `x` by, with the coefficients that are tested."""
    slack_ulps: int = 0
    """Needed if its arithmetic is inexact, as with `exp`, `tanh` or a division: the test on inputs
    of +1 and -1 otherwise demands every bit. It is in the accumulator's ulps of 1."""

    def __post_init__(self) -> None:
        self._check_declarations()
        code = Template(f"{self.cuda} {self.reference_cuda}")
        if not code.is_valid():
            raise AutotuneError(f"cuda of the step {self.name} has a $ without a name")
        if unknown := set(code.get_identifiers()) - set(self.inputs):
            raise AutotuneError(
                f"the step {self.name} has no coefficient or tensor ${min(unknown)}"
            )
        if isinstance(self.numpy, FunctionType):  # NumPy's own functions have no signature.
            try:
                signature(self.numpy).bind("x", **dict.fromkeys(self.inputs))
            except TypeError:
                wanted = ", ".join(["x", *self.inputs])
                raise AutotuneError(f"numpy of the step {self.name} must take {wanted}") from None

    def _check_declarations(self) -> None:
        def lists(items: object, kind: type) -> bool:
            return isinstance(items, list | tuple) and all(isinstance(it, kind) for it in items)

        def check(is_kept: object, rule: str) -> None:
            if not is_kept:
                raise AutotuneError(f"in the step {self.name}, {rule}")

        check(isinstance(self.cuda, str) and isinstance(self.functions, str), "CUDA is a string")
        check(callable(self.numpy), "numpy is a function")
        check(lists(self.coefficients, Coefficient), "coefficients is a list of Coefficient")
        check(lists(self.tensors, StepTensor), "tensors is a list of StepTensor")
        check(_is_finite(self.gain) and self.gain > 0, "gain is a positive number")
        check(_is_finite(self.slack_ulps) and self.slack_ulps >= 0, "slack_ulps is 0 or more")
        for name, for_floats, for_integers in self.coefficients:
            are_numbers = _is_finite(for_floats) and isinstance(for_integers, int)
            check(are_numbers, f"{name} needs numbers to be tested with")
        for tensor in self.tensors:
            kinds = ("element",) if tensor.is_output else ("column", "row", "element")
            check(tensor.per in kinds, f"{tensor.name} is per {' or '.join(map(repr, kinds))}")
        for name in self.declared:
            is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)
            check(is_word, f"a name has letters, digits and underscores, unlike {name!r}")
            check(self.declared.count(name) == 1, f"two things are named {name}")

    @property
    def declared(self) -> list[str]:
        """The names of its coefficients and tensors."""
        return [*(c.name for c in self.coefficients), *(t.name for t in self.tensors)]

    @property
    def inputs(self) -> list[str]:
        """The names that `cuda` and `numpy` are given, beside `x`."""
        read = [tensor.name for tensor in self.tensors if not tensor.is_output]
        implied = ["old"] * bool(self.reads_output_if) + ["up"] * self.is_gated
        return [*(c.name for c in self.coefficients), *read, *implied]


def _is_finite(number: object) -> bool:
    return isinstance(number, Real) and math.isfinite(number)
