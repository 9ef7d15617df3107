"""Tensor cores through `mma.sync` and `cp.async`, for Ampere and later."""

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.plan import Config, Launch, Plan, require
from autotune.model.problem import Problem

from ..tiling import configs, count_tiles, template_beside
from .operands import PTX_TYPES, arguments, operand_constants, require_aligned, tensors


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, _ = problem.shape
    block_m, block_n, block_k = config["block_m"], config["block_n"], config["block_k"]
    warp_m, warp_n, stages = config["warp_m"], config["warp_n"], config["stages"]

    require(not device.is_cpu and int(device.arch[3:]) >= 80, "mma needs an Ampere or later GPU")
    require(problem.dtype.name in PTX_TYPES, "mma takes bfloat16 and float16")
    for size in (block_m, block_n, block_k, warp_m, warp_n):
        require(size >= 16 and size.bit_count() == 1, "tile sizes are powers of two from 16 up")
    require(block_m % warp_m == block_n % warp_n == 0, "warp tiles must fill the block tile")
    warps = (block_m // warp_m) * (block_n // warp_n)
    require(2 <= warps <= 8 and stages >= 2, "a block has 2 to 8 warps, and 2 or more stages")
    require(warp_m * warp_n <= 64 * 64, "the sums would spill registers")
    require_aligned(*tensors(problem))

    shared = problem.dtype.size * max(stages * (block_m + block_n) * block_k, block_m * block_n)
    require(shared <= device.shared_bytes, "the stages exceed shared memory")

    constants = {
        **operand_constants(problem),
        "ptx_type": PTX_TYPES[problem.dtype.name],
        "threads": warps * 32,
        "shared": shared,
    }
    grid = (count_tiles(m, n, block_m, block_n),)
    return Plan([Launch("matmul_mma", grid, (warps * 32,), arguments(problem), shared)], constants)


SPACE = {
    "block_m": [16, 32, 64, 128, 256],
    "block_n": [16, 32, 64, 128, 256],
    "block_k": [16, 32, 64],
    "warp_m": [16, 32, 64],
    "warp_n": [16, 32, 64],
    "stages": [2, 3, 4],
}

MMA = Family(
    name="mma",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=configs(
        SPACE,
        (128, 128, 32, 64, 64, 4),
        (128, 256, 32, 64, 64, 3),
        (64, 64, 64, 32, 32, 3),
        (256, 16, 16, 64, 16, 2),
        (128, 16, 16, 32, 16, 2),
    ),
    level=3,
)
