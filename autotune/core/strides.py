"""Where the rows of a matrix lie, and the items of a batch of them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from autotune.core.symbolic import Expr, Size


class Strides(NamedTuple):
    """In elements. The elements of a row are always neighbours."""

    batch: Size
    """From one item to the next. It is 0 for a lone matrix, and for an input that all share."""
    pitch: Size
    """From one row to the next: BLAS's leading dimension."""


def dense_strides(shape: Sequence[Size]) -> Strides:
    """Of a matrix, or of a batch of them."""
    return Strides(shape[-2] * shape[-1] if len(shape) > 2 else 0, shape[-1])


def open_strides(tensor: str, is_batched: bool) -> Strides:
    """As symbols, which only a call gives values."""
    return Strides(Expr(f"stride_{tensor}") if is_batched else 0, Expr(f"ld{tensor}"))


ALL_DENSE: Mapping[str, Strides] = MappingProxyType({})
"""Strides by tensor, where one that has none is dense."""
