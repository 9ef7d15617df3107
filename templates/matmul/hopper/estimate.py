"""A rough time for the wgmma pipeline, which ranks winners on a shape that none was tuned for.

Tiles that just fill the GPU at one shape can need a second wave at a slightly larger one, so the
nearest winner is often not the best. The constants, in picoseconds, were fitted on an H100.
"""

from autotune import cdiv, minimum, select
from autotune.core.symbolic import Size

from ..definition.operands import matrices, result_type, sum_bytes
from .pipeline.pipeline import ROW_BYTES, Pipeline

# For one stage: each element of a tile; each line of a box; a round trip to memory.
_PRODUCT, _LINE, _LATENCY = 11, 245, 860_000
_SHARED_LINE = 5  # What each other block's line costs this one, as they all use L2.
# How many eighths a line counts for, by the bytes that its rows are aligned to.
_EIGHTHS = {16: 23, 32: 13, 64: 11, ROW_BYTES: 8}
# A byte of C that leaves in a slab, and one that goes straight from registers.
_SLAB_BYTE, _DIRECT_BYTE = 14, 55
_LAUNCH, _CLUSTER, _ADDING = 1_700_000, 500_000, 900_000
_MEMORY_BYTES, _CACHED_BYTES = 34, 40  # In ten picoseconds.


def estimate(pipeline: Pipeline, *, slices: Size | None = None, is_repacked: bool = False) -> Size:
    problem, config = pipeline.problem, pipeline.config
    (m, n, k), (left, right) = problem.shape, pipeline.lines
    cluster, resident = int(config["cluster"]), int(pipeline.constants["resident"])
    count = 1 if slices is None else slices

    jobs, loaded = pipeline.tiles * count, _loaded_lines(pipeline, is_repacked)
    turns = cdiv(jobs, pipeline.resident_clusters // resident)
    loading = loaded * _overlapped(_LINE, jobs * cluster // turns * _SHARED_LINE)
    waiting = _LATENCY // int(config["stages"]) // minimum(turns, resident)
    stage = _overlapped(_overlapped(left * right * _PRODUCT, loading), waiting)
    stages = cdiv(cdiv(k * problem.dtype.size, ROW_BYTES), count)
    busiest = turns * (stages * stage + _storing(pipeline, is_sliced=slices is not None))

    results = m * n * result_type(problem).size
    moved = problem.batch * ((m + n) * k * problem.dtype.size + results + _read_again(pipeline))
    traffic = jobs * cluster * stages * loaded  # A picosecond a line, which nothing hides.
    time = _overlapped(busiest, moved * 10 // _MEMORY_BYTES) + traffic
    time += _LAUNCH + _CLUSTER * (cluster - 1)
    if slices is None:
        return time
    partials = 2 * slices * problem.batch * m * n * sum_bytes(problem)
    return time + _ADDING + partials * 10 // _CACHED_BYTES


def _loaded_lines(pipeline: Pipeline, is_repacked: bool) -> Size:
    """What one block asks for in a stage, as so many aligned lines."""
    (m, n, _), (a, b, _) = pipeline.problem.shape, matrices(pipeline.problem)
    sides = [(m, a), (n, b)][:: -1 if pipeline.swapped else 1]
    sharers = (1, int(pipeline.config["cluster"]))
    loaded: Size = 0
    for (length, operand), lines, sharing in zip(sides, pipeline.lines, sharers, strict=True):
        pitch = ROW_BYTES if is_repacked else operand.shape[-1] * operand.dtype.size
        eighths: Size = _EIGHTHS[16]
        for alignment in (32, 64, ROW_BYTES):
            eighths = select(pitch % alignment == 0, _EIGHTHS[alignment], eighths)
        loaded += minimum(length, lines) * eighths // (8 * sharing)
    return loaded


def _storing(pipeline: Pipeline, *, is_sliced: bool) -> int:
    left, right = pipeline.lines
    row = right * result_type(pipeline.problem).size
    direct = row % ROW_BYTES if pipeline.fills_slabs and not is_sliced else row
    return left * ((row - direct) * _SLAB_BYTE + direct * _DIRECT_BYTE)


def _read_again(pipeline: Pipeline) -> Size:
    """Blocks that need the same part of B but are not neighbours miss each other's reads."""
    if pipeline.swapped or pipeline.config["cluster"] > 1 or pipeline.config.get("group") != 1:
        return 0
    m, n, k = pipeline.problem.shape
    again = select(pipeline.group == 1, n * k * pipeline.problem.dtype.size // 3, 0)
    return select(m > pipeline.lines[0], again, 0)


def _overlapped(first: Size, second: Size) -> Size:
    """The longer, and a third of the shorter."""
    return select(first < second, second + first // 3, first + second // 3)
