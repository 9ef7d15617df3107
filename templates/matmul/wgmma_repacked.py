"""wgmma for matrices whose rows are not a multiple of 16 bytes long."""

from dataclasses import replace

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.operation import Tensor
from autotune.model.plan import Config, Launch, Plan, require
from autotune.model.problem import Problem
from autotune.model.symbolic import cdiv

from ..tiling import configs, count_tiles, template_beside
from .operands import require_aligned, tensors
from .wgmma_pipeline import SLAB, plan_pipeline, require_hopper, slab_map

REPACK_THREADS, SEGMENT = 256, 512
# Each value of the `unaligned` parameter names the matrices that it is for.
UNALIGNED = ("a", "b", "c", "ab", "ac", "bc", "abc")


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    require_hopper(problem, device)
    a, b, c = tensors(problem)
    unaligned = config["unaligned"]
    require(unaligned in UNALIGNED, f"unaligned is one of {', '.join(UNALIGNED)}")
    for tensor in (a, b, c):
        if tensor.name in unaligned:
            require(tensor.shape[1] % 8 != 0, "aligned rows need no repacking")
        else:
            require_aligned(tensor)
    pipeline = plan_pipeline(problem, {**config, "resident": 1}, device, output_slabs=2)

    padded = {tensor.name: _padded(tensor) for tensor in (a, b) if tensor.name in unaligned}
    steps = [_repack(tensor, padded[tensor.name]) for tensor in (a, b) if tensor.name in padded]
    operands = padded.get("a", a), padded.get("b", b)
    output = "c" if "c" in unaligned else slab_map(c)
    steps.append(
        pipeline.launch("matmul_wgmma", *operands, output, *problem.shape, config["group"])
    )
    constants = {
        **pipeline.constants,
        "resident": 1,
        "plain_stores": "c" in unaligned,
        "repack_threads": REPACK_THREADS,
        "segment": SEGMENT,
    }
    workspaces = {copy.name: copy.shape[0] * copy.shape[1] * 2 for copy in padded.values()}
    return Plan(steps, constants, workspaces)


def _padded(tensor: Tensor) -> Tensor:
    """Rows of whole slabs, so that each row of a box is one cache line."""
    rows, cols = tensor.shape
    return replace(tensor, name=f"padded_{tensor.name}", shape=(rows, cdiv(cols, SLAB) * SLAB))


def _repack(tensor: Tensor, copy: Tensor) -> Launch:
    blocks = cdiv(count_tiles(copy.shape[0], copy.shape[1], 1, SEGMENT), REPACK_THREADS // 32)
    arguments = (tensor.name, copy.name, *tensor.shape, copy.shape[1])
    return Launch("repack", (blocks,), (REPACK_THREADS,), arguments, starts_early=True)


TILING = {
    "block_m": [64, 128, 256],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [3, 4, 6, 8],
    "cluster": [1, 2],
    "group": [4, 8, 16],
}

WGMMA_REPACKED = Family(
    name="wgmma_repacked",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, "unaligned": UNALIGNED},
    starts=[
        {**tiling, "unaligned": unaligned}
        for unaligned in UNALIGNED
        for tiling in configs(
            TILING,
            (128, 256, 2, 4, 2, 8),
            (128, 192, 2, 4, 1, 16),
            (128, 128, 2, 6, 1, 8),
            (64, 128, 1, 8, 2, 8),
            (64, 64, 1, 8, 1, 8),
        )
    ],
    level=4,
)
