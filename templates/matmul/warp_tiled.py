"""Thread tiles in registers, fed by `cp.async` through a ring of stages."""

from autotune.core.device import Device
from autotune.core.family import Family
from autotune.core.plan import Config, Plan, require
from autotune.core.problem import Problem

from ..tiling import configs, require_powers_of_two, template_beside
from .bounds import thread_tile_bound
from .staged import plan_staged, stage_bytes


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    block_m, block_n, block_k = config["block_m"], config["block_n"], config["block_k"]
    thread_m, thread_n = config["thread_m"], config["thread_n"]

    require(problem.dtype.size == 4, "warp_tiled takes 32-bit types")
    down, across = block_m // thread_m, block_n // thread_n
    require(64 <= down * across <= 256, "a block has 2 to 8 warps")
    require(thread_m * thread_n <= 64, "the sums would spill registers")
    require(thread_m * thread_n * block_k <= 2048, "the loop would not fit the instruction cache")
    require(min(block_m, block_n, block_k) >= 8, "tiles are at least 8 long on each side")
    require_powers_of_two(block_m, block_n, block_k, thread_m, thread_n)

    constants = {
        # A warp is 4 lanes by 8, if the block has room for that.
        "lanes_n": min(across, max(8, 32 // down)),
        "threads": down * across,
        "shared": stage_bytes(problem, config),
    }
    return plan_staged("matmul_warp_tiled", problem, config, device, constants)


SPACE = {
    "block_m": [8, 16, 32, 64, 128],
    "block_n": [16, 32, 64, 128, 256],
    "block_k": [16, 32, 64],
    "thread_m": [1, 2, 4, 8],
    "thread_n": [2, 4, 8],
    "stages": [2, 3, 4],
    "split_k": [0, 2, 3],
    "aligned": [0, 1],
}

WARP_TILED = Family(
    name="warp_tiled",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=configs(
        SPACE,
        (64, 128, 16, 8, 8, 3, 0, 1),
        (64, 128, 32, 8, 4, 3, 0, 1),
        (64, 64, 16, 8, 4, 2, 0, 1),
        (32, 64, 32, 4, 4, 3, 0, 1),
        (16, 16, 64, 1, 2, 3, 0, 1),
        (128, 16, 16, 4, 4, 2, 0, 1),
        (64, 128, 16, 8, 8, 4, 2, 1),
        (64, 64, 16, 8, 4, 4, 3, 1),
        (16, 128, 32, 4, 4, 4, 2, 1),
        (16, 256, 16, 8, 4, 4, 3, 1),
        (64, 64, 32, 8, 4, 3, 0, 0),
        (64, 64, 16, 8, 4, 4, 3, 0),
    ),
    level=3,
    least_us=thread_tile_bound,
)
