"""A rough time for the wgmma pipeline, which ranks winners on a shape that none was tuned for.

Tiles that just fill the GPU at one shape can need a second wave at a slightly larger one, so the
nearest winner is often not the best. The constants, in picoseconds, were fitted on an H100.
"""

from autotune.model.symbolic import Size, cdiv, minimum, select

from .operands import matrices, result_type, sum_bytes
from .wgmma_pipeline import ROW_BYTES, Pipeline

# For one stage: each element of a tile; each line of a box; a round trip to memory.
_PRODUCT, _LINE, _LATENCY = 11, 300, 900_000
_SHARED_LINE = 6  # What each other block's line costs this one, as they all use L2.
# How many halves a line counts for, if its rows are aligned to 128, 32 or only 16 bytes.
_ALIGNED, _ON_SECTORS, _STRADDLING = 2, 3, 5
_STORED_BYTE, _LAUNCH, _CLUSTER, _ADDING = 8, 1_800_000, 500_000, 1_100_000
_MEMORY_BYTES, _CACHED_BYTES = 3, 4  # In a picosecond.


def estimate(pipeline: Pipeline, *, slices: Size = 1, is_repacked: bool = False) -> Size:
    problem, config = pipeline.problem, pipeline.config
    (m, n, k), (left, right) = problem.shape, pipeline.lines
    cluster, ring = int(config["cluster"]), int(config["stages"])
    a, b, _ = matrices(problem)
    sides = [(m, a), (n, b)][:: -1 if pipeline.swapped else 1]

    loaded: Size = 0
    for (length, operand), lines, sharing in zip(sides, (left, right), (1, cluster), strict=True):
        pitch = operand.shape[-1] * operand.dtype.size
        unaligned = select(pitch % 32 == 0, _ON_SECTORS, _STRADDLING)
        halves = _ALIGNED if is_repacked else select(pitch % ROW_BYTES == 0, _ALIGNED, unaligned)
        loaded += minimum(length, lines) * halves // (2 * sharing)

    resident, jobs = int(pipeline.constants["resident"]), pipeline.tiles * slices
    turns = cdiv(jobs, pipeline.resident_clusters // resident)
    loading = loaded * _overlapped(_LINE, jobs * cluster // turns * _SHARED_LINE)
    waiting = _LATENCY // ring // minimum(turns, resident)
    stage = _overlapped(_overlapped(left * right * _PRODUCT, loading), waiting)
    stages = cdiv(cdiv(k * problem.dtype.size, ROW_BYTES), slices)
    result_bytes = result_type(problem).size
    busiest = turns * (stages * stage + left * right * result_bytes * _STORED_BYTE)

    moved = problem.batch * ((m + n) * k * problem.dtype.size + m * n * result_bytes)
    partials = 2 * slices * problem.batch * m * n * sum_bytes(problem)
    adding = select(slices > 1, _ADDING + partials // _CACHED_BYTES, 0)
    return (
        _overlapped(busiest, moved // _MEMORY_BYTES) + _LAUNCH + _CLUSTER * (cluster - 1) + adding
    )


def _overlapped(first: Size, second: Size) -> Size:
    """The longer, and a third of the shorter."""
    return select(first < second, second + first // 3, first + second // 3)
