"""What is being tuned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import AutotuneError
from autotune.model.dtypes import DType
from autotune.model.symbolic import Size

# Kernels take dimensions as `int`; the margin lets them add a tile to one without overflow.
MAX_DIMENSION = 2_000_000_000


@dataclass(frozen=True)
class Problem:
    op: str
    shape: tuple[Size, ...]
    """Numbers, or symbols while a plan is being traced."""
    dtype: DType
    layout: str = "nn"
    batch: int = 1
    epilogue: str = ""

    def __str__(self) -> str:
        layout = "" if self.layout == "nn" else f" {self.layout}"
        return f"{self.op} {format_shape(self.shape)} {self.dtype.name}{layout}"


def format_shape(shape: Sequence[Size]) -> str:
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
