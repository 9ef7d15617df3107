"""Integer expressions over run-time values, which evaluate in Python and print as C++.

A family's `plan()` is written once. Given numbers it computes numbers; given symbols, the same
arithmetic builds an `Expr`, so that one plan can describe every shape that a kernel serves.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, overload

_OPERATORS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "select": lambda condition, chosen, otherwise: chosen if condition else otherwise,
}


class UntraceableError(TypeError):
    """Python needed the value of a dimension that is only known at run time."""


def _whole(operand: Size) -> Size:
    if not (isinstance(operand, Expr) or hasattr(operand, "__index__")):
        raise UntraceableError(f"a run-time value goes only with integers, not with {operand!r}")
    return operand


def _binary(op: str) -> Callable[[Expr, Size], Expr]:
    return lambda self, other: Expr(op, (self, _whole(other)))


def _reflected(op: str) -> Callable[[Expr, Size], Expr]:
    return lambda self, other: Expr(op, (_whole(other), self))


@dataclass(frozen=True, eq=False)
class Expr:
    """An operator applied to operands or, without operands, the symbol named `op`."""

    op: str
    operands: tuple[Size, ...] = ()

    __add__, __radd__ = _binary("+"), _reflected("+")
    __sub__, __rsub__ = _binary("-"), _reflected("-")
    __mul__, __rmul__ = _binary("*"), _reflected("*")
    __floordiv__, __rfloordiv__ = _binary("//"), _reflected("//")
    __mod__, __rmod__ = _binary("%"), _reflected("%")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    @cached_property
    def digest(self) -> str:
        """Equal for equal expressions."""
        parts = [o.digest if isinstance(o, Expr) else str(o) for o in self.operands]
        return hashlib.sha256(f"{self.op}({','.join(parts)})".encode()).hexdigest()

    def __neg__(self) -> Expr:
        return 0 - self

    def __bool__(self) -> bool:
        raise UntraceableError(f"{self} is a run-time value: use require() or select(), not `if`")

    def __str__(self) -> str:
        return to_cpp(self)


Size: TypeAlias = int | Expr


@overload
def cdiv(dividend: int, divisor: int) -> int: ...
@overload
def cdiv(dividend: Size, divisor: Size) -> Size: ...
def cdiv(dividend: Size, divisor: Size) -> Size:
    """Division by a positive number, rounded up."""
    return (dividend + (divisor - 1)) // divisor


def select(condition: bool | Expr, chosen: Size, otherwise: Size) -> Size:
    """`chosen if condition else otherwise`, for conditions on dimensions."""
    if isinstance(condition, Expr):
        return Expr("select", (condition, _whole(chosen), _whole(otherwise)))
    return chosen if condition else otherwise


def minimum(first: Size, second: Size) -> Size:
    """`min()`, for dimensions."""
    return select(first < second, first, second)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    return _evaluate(size, values, {}) if isinstance(size, Expr) else size


def _evaluate(size: Expr, values: Mapping[str, int], known: dict[int, int]) -> int:
    """A part that is used many times is worked out once."""
    if not size.operands:
        return values[size.op]
    if id(size) not in known:
        operands = [
            _evaluate(o, values, known) if isinstance(o, Expr) else o for o in size.operands
        ]
        known[id(size)] = int(_OPERATORS[size.op](*operands))
    return known[id(size)]


class Formula:
    """A size that is evaluated often. Its tree is walked once, into a list of operations."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def __call__(self, values: Mapping[str, int]) -> int:
        constants, symbols, operations, result = self._flattened
        slots = constants.copy()
        for slot, name in symbols:
            slots[slot] = values[name]
        for slot, function, first, second, third in operations:
            if third is None:
                slots[slot] = function(slots[first], slots[second])
            else:
                slots[slot] = slots[second] if slots[first] else slots[third]
        return int(slots[result])

    @cached_property
    def _flattened(self) -> tuple[list[int], list[tuple[int, str]], list[tuple[Any, ...]], int]:
        constants, symbols, operations = list[int](), [], []
        slots: dict[int, int] = {}

        def place(size: Size) -> int:
            if (slot := slots.get(id(size))) is None:
                slot = slots[id(size)] = len(constants)
                if not isinstance(size, Expr):
                    constants.append(size)
                    return slot
                constants.append(0)
                if size.operands:
                    operation = (slot, _OPERATORS[size.op], *map(place, size.operands), None)
                    operations.append(operation[:5])
                else:
                    symbols.append((slot, size.op))
            return slot

        return constants, symbols, operations, place(self.size)


def symbols_in(*sizes: Size) -> set[str]:
    expressions = [size for size in sizes if isinstance(size, Expr)]
    return set().union(*(symbols_in(*e.operands) if e.operands else {e.op} for e in expressions))


def to_cpp(size: Size, spell: Callable[[Expr], str | None] = lambda part: None) -> str:
    """C++ with the value that `evaluate` gives, where symbols are non-negative 64-bit integers.

    `spell` may have its own text for any part.
    """
    if not isinstance(size, Expr):
        return str(int(size))
    if (text := spell(size)) or not size.operands:
        return text or size.op
    operands = [to_cpp(operand, spell) for operand in size.operands]
    if size.op == "select":
        condition, chosen, otherwise = operands
        return f"({condition} ? 0LL + {chosen} : {otherwise})"
    left, right = operands
    if size.op in ("//", "%") and _may_be_negative(size):
        # C++ rounds quotients towards zero where Python rounds them down.
        remainder = f"(({left} % {right} + {right}) % {right})"
        return remainder if size.op == "%" else f"(({left} - {remainder}) / {right})"
    return f"({left} {size.op.replace('//', '/')} {right})"


def _may_be_negative(size: Size) -> bool:
    match size:
        case Expr("//", (Expr("+", (dividend, Expr("-", (divisor, int(1))))), same)) if (
            same is divisor
        ):
            return _may_be_negative(dividend)  # This is cdiv(), whose divisor is positive.
        case Expr():
            return size.op == "-" or any(map(_may_be_negative, size.operands))
    return size < 0


def to_data(size: Size) -> Any:
    """A form that JSON can hold: a number, or `[op, *operands]`."""
    return [size.op, *map(to_data, size.operands)] if isinstance(size, Expr) else size


def from_data(data: Any) -> Size:
    return Expr(data[0], tuple(map(from_data, data[1:]))) if isinstance(data, list) else int(data)
