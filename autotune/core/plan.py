"""The one definition of a launch, which every runner and exporter reads."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeAlias

from autotune.core import symbolic
from autotune.core.errors import AutotuneError
from autotune.core.strides import Strides
from autotune.core.symbolic import Expr, Size

Scalar: TypeAlias = int | float | str
Config: TypeAlias = Mapping[str, Any]
"""Parameter names to scalars."""


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor of a row-major buffer, passed to the kernel by value."""

    buffer: str
    element_bytes: int
    shape: Sequence[Size]
    box: Sequence[Size]
    """The part that one copy moves. Like `shape`, outermost dimension first."""
    swizzle_bytes: int = 0
    rounds_to_tf32: bool = False
    """Whether loads round float32 elements, which the tensor cores would otherwise truncate."""
    strides: Sequence[Size] | None = None
    """In elements, for each dimension but the innermost. Without them the buffer is dense."""


@dataclass(frozen=True)
class Struct:
    """A struct by value, whose members differ in size. Its padding is zero."""

    members: Sequence[Size | str | float]
    offsets: Sequence[int]
    widths: Sequence[int]


Argument: TypeAlias = (
    str | int | float | bytes | Expr | TensorMap | Struct | Sequence["Size | str | float"]
)
"""The name of a buffer or of a coefficient such as `alpha`, a number, a tensor map, or a struct.
That may also be its raw bytes, or its members if they are all of one size: an `int2`."""


ENTRY_POINT = "void* autotune_entry() { return (void*)"
"""Followed by a user's kernel, it makes the compiler emit that."""


def qualified(entry: str) -> str:
    """After `using namespace std`, a plain `reduce` would be ambiguous."""
    return f"::{entry.strip().removeprefix('::')}"


def split_entries(entries: Sequence[str]) -> tuple[list[str], list[str]]:
    """The kernels and the variables among a plan's `entries`."""
    kernels = [entry for entry in entries if not entry.startswith("&")]
    return kernels, [entry[1:] for entry in entries if entry.startswith("&")]


def members(argument: Argument) -> Sequence[Any]:
    if isinstance(argument, Struct):
        return argument.members
    return argument if isinstance(argument, list | tuple) else [argument]


def placed_members(argument: Argument, size: int) -> list[tuple[Any, int, int]]:
    """Each with its offset and width, in a parameter of this size."""
    if isinstance(argument, Struct):
        return list(zip(argument.members, argument.offsets, argument.widths, strict=True))
    width = size // max(len(members(argument)), 1)
    return [(member, index * width, width) for index, member in enumerate(members(argument))]


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: Sequence[Size]
    block: Sequence[Size]
    args: Sequence[Argument]
    shared: Size = 0
    """Bytes of dynamic shared memory."""
    starts_early: bool = False
    """Hopper's programmatic dependent launch: the kernel may start before the one ahead of it has
    ended, so it must call `await_previous_kernel()` before it touches global memory."""

    def substituted(self, sizes: Mapping[str, int], coefficients: Mapping[str, float]) -> "Launch":
        parts = ("grid", "block", "args", "shared")
        return replace(self, **{p: _fill(getattr(self, p), sizes, coefficients) for p in parts})


def _fill(part: Any, sizes: Mapping[str, int], coefficients: Mapping[str, float]) -> Any:
    match part:
        case Expr() if sizes:
            return symbolic.evaluate(part, sizes)
        case str():
            return coefficients.get(part, part)
        case TensorMap():
            sized = ("shape", "box", "strides")
            return replace(part, **{name: _fill(getattr(part, name), sizes, {}) for name in sized})
        case Struct():
            return replace(part, members=_fill(part.members, sizes, coefficients))
        case list() | tuple():
            return tuple(_fill(member, sizes, coefficients) for member in part)
    return part


@dataclass(frozen=True)
class Memset:
    """Sets every byte of a tensor or workspace."""

    buffer: str
    byte: int = 0


@dataclass(frozen=True)
class CopyToSymbol:
    """Fills the start of a `__constant__` or `__device__` variable from a tensor or workspace."""

    symbol: str
    """With any namespaces."""
    buffer: str

    def __post_init__(self) -> None:
        if not (isinstance(self.symbol, str) and is_cpp_name(self.symbol)):
            raise AutotuneError(f"{self.symbol!r} is not the name of a variable")


def is_cpp_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", text, re.ASCII))


@dataclass(frozen=True)
class Guard:
    """A condition that can only be decided once dimensions and pointers are known."""

    condition: Expr
    reason: str


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Launch | Memset | CopyToSymbol]
    constants: Mapping[str, Scalar] = field(default_factory=dict)
    """What the template sees beside the config. They never depend on a dimension."""
    workspaces: Mapping[str, Size] = field(default_factory=dict)
    """Scratch buffers and their sizes in bytes. Each is aligned to 16, and full of garbage."""
    guards: Sequence[Guard] = ()
    """Filled in from the `require()` calls that could not be decided. They are evaluated in order,
    and before any size: an earlier one may be what keeps a later divisor from being zero."""

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.entry for step in self.steps if isinstance(step, Launch)))

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(s.symbol for s in self.steps if isinstance(s, CopyToSymbol)))

    @property
    def entries(self) -> tuple[str, ...]:
        """What its binary must hold: the kernels, and then each variable as `&name`."""
        return (*self.kernels, *(f"&{symbol}" for symbol in self.symbols))

    def alignment(self, buffer: str, most: int) -> int:
        """The least that the guards ask of this buffer's address, in a plan for one shape."""

        def suffices(alignment: int) -> bool:
            addresses = defaultdict(lambda: most, {address(buffer).op: alignment})
            return self.holds_for(addresses)

        return next(filter(suffices, (2**power for power in range(most.bit_length()))), most)

    @property
    def names(self) -> set[str]:
        """The buffers and coefficients that its launches are given."""
        return {
            member.buffer if isinstance(member, TensorMap) else member
            for member in self._members()
            if isinstance(member, str | TensorMap)
        }

    def reads(self, strides: Strides) -> bool:
        """Whether its launches are given these symbols, as they are or in a tensor map."""
        given = {
            size.op
            for member in self._members()
            for size in (member.strides or () if isinstance(member, TensorMap) else [member])
            if isinstance(size, Expr)
        }
        return symbolic.symbols_in(*strides) <= given

    def _members(self) -> list[Any]:
        launches = (step for step in self.steps if isinstance(step, Launch))
        return [member for step in launches for given in step.args for member in members(given)]

    def holds_for(self, values: Mapping[str, int]) -> bool:
        """Whether every guard passes with these dimensions and addresses."""
        return all(symbolic.evaluate(guard.condition, values) for guard in self.guards)

    def substituted(self, sizes: Mapping[str, int], coefficients: Mapping[str, float]) -> "Plan":
        """With these values for the dimensions and coefficients that its steps name."""
        steps = [
            s.substituted(sizes, coefficients) if isinstance(s, Launch) else s for s in self.steps
        ]
        workspaces = {name: _fill(size, sizes, {}) for name, size in self.workspaces.items()}
        return replace(self, steps=steps, workspaces=workspaces)

    def launches_like(self, other: "Plan") -> bool:
        """Constants act through the source, and guards only say where a plan may run."""
        ours, theirs = (Plan(plan.steps, workspaces=plan.workspaces) for plan in (self, other))
        return ours.to_json() == theirs.to_json()

    def count_threads(self) -> int:
        launches = [(*step.grid, *step.block) for step in self.steps if isinstance(step, Launch)]
        return sum(abs(math.prod(symbolic.evaluate(s, {}) for s in sizes)) for sizes in launches)

    def to_json(self) -> str:
        return json.dumps(self, default=_encode, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "Plan":
        plan: Plan = json.loads(text, object_hook=_decode)
        return plan


_PLAN_TYPES = {
    kind.__name__: kind for kind in (Plan, Launch, Memset, CopyToSymbol, TensorMap, Struct, Guard)
}
# No template variable or buffer can have this name, so it marks our own objects.
_TYPE_KEY = "@type"


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, int | None) and value == default


def _encode(value: object) -> Any:
    if isinstance(value, Expr):
        return {_TYPE_KEY: "Expr", "tree": symbolic.to_data(value)}
    if isinstance(value, bytes):
        return {_TYPE_KEY: "bytes", "hex": value.hex()}
    if hasattr(value, "item"):  # One of NumPy's numbers.
        return value.item()
    if is_dataclass(value):
        # Leaving defaults out keeps a variant's hash the same when a field is added.
        given = (
            f.name for f in fields(value) if not _is_default(getattr(value, f.name), f.default)
        )
        return {_TYPE_KEY: type(value).__name__, **{name: getattr(value, name) for name in given}}
    raise TypeError(f"a plan cannot hold {value!r}")


def _decode(parts: dict[str, Any]) -> Any:
    kind = parts.pop(_TYPE_KEY, None)
    if kind == "Expr":
        return symbolic.from_data(parts["tree"])
    if kind == "bytes":
        return bytes.fromhex(parts["hex"])
    return _PLAN_TYPES[kind](**parts) if kind else parts


class IllegalConfigError(Exception):
    """A config cannot serve a problem on a device; the message says why."""


@contextmanager
def illegal_as_error() -> Iterator[None]:
    """While a user's input is read, there is no other config to go on with."""
    try:
        yield
    except IllegalConfigError as reason:
        raise AutotuneError(str(reason)) from None


_guards: ContextVar[list[Guard]] = ContextVar("guards")


class collecting_guards:
    """A class, since listing a space enters it for every config, and a generator is slower."""

    def __enter__(self) -> list[Guard]:
        self._token = _guards.set(guards := list[Guard]())
        return guards

    def __exit__(self, *exception: object) -> None:
        _guards.reset(self._token)


def require(condition: bool | Expr, why: str) -> None:
    """Rules a config out, with a reason, unless `condition` holds."""
    if isinstance(condition, Expr):
        _guards.get().append(Guard(condition, why))
    elif not condition:
        raise IllegalConfigError(why)


def address(buffer: str) -> Expr:
    """A buffer's address, for alignment guards: `require(address("a") % 16 == 0, ...)`."""
    return Expr(f"{buffer}_address")


def workspace_bytes(plan: Plan) -> dict[str, int]:
    """For a plan whose sizes are all known."""
    return {name: symbolic.evaluate(size, {}) for name, size in plan.workspaces.items()}
