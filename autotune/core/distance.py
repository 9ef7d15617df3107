"""How near a tuned problem is to the one that is asked for.

Distances are products of ratios, so C++ finds the same doubles and breaks ties the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.core.dtypes import DTYPES
from autotune.core.operation import Signature
from autotune.core.problem import Kind
from autotune.core.symbolic import symbols_in

ALIGNED_ROW_BYTES = 16
OTHER_ALIGNMENT = 16
"""Kernels for aligned rows and for unaligned ones have little in common."""
OTHER_TRAIT = 2
MAX_WINNERS = 32
"""How many of the nearest legal winners have their estimated times compared."""
FALLBACK_SIZE, FALLBACK_START = 2048, 64
"""Fallbacks suit large problems. One counts as tuned for this size, from this distance on."""
NEAR_DISTANCE = 4.0
"""Only a winner nearer than this has an edge over candidates, or serves without an estimate."""
WINNER_EDGE = 0.05
"""The share of its estimate that a winner is let off at distance 1, since it was measured there."""


@dataclass(frozen=True)
class Axis:
    name: str
    shapes_output: bool
    """If so it sets the number of tiles, and counts twice."""
    aligned_every: int
    """For the length of a row, the elements in 16 bytes; otherwise 1."""


def axes_of(signature: Signature) -> list[Axis]:
    """One for each dimension, and the batch last."""

    def axis(name: str) -> Axis:
        outputs = [size for t in signature.tensors if t.is_written for size in t.shape]
        rows = [t.dtype.size for t in signature.tensors if name in symbols_in(*t.shape[-1:])]
        quantum = ALIGNED_ROW_BYTES // min(rows, default=ALIGNED_ROW_BYTES)
        return Axis(name, name in symbols_in(*outputs), quantum)

    return [*map(axis, signature.dims), Axis("batch", True, 1)]


def kind_distance(
    asked: Kind,
    tuned: Kind,
    *,
    only_moves_bits: bool,
    other_card: bool,
    quantizing_steps: Sequence[str],
) -> int | None:
    """What the distance starts from, or None if one kind says nothing about the other."""
    is_plain = [set(k.epilogue.split("+")).isdisjoint(quantizing_steps) for k in (asked, tuned)]
    if is_plain[0] != is_plain[1]:
        return None
    same_size = DTYPES[asked.dtype].size == DTYPES[tuned.dtype].size
    are_twins = {asked.dtype, tuned.dtype} == {"float16", "bfloat16"}
    if not (asked.dtype == tuned.dtype or are_twins or (only_moves_bits and same_size)):
        return None
    differences = [getattr(asked, t) != getattr(tuned, t) for t in ("dtype", "layout", "epilogue")]
    return int(OTHER_TRAIT ** (sum(differences) + other_card))


def distance(
    axes: Sequence[Axis], asked: Sequence[int], tuned: Sequence[int], start: float
) -> float:
    product = float(start)
    for axis, ours, theirs in zip(axes, asked, tuned, strict=True):
        ratio = max(ours, theirs) / min(ours, theirs)
        product *= ratio * ratio if axis.shapes_output else ratio
        if (ours % axis.aligned_every == 0) != (theirs % axis.aligned_every == 0):
            product *= OTHER_ALIGNMENT
    return product


def distance_penalty(distance: float) -> float:
    """What an estimate is multiplied by among winners: the 64th root, 1% for each doubling."""
    for _ in range(6):
        distance = math.sqrt(distance)
    return distance


def winner_discount(distance: float) -> float:
    """What it is multiplied by beside candidates. The edge shrinks evenly with the distance."""
    if distance >= NEAR_DISTANCE:
        return 1.0
    return 1 - WINNER_EDGE * (NEAR_DISTANCE - distance) / (NEAR_DISTANCE - 1)
