"""wgmma for matrices whose rows are not a multiple of 16 bytes long."""

import math
from collections.abc import Sequence
from dataclasses import replace

from autotune import Config, Device, Family, Launch, Plan, Problem, Tensor, cdiv, require
from autotune.core.operation import strides_of
from autotune.core.problem import MAX_DIMENSION
from autotune.core.symbolic import Size

from ...launch_rules import WORDS, config_factory, count_tiles, template_beside
from ..common.lower_bounds import wgmma_bound
from ..definition.input_steps import CONSTANT_WEIGHT, without
from ..definition.operands import (
    is_k_major,
    like_c,
    matrices,
    require_aligned,
    require_plain_operands,
    weights,
)
from .estimate import estimate
from .norm import IN_FIRST_PASS
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import store_c
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Scheduler, persistent
from .pipeline.tile import ROW_BYTES, plan_tile

REPACK_THREADS, SEGMENT_BYTES = 256, 1024
# Each value of the `unaligned` parameter names the matrices that it is for.
UNALIGNED = ("a", "b", "c", "ab", "ac", "bc", "abc")


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Scheduler]:
    require_plain_operands(problem)
    # The product's kernel may read a copy that the first pass has only just written.
    tile = plan_tile(without(problem, CONSTANT_WEIGHT), config, device)
    mainloop, cluster = default_mainloop(tile), plan_cluster(config)
    epilogue = store_c(tile, is_aligned="c" not in str(config["unaligned"]))
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, config["stages"])
    return pipeline, persistent(tile, cluster, pipeline.at_once, config["group"])


@IN_FIRST_PASS.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    (a, _, c), b = matrices(problem), weights(problem)
    unaligned, size = config["unaligned"], problem.dtype.size
    require(unaligned in UNALIGNED, f"unaligned is one of {', '.join(UNALIGNED)}")
    for name, first, tensors in (("a", a, [a]), ("b", b[0], b), ("c", c, like_c(problem))):
        if name in unaligned:
            require(first.shape[-1] * first.dtype.size % 16 != 0, "aligned rows need no repacking")
        else:
            require_aligned(*tensors)

    pairs = [(tensor, _padded(tensor)) for tensor in (a, *b) if tensor.name[0] in unaligned]
    padded = {tensor.name: copy for tensor, copy in pairs}
    steps = [_repack(pairs[first : first + 2]) for first in range(0, len(pairs), 2)]
    read_a, *read_b = (padded.get(tensor.name, tensor) for tensor in (a, *b))
    product = pipeline.launch("matmul_wgmma", read_a, read_b, scheduler)
    constants = pipeline.constants(scheduler)
    constants |= {
        "word": WORDS[size],
        "repack_threads": REPACK_THREADS,
        "segment": SEGMENT_BYTES // size,
    }
    workspaces = {copy.name: _rows(copy) * copy.shape[-1] * size for copy in padded.values()}
    return Plan([*steps, product], constants, workspaces)


def _rows(tensor: Tensor) -> Size:
    """Of all the items of a batch."""
    return math.prod(tensor.shape[:-1])


def _padded(tensor: Tensor) -> Tensor:
    """So long that each row of a box is one cache line."""
    unit = ROW_BYTES // tensor.dtype.size
    shape = (*tensor.shape[:-1], cdiv(tensor.shape[-1], unit) * unit)
    return replace(tensor, name=f"padded_{tensor.name}", shape=shape, strides=None)


def _repack(pairs: Sequence[tuple[Tensor, Tensor]]) -> Launch:
    """For one or two operands, each with its padded copy."""
    operands, blocks = [], []
    for tensor, copy in pairs:
        rows, pitch = _rows(copy), copy.shape[-1]
        require(rows <= MAX_DIMENSION, "the batch has too many rows to repack")
        warps = count_tiles(rows, pitch, 1, SEGMENT_BYTES // tensor.dtype.size)
        sizes = (rows, tensor.shape[-1], pitch, tensor.shape[-2], *strides_of(tensor))
        operands.append((tensor.name, copy.name, *sizes))
        blocks.append(cdiv(warps, REPACK_THREADS // 32))
    arguments = (operands[0], operands[-1], blocks[0])
    return Launch("repack", (sum(blocks),), (REPACK_THREADS,), arguments, starts_early=True)


@IN_FIRST_PASS.estimate
def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device), device, is_repacked=True)


TILING = {
    "block_m": [16, 64, 128, 256],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [3, 4, 6, 8],
    "cluster": [1, 2],
    "group": [8, 16],
}
_tiling = config_factory(TILING, cluster=1, group=8)
_STARTS = [
    _tiling(block_m=128, block_n=256, consumers=2, stages=4, cluster=2),
    _tiling(block_m=128, block_n=256, consumers=2, stages=3, group=16),
    _tiling(block_m=256, block_n=128, consumers=2, stages=4, group=16),
    _tiling(block_m=128, block_n=192, consumers=2, stages=4, group=16),
    _tiling(block_m=128, block_n=128, consumers=2, stages=6, cluster=2, group=16),
    _tiling(block_m=128, block_n=64, consumers=2, stages=6),
    _tiling(block_m=64, block_n=128, consumers=1, stages=8, cluster=2),
    _tiling(block_m=64, block_n=64, consumers=1, stages=8),
]
_FALLBACK = _tiling(block_m=128, block_n=128, consumers=2, stages=6, group=16)
_CANDIDATES = [
    _tiling(block_m=16, block_n=128, consumers=1, stages=8),
    _tiling(block_m=64, block_n=64, consumers=1, stages=8),
    _FALLBACK,
    _tiling(block_m=128, block_n=256, consumers=2, stages=4, group=16),
]


def candidates(problem: Problem) -> list[Config]:
    """Where two matrices' rows run along the same dimension, both are unaligned or neither is."""
    if problem.dtype.size != 2:
        return []
    a_k_major, b_k_major = is_k_major(problem)
    along = {"a": "k" if a_k_major else "m", "b": "k" if b_k_major else "n", "c": "n"}
    return [
        {**tiling, "unaligned": names}
        for names in UNALIGNED
        if not {along[name] for name in names} & {along[x] for x in along if x not in names}
        for tiling in _CANDIDATES
    ]


WGMMA_REPACKED = Family(
    name="wgmma_repacked",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, "unaligned": UNALIGNED},
    starts=[{**tiling, "unaligned": unaligned} for unaligned in UNALIGNED for tiling in _STARTS],
    level=4,
    estimate=expected,
    candidates=candidates,
    least_us=wgmma_bound,
    fallbacks=[{**_FALLBACK, "unaligned": unaligned} for unaligned in UNALIGNED],
)
