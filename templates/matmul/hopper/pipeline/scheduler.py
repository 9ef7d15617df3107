"""The tile schedulers: how much work each hands out, and the kernel's arguments for it."""

from dataclasses import dataclass

from autotune import Device, require, select
from autotune.core.plan import Argument
from autotune.core.symbolic import Size

from ...common.split_k import ADD_THREADS, KSlices, cut_k
from .tile import Tile


@dataclass(frozen=True)
class Scheduler:
    work: Size
    """How many pieces of work it hands out. Each goes to one cluster."""
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Persistent(Scheduler):
    group: Size
    """How many rows of tiles are handed out together."""


@dataclass(frozen=True)
class SplitK(Scheduler):
    slices: KSlices


def persistent(tile: Tile, clusters: int, group: int) -> Persistent:
    """`clusters` is how many the GPU holds at once."""
    tiles, (m, n, _) = tile.count(), tile.problem.shape
    height: Size = group
    if group <= 1 and not tile.swapped:
        # In a single wave L2 does not mind the order, but it is up to a third slower unless
        # neighbouring blocks share the longer operand.
        height = select(tiles <= clusters, select(m <= n, 8, group), group)
    return Persistent(tiles, (height,), height)


def split_k(tile: Tile, clusters: int, team: int, device: Device) -> SplitK:
    """As many slices as occupy the `clusters`. `team` threads add up each run of C."""
    tiles = tile.count()
    require(ADD_THREADS % team == 0, "team must divide 256")
    slices = cut_k(tile.problem, device, tiles, clusters, tile.block_k, run=4, team=team)
    return SplitK(tiles * slices.count, (slices.count, slices.slice_k), slices)
