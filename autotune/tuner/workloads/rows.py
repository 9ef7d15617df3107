"""What the readers make of a line, before it is checked against its operation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from autotune.core.errors import AutotuneError

Cells: TypeAlias = Mapping[str, str]
"""The cells that say something, by column."""


@dataclass(frozen=True)
class Row:
    cells: Cells
    remarks: Sequence[str] = ()
    """How the problem differs from what the line says, or from what it may mean."""
    count: int | None = None
    """None where rows are not calls, so that a repeated one says nothing new."""
    advice: str = ""
    """For the message, if the row turns out to be bad."""


class UnsupportedError(AutotuneError):
    """The row is sound, but asks for something that we lack."""
