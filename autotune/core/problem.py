"""What is being tuned."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

from autotune.core.dtypes import DTYPES, DType
from autotune.core.errors import AutotuneError
from autotune.core.step import Step
from autotune.core.strides import Strides
from autotune.core.symbolic import Expr, Size

# Kernels take dimensions as `int`; the margin lets them add a tile to one without overflow.
MAX_DIMENSION = 2_000_000_000


@dataclass(frozen=True)
class Problem:
    op: str
    shape: tuple[Size, ...]
    """Numbers, or symbols while a plan is being traced."""
    dtype: DType
    layout: str = "nn"
    batch: Size = 1
    epilogue: str = ""
    """The steps that follow the operation in the same kernel, as `bias+relu`."""
    strides: Mapping[str, Strides] = field(default_factory=dict, hash=False)
    """Of the tensors that may not be dense: symbols while a plan is being traced, and numbers in
    the soak. Tuning has none, so they are no part of what results are stored under."""
    user_steps: tuple[Step, ...] = field(default=(), repr=False)
    """Those of a user's file, which `epilogue` may name. Only a built-in operation's own functions
    and plans are given them."""

    @property
    def is_batched(self) -> bool:
        return isinstance(self.batch, Expr) or self.batch > 1

    @property
    def batch_axis(self) -> tuple[Size, ...]:
        """What a batch puts in front of its tensors' shapes."""
        return (self.batch,) if self.is_batched else ()

    @property
    def kind(self) -> "Kind":
        return Kind(self.op, self.dtype.name, self.layout, self.is_batched, self.epilogue)

    @cached_property
    def steps(self) -> list[str]:
        return self.epilogue.split("+") if self.epilogue else []

    def __str__(self) -> str:
        manner = describe_manner(self.layout, self.batch, self.epilogue)
        return f"{self.op} {format_shape(self.shape)} {self.dtype.name}{manner}"


class Kind(NamedTuple):
    """A problem without its sizes: what one compiled kernel can serve."""

    op: str
    dtype: str
    layout: str
    batched: bool
    epilogue: str

    def problem(self, shape: Sequence[Size], batch: Size) -> Problem:
        return Problem(self.op, tuple(shape), DTYPES[self.dtype], self.layout, batch, self.epilogue)

    def __str__(self) -> str:
        manner = describe_manner(self.layout, 1, self.epilogue)
        return f"{'batched ' * self.batched}{self.op} {self.dtype}{manner}"


def describe_manner(layout: str, batch: Size, epilogue: str) -> str:
    """What follows a problem's dtype in its name; nothing for the defaults."""
    words = (layout, f"batch {batch}", epilogue)
    return "".join(f" {word}" for word in words if word not in ("nn", "batch 1", ""))


def split_epilogue(steps: str | Sequence[str], known: Collection[str]) -> list[str]:
    """Reads `bias+relu`, `Bias, ReLU`, `bias_relu` or a list of steps alike.

    An underscore separates steps unless it is part of a `known` name: `bias_leaky_relu` is two.
    Numbers stay with the name before them, as in `weights_4_1_1`.
    """
    text = (steps if isinstance(steps, str) else "+".join(steps)).lower().replace("-", "_")
    longest_first = map(re.escape, sorted(known, key=len, reverse=True))
    step = "|".join(rf"{name}(?:_[0-9]+)*(?![^\s+,_])" for name in [*longest_first, r"[^\s+,_]+"])
    return [name for name in re.findall(step, text) if name != "none"]


def name_and_numbers(step: str) -> tuple[str, list[int]]:
    """Of a step such as `weights_4_1_1`."""
    name = re.sub(r"(_[0-9]{1,30})+$", "", step)
    return name, [int(number) for number in step[len(name) :].split("_")[1:]]


def check_batch(batch: int) -> int:
    if not isinstance(batch, Integral) or not 1 <= batch <= MAX_DIMENSION:
        raise AutotuneError(f"bad batch {batch!r}: give a whole number from 1 to {MAX_DIMENSION:,}")
    return int(batch)


def format_shape(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape))


def parse_shape(shape: str | Sequence[int]) -> tuple[int, ...]:
    """Reads `630x840` or `(630, 840)`."""
    text = shape if isinstance(shape, str) else format_shape(shape)
    parts = re.split(r"\s*[xX\N{MULTIPLICATION SIGN}]\s*", text.strip())
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,30}", part) for part in parts):
        raise AutotuneError(f"bad shape {text!r}: give positive integers joined by x, as 630x840")
    sizes = tuple(map(int, parts))
    if max(sizes) > MAX_DIMENSION:
        raise AutotuneError(f"bad shape {text!r}: no dimension may exceed {MAX_DIMENSION:,}")
    return sizes
