"""wgmma for float32x3 and int32, and for the layouts that narrower types lack."""

from dataclasses import dataclass, replace

from autotune import DTYPES, Config, Device, Family, Launch, Plan, Problem, Tensor, cdiv, require
from autotune.core.device import MAX_GRID
from autotune.core.problem import MAX_DIMENSION

from ...launch_rules import config_factory, count_tiles, template_beside
from ..definition.operands import is_k_major, like_c, require_aligned
from .pipeline.epilogue import plan_product
from .pipeline.pipeline import ROW_BYTES, pipeline_bound, plan_pipeline

CUT_THREADS, CUT_LINES = 256, 64
# The low halves' product is left out. Over fewer terms, that costs more than float32's rounding.
LEAST_FLOAT32X3_TERMS = 512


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


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    require(problem.dtype.name in _CUTS, f"{problem.dtype.name} needs no planes")
    cut = _CUTS[problem.dtype.name]
    readable = ("nn", "nt", "tt") if problem.dtype.size == 4 else ("nt",)
    require(cut.planes > 1 or problem.layout not in readable, "wgmma can read these as they are")
    require(problem.batch * cut.planes <= MAX_DIMENSION, "the batch has too many planes")
    if cut.name == "halves":
        require(k >= LEAST_FLOAT32X3_TERMS, "so short a sum is more accurate in float32")
    of_planes = _of_planes(problem)
    pipeline = plan_pipeline(
        of_planes, {**config, "resident": 1}, device, writes_c=True, promotes=cut.name == "halves"
    )
    if config["aligned"]:
        require_aligned(*like_c(problem))

    block_k = ROW_BYTES // of_planes.dtype.size
    planes, blocks, workspaces = [], [], {}
    for name, lines in (("a", m), ("b", n)):
        shape = (problem.batch * cut.planes, lines, cdiv(k, block_k) * block_k)
        planes.append(Tensor(f"{name}_planes", shape, of_planes.dtype))
        workspaces[planes[-1].name] = shape[0] * lines * cdiv(k, block_k) * ROW_BYTES
        blocks.append(count_tiles(lines, k, CUT_LINES, block_k, problem.batch))
    require(sum(blocks) <= MAX_GRID[0], "the grid would have too many blocks")
    arguments = ("a", "b", *workspaces, m, n, k, blocks[0])
    cutting = Launch("cut_operands", (sum(blocks),), (CUT_THREADS,), arguments, starts_early=True)

    product, constants = plan_product(
        pipeline, planes[0], planes[1], c_is_aligned=bool(config["aligned"])
    )
    constants |= {
        "cut": cut.name,
        "planes": cut.planes,
        "source": cut.source,
        "plane_word": "float" if of_planes.dtype.size == 4 else "unsigned char",
        "source_a_k_major": is_k_major(problem)[0],
        "source_b_k_major": is_k_major(problem)[1],
        "cut_threads": CUT_THREADS,
        "cut_lines": CUT_LINES,
    }
    if cut.name == "bytes":  # Only unsigned bytes add up to the whole number.
        constants |= {"ptx_type": "u8", "element": "unsigned char"}
    return Plan([cutting, product], constants, workspaces)


def _of_planes(problem: Problem) -> Problem:
    return replace(problem, dtype=DTYPES[_CUTS[problem.dtype.name].plane_dtype], layout="nt")


def bound(problem: Problem, config: Config, device: Device) -> float:
    planes = _CUTS[problem.dtype.name].planes
    m, n, k = problem.shape
    products = replace(_of_planes(problem), shape=(m, n, k * planes * (planes + 1) // 2))
    return pipeline_bound(products, config, device) + 2


TILING = {
    "block_m": [16, 64, 128, 256],
    "block_n": [32, 64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [4, 6, 8],
    "cluster": [1, 2],
    "group": [8, 16],
}
_tiling = config_factory(TILING, cluster=1, group=8)

WGMMA_PLANES = Family(
    name="wgmma_planes",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, "aligned": [0, 1]},
    starts=[
        {**tiling, "aligned": aligned}
        for aligned in (1, 0)
        for tiling in [
            _tiling(block_m=128, block_n=256, consumers=2, stages=4, cluster=2),
            _tiling(block_m=256, block_n=128, consumers=2, stages=4, cluster=2),
            _tiling(block_m=128, block_n=192, consumers=2, stages=4, cluster=2),
            _tiling(block_m=128, block_n=64, consumers=2, stages=8),
            _tiling(block_m=64, block_n=64, consumers=1, stages=8),
        ]
    ],
    level=4,
    least_us=bound,
    fallbacks=[
        {**tiling, "aligned": aligned}
        for aligned in (1, 0)
        for tiling in [_tiling(block_m=128, block_n=128, consumers=2, stages=6)]
    ],
)
