"""What the readers make of a line, before it is checked against its operation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from autotune.core.errors import AutotuneError

Cells: TypeAlias = Mapping[str, str]
"""The cells that say something, by column."""


@dataclass(frozen=True)
class Row:
    cells: Cells
    remark: str = ""
    """How the problem differs from what the line says."""
    count: int | None = None
    """None where rows are not calls, so that a repeated one says nothing new."""


class UnsupportedError(AutotuneError):
    """The row is sound, but asks for something that we lack."""
