"""wgmma for float32x3 and int32, and for the layouts that narrower types lack."""

from dataclasses import dataclass, replace

from autotune import DTYPES, Config, Device, Family, Launch, Plan, Problem, Tensor, cdiv, require
from autotune.core.device import MAX_GRID
from autotune.core.operation import strides_of
from autotune.core.problem import MAX_DIMENSION

from ...launch_rules import config_factory, count_tiles, template_beside
from ..common.lower_bounds import wgmma_bound
from ..definition.input_steps import CONSTANT_WEIGHT, widths_of, without
from ..definition.operands import (
    is_k_major,
    like_c,
    matrices,
    require_aligned,
    require_plain_operands,
    weights,
)
from .norm import IN_FIRST_PASS
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import store_c
from .pipeline.mainloop import default_mainloop, planes
from .pipeline.pipeline import plan_pipeline
from .pipeline.scheduler import persistent
from .pipeline.tile import ROW_BYTES, plan_tile

CUT_THREADS, CUT_ROWS = 256, 64
# The low halves' product is left out. Over a shorter K, that costs more than float32's rounding.
LEAST_FLOAT32X3_K = 512


@dataclass(frozen=True)
class Cut:
    name: str
    planes: int
    plane_dtype: str
    source: str
    """The C++ type that the operands are read as."""


_CUTS = {
    "float32x3": Cut("halves", 2, "tf32", "float"),
    "int32": Cut("bytes", 4, "int8", "unsigned"),
    "tf32": Cut("whole", 1, "tf32", "float"),
    "float8_e4m3": Cut("whole", 1, "float8_e4m3", "unsigned char"),
    "int8": Cut("whole", 1, "int8", "unsigned char"),
}


@IN_FIRST_PASS.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, _, k = problem.shape
    require_plain_operands(problem)
    require(problem.dtype.name in _CUTS, f"{problem.dtype.name} needs no planes")
    cut = _CUTS[problem.dtype.name]
    readable = ("nn", "nt", "tt") if problem.dtype.size == 4 else ("nt",)
    require(cut.planes > 1 or problem.layout not in readable, "wgmma can read these as they are")
    require(problem.batch * cut.planes <= MAX_DIMENSION, "the batch has too many planes")
    if cut.name == "halves":
        require(k >= LEAST_FLOAT32X3_K, "so short a sum is more accurate in float32")
    tile = plan_tile(_of_planes(problem), config, device)
    mainloop = planes(tile, cut.name, cut.planes) if cut.planes > 1 else default_mainloop(tile)
    cluster, epilogue = plan_cluster(config), store_c(tile, is_aligned=bool(config["aligned"]))
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, config["stages"])
    scheduler = persistent(tile, cluster, pipeline.at_once, config["group"])
    if config["aligned"]:
        require_aligned(*like_c(problem))

    block_k, plane_dtype = tile.block_k, tile.problem.dtype
    a, b, widths = matrices(problem)[0], weights(problem), widths_of(problem)
    operands, blocks, workspaces = [], [], {}
    for source, rows in zip((a, *b), (m, *widths), strict=True):
        shape = (problem.batch * cut.planes, rows, cdiv(k, block_k) * block_k)
        operands.append(Tensor(name := f"{source.name}_planes", shape, plane_dtype))
        workspaces[name] = shape[0] * rows * cdiv(k, block_k) * ROW_BYTES
        blocks.append(count_tiles(rows, k, CUT_ROWS, block_k, problem.batch))
    require(sum(blocks) <= MAX_GRID[0], "the grid would have too many blocks")
    cuts = []
    for index, (weight, width) in enumerate(zip(b, widths, strict=True), start=1):
        of_a = blocks[0] if index == 1 else 0  # A is cut together with the first weight.
        sources = ("a", weight.name, strides_of(a), strides_of(weight))
        arguments = (*sources, operands[0].name, operands[index].name, m, width, k, of_a)
        grid = (of_a + blocks[index],)
        cuts.append(Launch("cut_operands", grid, (CUT_THREADS,), arguments, starts_early=True))

    product = pipeline.launch("matmul_wgmma", operands[0], operands[1:], scheduler)
    constants = pipeline.constants(scheduler) | {
        "cut": cut.name,
        "planes": cut.planes,
        "source": cut.source,
        "plane_word": "float" if plane_dtype.size == 4 else "unsigned char",
        "source_a_k_major": is_k_major(problem)[0],
        "source_b_k_major": is_k_major(problem)[1],
        "cut_threads": CUT_THREADS,
        "cut_rows": CUT_ROWS,
    }
    return Plan([*cuts, product], constants, workspaces)


def _of_planes(problem: Problem) -> Problem:
    """The first pass writes them, so they are not constant."""
    dtype = DTYPES[_CUTS[problem.dtype.name].plane_dtype]
    return replace(without(problem, CONSTANT_WEIGHT), dtype=dtype, layout="nt")


def bound(problem: Problem, config: Config, device: Device) -> float:
    count = _CUTS[problem.dtype.name].planes
    m, n, k = problem.shape
    products = replace(_of_planes(problem), shape=(m, n, k * count * (count + 1) // 2))
    return wgmma_bound(products, config, device) + 2


TILING = {
    "block_m": [16, 64, 128, 256],
    "block_n": [32, 64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [4, 6, 8],
    "cluster": [1, 2],
    "group": [8, 16],
}
_tiling = config_factory(TILING, cluster=1, group=8)
_STARTS = [
    _tiling(block_m=128, block_n=256, consumers=2, stages=4, cluster=2),
    _tiling(block_m=256, block_n=128, consumers=2, stages=4, cluster=2),
    _tiling(block_m=128, block_n=192, consumers=2, stages=4, cluster=2),
    _tiling(block_m=128, block_n=64, consumers=2, stages=8),
    _tiling(block_m=64, block_n=64, consumers=1, stages=8),
]
_FALLBACK = _tiling(block_m=128, block_n=128, consumers=2, stages=6)

WGMMA_PLANES = Family(
    name="wgmma_planes",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, "aligned": [0, 1]},
    starts=[{**tiling, "aligned": aligned} for aligned in (1, 0) for tiling in _STARTS],
    level=4,
    least_us=bound,
    fallbacks=[{**_FALLBACK, "aligned": aligned} for aligned in (1, 0)],
)
