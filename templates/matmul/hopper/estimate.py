"""A rough time for the wgmma pipeline, which ranks winners on a shape that none was tuned for.

Tiles that just fill the GPU at one shape can need a second wave at a slightly larger one, so the
nearest winner is often not the best. The constants, in picoseconds, were fitted on an H100.
"""

from autotune import cdiv, minimum, select
from autotune.core.symbolic import Size

from ..definition.operands import accumulator_bytes, matrices, result_type
from .pipeline.pipeline import Pipeline
from .pipeline.scheduler import Persistent, Scheduler, SplitK
from .pipeline.tile import ROW_BYTES, Tile

# For one stage: each element of a tile; each row of a box; a round trip to memory.
_PRODUCT, _ROW, _LATENCY = 11, 245, 860_000
_SHARED_ROW = 5  # What each other block's row costs this one, as they all use L2.
# How many eighths a row counts for, by the bytes that it is aligned to.
_EIGHTHS = {16: 23, 32: 13, 64: 11, ROW_BYTES: 8}
# A byte of C that leaves in a slab, and one that goes straight from registers.
_SLAB_BYTE, _DIRECT_BYTE = 14, 55
_LAUNCH, _CLUSTER, _ADDING = 1_700_000, 500_000, 900_000
_MEMORY_BYTES, _CACHED_BYTES = 34, 40  # In ten picoseconds.


def estimate(pipeline: Pipeline, scheduler: Scheduler, *, is_repacked: bool = False) -> Size:
    tile, problem = pipeline.tile, pipeline.tile.problem
    m, n, k = problem.shape
    slices = scheduler.slices.count if isinstance(scheduler, SplitK) else 1

    work, loaded = scheduler.work, _loaded_rows(tile, is_repacked)
    waves = cdiv(work, pipeline.clusters // pipeline.resident)
    loading = loaded * _overlapped(_ROW, work * tile.cluster // waves * _SHARED_ROW)
    waiting = _LATENCY // pipeline.stages // minimum(waves, pipeline.resident)
    stage = _overlapped(_overlapped(tile.left_rows * tile.right_rows * _PRODUCT, loading), waiting)
    k_tiles = cdiv(cdiv(k * problem.dtype.size, ROW_BYTES), slices)
    busiest = waves * (k_tiles * stage + _store_time(pipeline))

    results, again = m * n * result_type(problem).size, _read_again(tile, scheduler)
    moved = problem.batch * ((m + n) * k * problem.dtype.size + results + again)
    traffic = work * tile.cluster * k_tiles * loaded  # A picosecond a row, which nothing hides.
    time = _overlapped(busiest, moved * 10 // _MEMORY_BYTES) + traffic
    time += _LAUNCH + _CLUSTER * (tile.cluster - 1)
    if not isinstance(scheduler, SplitK):
        return time
    partials = 2 * slices * problem.batch * m * n * accumulator_bytes(problem)
    return time + _ADDING + partials * 10 // _CACHED_BYTES


def _loaded_rows(tile: Tile, is_repacked: bool) -> Size:
    """What one block asks for in a stage, as so many aligned rows."""
    (m, n, _), (a, b, _) = tile.problem.shape, matrices(tile.problem)
    left, right = tile.left_and_right((m, a), (n, b))
    loaded: Size = 0
    for (length, operand), rows, blocks in (
        (left, tile.left_rows, 1),
        (right, tile.right_rows, tile.cluster),
    ):
        pitch = ROW_BYTES if is_repacked else operand.shape[-1] * operand.dtype.size
        eighths: Size = _EIGHTHS[16]
        for alignment in (32, 64, ROW_BYTES):
            eighths = select(pitch % alignment == 0, _EIGHTHS[alignment], eighths)
        loaded += minimum(length, rows) * eighths // (8 * blocks)
    return loaded


def _store_time(pipeline: Pipeline) -> int:
    tile = pipeline.tile
    in_slabs = pipeline.epilogue.slabs(tile) * ROW_BYTES
    direct = tile.right_rows * result_type(tile.problem).size - in_slabs
    return tile.left_rows * (in_slabs * _SLAB_BYTE + direct * _DIRECT_BYTE)


def _read_again(tile: Tile, scheduler: Scheduler) -> Size:
    """Blocks that need the same part of B but are not neighbours miss each other's reads."""
    if tile.swapped or tile.cluster > 1 or not isinstance(scheduler, Persistent):
        return 0
    if isinstance(scheduler.group, int) and scheduler.group > 1:
        return 0
    m, n, k = tile.problem.shape
    again = select(scheduler.group == 1, n * k * tile.problem.dtype.size // 3, 0)
    return select(m > tile.left_rows, again, 0)


def _overlapped(first: Size, second: Size) -> Size:
    """The longer, and a third of the shorter."""
    return select(first < second, second + first // 3, first + second // 3)
