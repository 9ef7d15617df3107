"""An operation: what a kernel must compute, and what it is measured against."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from autotune.core.dtypes import DTYPES, DType, parse_dtype
from autotune.core.errors import AutotuneError, unknown
from autotune.core.family import Family
from autotune.core.input_cases import InputCase, cases_of_a_sum
from autotune.core.problem import (
    Problem,
    check_batch,
    format_shape,
    name_and_numbers,
    parse_shape,
    split_epilogue,
)
from autotune.core.step import Step
from autotune.core.strides import ALL_DENSE, Strides, dense_strides, open_strides
from autotune.core.symbolic import Expr, Size, evaluate
from autotune.core.tolerance import Tolerance
from autotune.core.trial import APART, CHAINED

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

Addresses: TypeAlias = Mapping[str, int]
"""Buffer names to device addresses."""
Enqueue: TypeAlias = Callable[[Addresses, int], None]
"""Enqueues a library's routine, given the buffers and a stream handle."""
Resample: TypeAlias = (
    "Callable[[Problem, Mapping[str, NDArray[Any]], Callable[[str], NDArray[Any]]],"
    " Mapping[str, NDArray[Any]]]"
)


@dataclass(frozen=True)
class Tensor:
    """A row-major buffer that the operation reads, writes, or updates in place."""

    name: str
    shape: Sequence[Size]
    dtype: DType
    role: Literal["in", "out", "inout"] = "in"
    strides: Strides | None = None
    """Of a matrix, or a batch of them. Without them it is dense."""
    may_be: str = ""
    """For the built-in operations: an output that a call may give as this input too."""

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(evaluate(size, {}) for size in self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.extents)

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.size

    @property
    def byte_strides(self) -> tuple[int, ...]:
        """For each axis."""
        extents, size = self.extents, self.dtype.size
        if self.strides:
            return tuple(evaluate(s, {}) * size for s in (*self.strides, 1)[-len(extents) :])
        return tuple(math.prod(extents[axis + 1 :]) * size for axis in range(len(extents)))

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last, with any padding between."""
        if not self.strides:
            return self.nbytes
        steps = zip(self.extents, self.byte_strides, strict=True)
        return self.dtype.size + sum((extent - 1) * stride for extent, stride in steps)

    @property
    def is_read(self) -> bool:
        return self.role != "out"

    @property
    def is_written(self) -> bool:
        return self.role != "in"


def strides_of(matrices: Tensor) -> Strides:
    return matrices.strides or dense_strides(matrices.shape)


@dataclass(frozen=True)
class Signature:
    """What a caller must know of a problem. Unlike its operation, this is plain data."""

    dims: Sequence[str]
    tensors: Sequence[Tensor]
    coefficients: Mapping[str, float]
    """Their names, with values of the right type."""

    def stride_values(
        self, sizes: Mapping[str, int], strides: Mapping[str, Strides] = ALL_DENSE
    ) -> dict[str, int]:
        """What the symbols of its open strides stand for."""
        return {
            symbol.op: evaluate(value, sizes)
            for t in self.tensors
            if t.strides
            for symbol, value in zip(
                t.strides, strides.get(t.name) or dense_strides(t.shape), strict=True
            )
            if isinstance(symbol, Expr)
        }

    def is_called_like(self, other: Signature) -> bool:
        """Whether one function can serve both."""
        ours, theirs = ([(t.name, t.dtype, t.role) for t in it.tensors] for it in (self, other))
        return ours == theirs and list(self.dims) == list(other.dims)

    def to_json(self) -> str:
        tensors = [
            {"name": t.name, "shape": t.extents, "dtype": t.dtype.name, "role": t.role}
            for t in self.tensors
        ]
        parts = {
            "dims": list(self.dims),
            "tensors": tensors,
            "coefficients": dict(self.coefficients),
        }
        return json.dumps(parts, default=int)

    @staticmethod
    def from_json(text: str) -> Signature:
        stored = json.loads(text)
        tensors = [Tensor(**t | {"dtype": DTYPES[t["dtype"]]}) for t in stored["tensors"]]
        return Signature(stored["dims"], tensors, dict(stored["coefficients"]))


class PeerUnavailableError(Exception):
    """A vendor library is missing, or does not take the problem."""


@dataclass(frozen=True)
class LibraryPeer:
    """A vendor routine to time the winners against."""

    name: str
    prepare: Callable[[Problem], Sequence[Enqueue]]
    """Returns the library's first choice of algorithm, then any others that it offers.

    It returns none for a problem that is another peer's business.
    """
    workspace_bytes: int = 0
    """The size of the buffer named `workspace` that it is given."""
    then: Family | None = None
    """A kernel that does what the library leaves undone. Its plan is illegal if that is nothing.

    Leading launches that are given no output run before the library.
    """


@dataclass(frozen=True)
class Operation:
    name: str
    dims: Sequence[str]
    dtypes: Sequence[str]
    tensors: Callable[[Problem], Sequence[Tensor]]
    reference: Callable[..., Mapping[str, NDArray[Any]]]
    """`reference(problem, **inputs)` in NumPy, giving each output by name.

    Floating-point inputs arrive as float64, unless the tolerance is bitwise.
    """
    tolerance: Callable[[Problem], Tolerance]
    flops: Callable[[Problem], Size] = lambda problem: 0
    layouts: Sequence[str] = ("nn",)
    inputs: Callable[[Problem, Generator], Mapping[str, NDArray[Any]]] = lambda problem, random: {}
    """Test data by name, for inputs that cannot take any value: indices, say."""
    reference_kernel: Family | None = None
    """The reference again, for the GPU, writing the types that `reference` would.

    It finds what an `inout` tensor held before in the buffer `old_NAME`.

    It is checked against NumPy on a subset of the indices of each dimension that the outputs have,
    so those must be independent of each other, as they are in any tensor contraction.
    """
    peers: Sequence[Family | LibraryPeer] = ()
    """The fastest of these is the baseline. A family enters with each of its starting configs."""
    takes_batches: bool = False
    """Whether `tensors` and `flops` heed `problem.batch`."""
    epilogue_steps: Sequence[Sequence[str | Step]] = ()
    """What may be fused, in the order that it is applied; each entry lists alternatives.

    A name is enough where the operation's own functions and templates read `problem.steps`.
    """
    coefficients: Callable[[Problem], Mapping[str, float]] = lambda problem: {}
    """The numbers that the problem's epilogue takes at run time, as they are tested."""
    own_edge_cases: Callable[[Problem], Sequence[InputCase]] | None = None
    """For the built-in operations. Those of any other follow from its tolerance."""
    strided: Sequence[str] = ()
    """For the built-in operations: the matrices that `tensors` gives `problem.strides`."""
    numbered_steps: Mapping[str, Callable[[Sequence[int]], Sequence[int]]] = field(
        default_factory=dict
    )
    """For the built-in operations: the steps whose names go on with numbers. Each one's function
    checks those, and gives the ones that results are stored under."""
    multiples: Callable[[Problem], Mapping[str, int]] = lambda problem: {}
    """For the built-in operations: the dimensions that tensors take fractions of, each with the
    number of equal units that it must divide into."""
    resample: Resample = lambda problem, indices, read: {}
    """For the built-in operations: a sample's own version of the inputs that follow a dimension by
    blocks or by offsets. It is given each dimension's sampled indices, and reads inputs by name."""
    chained_steps: Sequence[str] = ()
    """For the built-in operations: the steps whose gain shows only when calls run back to back."""
    with_steps: Callable[[Sequence[Step]], Operation] | None = None
    """For the built-in operations: the same with a user's steps, if it can take any."""
    check_outputs: Callable[[Mapping[str, NDArray[Any]]], str] | None = None
    """For a kernel that comes with its arguments: says what is wrong with the written tensors, if
    anything. It runs on the host, in place of the comparison with `reference`."""
    caveat: str = ""
    """For a kernel that comes with its arguments: what a pass does not prove."""
    quantizing_steps: Sequence[str] = ()
    """For the built-in operations: the steps with scales along K. They have main loops of their
    own, so a winner with one says nothing about a problem with none, nor the reverse."""

    def __post_init__(self) -> None:
        groups = [[it] if isinstance(it, str | Step) else it for it in self.epilogue_steps]
        object.__setattr__(self, "epilogue_steps", tuple(groups))  # A lone step is a group of one.
        taken = {*self.dims, "batch"}
        for group in groups:  # Alternatives never meet, so they may share a name.
            inputs = {
                n: s.name for s in group if isinstance(s, Step) for n in (*s.inputs, *s.declared)
            }
            if clashes := inputs.keys() & taken:
                name = min(clashes)
                raise AutotuneError(f"the step {inputs[name]} needs another name than {name!r}")
            taken |= inputs.keys()

    @property
    def step_groups(self) -> list[list[str]]:
        """`epilogue_steps`, by name."""
        return [
            [step.name if isinstance(step, Step) else step for step in alternatives]
            for alternatives in self.epilogue_steps
        ]

    @property
    def step_names(self) -> list[str]:
        return [name for alternatives in self.step_groups for name in alternatives]

    @property
    def activations(self) -> dict[str, Step]:
        steps = (s for group in self.epilogue_steps for s in group if isinstance(s, Step))
        return {step.name: step for step in steps if step.is_activation}

    def problem(
        self,
        shape: str | Sequence[int],
        dtype: str,
        layout: str = "nn",
        batch: int = 1,
        epilogue: str | Sequence[str] = "",
    ) -> Problem:
        """Checks what a user asked for."""
        sizes, element, layout = parse_shape(shape), parse_dtype(dtype), layout.strip().lower()
        if len(sizes) != len(self.dims):
            raise AutotuneError(
                f"bad shape {format_shape(sizes)!r}: {self.name} takes {' x '.join(self.dims)}"
            )
        if element.name not in self.dtypes:
            raise AutotuneError(f"{self.name} takes {', '.join(self.dtypes)}, not {element.name}")
        if layout not in self.layouts:
            raise unknown(f"{self.name} layout", layout, self.layouts)
        if check_batch(batch) > 1 and not self.takes_batches:
            raise AutotuneError(f"{self.name} takes no batch")
        steps = self.spell_epilogue(epilogue)
        problem = Problem(self.name, sizes, element, layout, int(batch), steps)
        self.tolerance(problem)  # It refuses what cannot be verified.
        for dim, units in self.multiples(problem).items():
            if (size := sizes[self.dims.index(dim)]) % units:
                raise AutotuneError(
                    f"for {problem.epilogue}, {dim} must be a multiple of {units}, not {size}"
                )
        return problem

    def spell_epilogue(self, text: str | Sequence[str]) -> str:
        """Checks the steps, and gives the text that results are stored under."""
        known, asked = self.step_names, dict[str, str]()
        for step in split_epilogue(text, known):
            name, numbers = name_and_numbers(step)
            if not known:
                raise AutotuneError(f"{self.name} takes no epilogue")
            if name in self.numbered_steps:
                spelled = "_".join(map(str, [name, *self.numbered_steps[name](numbers)]))
            elif step in known:
                name = spelled = step
            else:
                raise unknown("epilogue step", step, known)
            if asked.setdefault(name, spelled) != spelled:
                raise AutotuneError(f"an epilogue has only one of {asked[name]} and {spelled}")
        for alternatives in self.step_groups:
            if len(both := [step for step in alternatives if step in asked]) > 1:
                raise AutotuneError(f"an epilogue has only one of {' and '.join(both)}")
        return "+".join(asked[name] for name in known if name in asked)

    def unknown_steps(self, epilogue: str) -> list[str]:
        """Of a stored problem."""
        known, steps = self.step_names, filter(None, epilogue.split("+"))
        return [
            step
            for step in steps
            if step not in known and name_and_numbers(step)[0] not in self.numbered_steps
        ]

    def default_timing(self, epilogue: str) -> str:
        """How a problem is timed unless the user says, and so which of its winners serves."""
        return APART if set(epilogue.split("+")).isdisjoint(self.chained_steps) else CHAINED

    def sizes(self, problem: Problem) -> dict[str, int]:
        """Each dimension's size, by its name. A batch counts as one."""
        sizes = dict(zip(self.dims, problem.shape, strict=True))
        batch = {"batch": problem.batch} if self.takes_batches else {}
        return {name: evaluate(size, {}) for name, size in (sizes | batch).items()}

    def edge_cases(self, problem: Problem) -> Sequence[InputCase]:
        """The further data that a variant must get right before it may win."""
        if self.own_edge_cases:
            return self.own_edge_cases(problem)
        tensors = self.tensors(problem)
        outputs = [tensor.dtype for tensor in tensors if tensor.is_written]
        return cases_of_a_sum(self.tolerance(problem), {t.name: t.dtype for t in tensors}, outputs)

    def signature(self, problem: Problem) -> Signature:
        return Signature(self.dims, self.tensors(problem), self.coefficients(problem))

    def resized(self, problem: Problem, sizes: Mapping[str, Size]) -> Problem:
        batch = sizes["batch"] if problem.is_batched else 1
        return replace(problem, shape=tuple(sizes[dim] for dim in self.dims), batch=batch)

    def symbolic(self, problem: Problem) -> Problem:
        """The problem with its dimensions and strides left open."""
        strides = {name: open_strides(name, problem.is_batched) for name in self.strided}
        sizes = {dim: Expr(dim) for dim in (*self.dims, "batch")}
        return replace(self.resized(problem, sizes), strides=strides)

    def work(self, problem: Problem) -> tuple[int, int]:
        """The arithmetic operations, and the fewest bytes that must move."""
        moved = sum(t.nbytes * (t.is_read + t.is_written) for t in self.tensors(problem))
        return evaluate(self.flops(problem), {}), moved
