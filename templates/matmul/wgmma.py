"""Hopper's tensor cores, fed by TMA through a ring of shared-memory stages."""

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.plan import Config, Launch, Plan, TensorMap, address, require
from autotune.model.problem import Problem
from autotune.model.symbolic import minimum

from ..tiling import count_tiles, template_beside
from .operands import operand_constants, tensors

# As in wgmma.cuh and barriers.cuh.
WARPGROUP, SLAB, SLAB_BYTES, SWIZZLE_PERIOD, BARRIER_BYTES = 128, 64, 8192, 1024, 8
PTX_TYPES = {"bfloat16": "bf16", "float16": "f16"}


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    block_m, block_n = config["block_m"], config["block_n"]
    consumers, stages, cluster = config["consumers"], config["stages"], config["cluster"]

    require(device.arch == "sm_90", "wgmma needs a Hopper GPU")
    require(problem.dtype.name in PTX_TYPES, "wgmma takes bfloat16 and float16")
    for tensor in tensors(problem):
        require(tensor.shape[1] % 8 == 0, "TMA needs rows that are a multiple of 16 bytes long")
        require(address(tensor.name) % 16 == 0, "TMA needs matrices aligned to 16 bytes")
    require(
        consumers <= 2 and cluster <= 2 and stages >= 2, "up to 2 consumers and blocks; 2+ stages"
    )
    require(block_m % (SLAB * consumers) == 0, "each consumer takes a multiple of 64 rows")
    require(block_n % SLAB == 0 and block_n <= 256, "block_n is 64, 128, 192 or 256")
    require(block_m * block_n // (consumers * WARPGROUP) <= 192, "the sums would spill registers")

    # Shared memory: the stages, two output slabs for each consumer, then the barriers.
    stage_bytes = (block_m + block_n) // SLAB * SLAB_BYTES
    output_offset = stages * stage_bytes
    barrier_offset = output_offset + consumers * 2 * SLAB_BYTES
    shared = SWIZZLE_PERIOD + barrier_offset + 2 * stages * BARRIER_BYTES
    require(shared <= device.shared_bytes, "the stages exceed shared memory")

    derived = {
        "ptx_type": PTX_TYPES[problem.dtype.name],
        "stage_bytes": stage_bytes,
        "output_offset": output_offset,
        "barrier_offset": barrier_offset,
    }
    maps = [
        TensorMap(t.name, 2, t.shape, (SLAB, SLAB), swizzle_bytes=128) for t in tensors(problem)
    ]
    clusters = minimum(count_tiles(m, n, cluster * block_m, block_n), device.sm_count // cluster)
    block = ((consumers + 1) * WARPGROUP,)
    launch = Launch("matmul_wgmma", (clusters * cluster,), block, (*maps, m, n, k), shared)
    return Plan([launch], {**operand_constants(problem), **derived})


SPACE = {
    "block_m": [64, 128, 256],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [3, 4, 5, 6, 8],
    "cluster": [1, 2],
    "group": [1, 4, 8, 16],
}

WGMMA = Family(
    name="wgmma",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        dict(zip(SPACE, values, strict=True))
        for values in (
            (128, 256, 2, 4, 2, 8),
            (128, 256, 2, 4, 1, 8),
            (256, 128, 2, 4, 2, 4),
            (128, 192, 2, 4, 2, 8),
            (128, 128, 2, 6, 1, 8),
            (64, 128, 1, 8, 1, 8),
            (64, 64, 1, 8, 1, 8),
        )
    ],
    level=3,
)
