"""A kernel with its arguments, its parameters and its launch."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from autotune.codegen.expressions import Expression
from autotune.codegen.space import MAX_COMBINATIONS
from autotune.core.errors import AutotuneError
from autotune.core.family import Restriction
from autotune.core.plan import Argument, Config, Scalar, require
from autotune.core.symbolic import cdiv
from autotune.core.tolerance import Tolerance
from autotune.tuner.request import plain_value
from autotune.tuner.user_kernel.options import ENTRY

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Formula: TypeAlias = Callable[[Config], Any]
DIMS = ("size_x", "size_y", "size_z")
BLOCK_NAMES = ("block_size_x", "block_size_y", "block_size_z")


def whole(size: Any) -> int:
    """A fraction is dropped, as Kernel Tuner drops it."""
    try:
        return int(size)
    except (TypeError, ValueError, OverflowError):
        raise AutotuneError(f"a launch's sizes are numbers, unlike {size!r:.40}") from None


class Axis(NamedTuple):
    """Of a launch. Its grid is `size` over the product of `divisors`, rounded up."""

    block: Formula
    size: Formula
    divisors: Sequence[Formula]

    def blocks(self, config: Config) -> int:
        divisor = math.prod([whole(each(config)) for each in self.divisors])
        require(divisor > 0, "a divisor of the grid is not positive")
        return cdiv(whole(self.size(config)), divisor)


@dataclass(frozen=True)
class KernelCall:
    entry: str
    source: Path | Callable[[Config], str]
    """A file, or what gives each config's text."""
    problem_size: Sequence[int]
    """Empty if it depends on the config."""
    arrays: Arrays
    """Each is C-contiguous."""
    args: Sequence[Argument]
    """An array is given by its name."""
    space: Mapping[str, Sequence[Scalar]]
    axes: Sequence[Axis]
    shared: Formula
    restrictions: Sequence[Restriction] = ()
    symbols: Mapping[str, str] = field(default_factory=dict)
    """The array that fills each variable."""
    flags: Sequence[str] = ()
    folder: Path = Path()
    """What `-I` is relative to."""
    block_names: Sequence[str] = BLOCK_NAMES
    """The macros that hold the block's size."""
    default: Config = field(default_factory=dict)
    """A parameter without one has its first value."""
    answers: Arrays = field(default_factory=dict)
    """Without these or `verify`, the default config's output stands in."""
    tolerance: Tolerance | None = None
    verify: Callable[[Arrays], bool] | None = None
    """It is given the arrays that the kernel changes, and judges them. `answers` then only names
    the outputs."""
    lengthened: Callable[[], Arrays] | None = None
    """Longer inputs, for a kernel that reads past the declared ones."""

    def __post_init__(self) -> None:
        if not ENTRY.fullmatch(self.entry):
            raise AutotuneError(f"bad kernel name {self.entry!r}: give one as mm or 'mm<TILE>'")
        if not self.arrays:
            raise AutotuneError(f"{self.entry} is given no array, so nothing can be verified")
        for name, array in self.arrays.items():
            if not array.size:
                raise AutotuneError(f"the array {name} is empty")
        for name in (*self.space, *self.block_names):
            if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
                raise AutotuneError(f"a parameter needs a C++ name, unlike {name!r}")

    @property
    def shape(self) -> Sequence[int]:
        """What results are stored under."""
        return self.problem_size or [max(array.size for array in self.arrays.values())]

    @property
    def has_reference(self) -> bool:
        return bool(self.answers or self.verify)

    @property
    def name(self) -> str:
        return self.entry.partition("<")[0].rpartition(":")[2].strip()


def unused_name(name: str, taken: Collection[str]) -> str:
    """For an array. In an exported function, it stands beside the sizes."""
    while name in (*taken, *DIMS, "batch"):
        name += "_array"
    return name


def listed_values(name: str, values: Any) -> list[Scalar]:
    """A parameter's, each once."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise AutotuneError(f"parameter {name!r} takes a list of values, not {values!r:.40}")
    listed = [plain_value(value) for value in itertools.islice(values, MAX_COMBINATIONS + 1)]
    if not listed:
        raise AutotuneError(f"parameter {name!r} was given no values")
    for value in listed:
        if not (isinstance(value, Scalar) and str(value).isprintable()):
            raise AutotuneError(f"{name} takes numbers or one-line strings, not {value!r:.40}")
    return list(dict.fromkeys(listed))


def restriction_of(condition: Expression, space: Collection[str]) -> Restriction:
    condition.check_names(space)
    return Restriction(str(condition), condition.names, lambda _, c: bool(condition.evaluate(c)))


def by_value(scalar: np.generic) -> Argument:
    """A type that a plan has no number for goes as its bytes."""
    is_plain = scalar.dtype.kind == "i" or scalar.dtype in (np.float32, np.float64)
    number: int | float | bytes = scalar.item() if is_plain else scalar.tobytes()
    return number
