"""The tile schedulers: how much work each hands out, and the kernel's arguments for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune import Device, cdiv, minimum, require, select
from autotune.core.device import MAX_GRID
from autotune.core.symbolic import Expr, Size

from ....launch_rules import count_tiles
from ...common.split_k import ADD_THREADS, KSlices, cut_k
from .cluster import Cluster
from .tile import SLICE_ROWS, Tile

SHARING_BLOCKS = 16
"""About this many consecutive blocks, a GPC's worth, read a row from L2 only once between them."""

_LEAST_SHARE = 4  # In k-tiles. Less would not repay adding the slices up.
_TALL_GROUP = 16
# Beyond this, only a persistent kernel can hide what each block takes to start and to end.
_MOST_WAVES = 3
_TOO_LARGE = "much of the tile or the cluster would lie outside C"


class Order(NamedTuple):
    """Consecutive blocks take `run` tiles down the left operand, or else across the right one."""

    is_down: bool | Expr
    run: Size


@dataclass(frozen=True)
class Scheduler:
    name: str
    """Its template is `scheduler_NAME.j2`."""
    grid: tuple[Size, ...]
    """In clusters."""
    arguments: tuple[Size, ...]
    """The members of its `Arguments`. The first is the height of a group of tiles."""
    waves: Size
    """How many pieces of work the busiest SM gets, one after another."""
    k_tiles: Size
    """Of all those pieces together."""
    order: Order
    slices: Size = 0
    """How many slices of a tile are added up by way of global memory."""
    team: int = 1
    """How many threads share that for each element."""
    workspaces: Mapping[str, Size] = field(default_factory=dict)
    tiles_may_overlap: bool = True
    """Whether all tiles add up K in one order, so that two give an element the same bits."""


def persistent(tile: Tile, cluster: Cluster, at_once: Size, group: int) -> Scheduler:
    patches = cluster.patches(tile)
    grid, waves = (minimum(patches, at_once),), cdiv(patches, at_once)
    height = _group_height(tile, cluster, patches <= at_once, group)
    order = _in_groups(tile, height)
    return Scheduler("persistent", grid, (height,), waves, waves * tile.k_tiles(), order)


def grouped(tile: Tile, cluster: Cluster, at_once: Size) -> Scheduler:
    """The routing is not known, so the grid is for the most tiles that any could make."""
    m, columns = tile.left_and_right(*tile.sides())
    height, width = tile.left_and_right(tile.left_span, tile.right_span)
    row_tiles = cdiv(m, height) + minimum(m, tile.problem.batch) - 1
    patches = count_tiles(row_tiles, columns, 1, width * cluster.blocks)
    waves, order = cdiv(patches, at_once), Order(not tile.swapped, 1)
    grid = (minimum(patches, at_once),)
    return Scheduler("grouped", grid, (_TALL_GROUP,), waves, waves * tile.k_tiles(), order)


def one_tile(tile: Tile, cluster: Cluster, at_once: Size, is_compact: bool) -> Scheduler:
    rows, cols = tile.sides()
    waves = cdiv(cluster.patches(tile), at_once)
    most_waves = _MOST_WAVES if cluster.blocks == 1 else 1
    require(waves <= most_waves, "C has too many tiles to give each its own block")
    require(tile.k_tiles() >= cluster.k, "K is too short to slice")
    # What follows would run, but only lengthens the search.
    height, width = tile.left_span, tile.right_span
    require(rows > cluster.down * height - height, _TOO_LARGE)
    require(cols > cluster.across * width - width, _TOO_LARGE)
    require(rows > height - SLICE_ROWS, _TOO_LARGE)
    require(cols > (width - SLICE_ROWS) // 2, _TOO_LARGE)
    down, across = cdiv(rows, cluster.down * height), cdiv(cols, cluster.across * width)
    down_first = rows <= cols  # As in `_group_height`.
    grid = select(down_first, down, across), select(down_first, across, down), tile.problem.batch
    k_tiles = waves * cdiv(tile.k_tiles(), cluster.k)
    group, run = select(down_first, _TALL_GROUP, 1), grid[0]
    if is_compact:
        require(cluster.blocks == 1, "clusters do not share their reads with their neighbours")
        left, right = tile.left_rows, tile.right_rows
        most = select(down_first, _widest_band(left, right), _widest_band(right, left))
        run = cdiv(run, cdiv(run, most))
    arguments = (group, run) if is_compact else (group,)
    return Scheduler("one_tile", grid, arguments, waves, k_tiles, Order(down_first, run))


def _widest_band(along: int, other: int) -> int:
    """In tiles with these rows. One more than makes a square, since bands are then evened out."""
    return round(math.sqrt(SHARING_BLOCKS * other / along)) + 1


def stream_k(tile: Tile, cluster: Cluster, at_once: Size) -> Scheduler:
    """The last wave is streamed together with a whole one, so that few blocks meet in a tile."""
    patches = cluster.patches(tile)
    require(patches % at_once != 0, "C's tiles fill whole waves")
    streamed = minimum(patches, patches % at_once + at_once)
    k_tiles = streamed * tile.k_tiles()
    require(k_tiles < MAX_GRID[0] // 2, "K is too long to stream")
    share = select(k_tiles < _LEAST_SHARE * at_once, _LEAST_SHARE, cdiv(k_tiles, at_once))
    clusters = select(streamed < patches, at_once, cdiv(k_tiles, share))
    warps = clusters * (cluster.blocks * tile.left_rows // 16)
    return Scheduler(
        "stream_k",
        (clusters,),
        (_group_height(tile, cluster, patches <= at_once, group=0), streamed, share),
        waves=cdiv(patches, at_once),
        k_tiles=share + (patches - streamed) // at_once * tile.k_tiles(),
        order=Order(True, 1),
        slices=cdiv(tile.k_tiles(), share) + 1,
        workspaces={"partials": warps * (16 * tile.right_rows * 4), "flags": warps * 8},
        tiles_may_overlap=False,
    )


def split_k(
    tile: Tile, cluster: Cluster, at_once: Size, team: int, device: Device
) -> tuple[Scheduler, KSlices]:
    """As many slices as occupy the GPU. `team` threads add up each run of C."""
    patches = cluster.patches(tile)
    require(ADD_THREADS % team == 0, "team must divide 256")
    slices = cut_k(tile.problem, device, patches, at_once, tile.block_k, run=4, team=team)
    arguments = (_group_height(tile, cluster, True, group=0), slices.count, slices.slice_k)
    grid, k_tiles = (patches * slices.count,), slices.slice_k // tile.block_k
    order = _in_groups(tile, arguments[0])
    return Scheduler("split_k", grid, arguments, 1, k_tiles, order, slices.count, team), slices


def _in_groups(tile: Tile, height: Size) -> Order:
    rows, cols = tile.sides()
    down = minimum(height, cdiv(rows, tile.left_span))
    return Order(down > 1, select(down > 1, down, cdiv(cols, tile.right_span)))


def _group_height(tile: Tile, cluster: Cluster, is_one_wave: bool | Expr, group: int) -> Size:
    """Neighbouring blocks share their reads, and it is up to a third slower unless what they share
    is the longer operand. A `group` of 0 sees to that."""
    rows, cols = tile.sides()
    if group == 0:
        tall = _TALL_GROUP // cluster.down
        return select(rows <= cols, tall, select(cols <= tall * tile.right_span, 1, tall))
    if group == 1 and not tile.swapped:
        return select(is_one_wave, select(rows <= cols, 8, group), group)
    return group
