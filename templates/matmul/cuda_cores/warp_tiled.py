"""Thread tiles in registers, fed by `cp.async` through a ring of stages."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem, require

from ...launch_rules import config_factory, require_powers_of_two, template_beside
from ..common.columns import pairs_gates
from ..common.lower_bounds import thread_tile_bound
from ..common.multistage import plan_multistage, stage_bytes
from ..common.norm_pass import after_norm_pass


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    block_m, block_n, block_k = config["block_m"], config["block_n"], config["block_k"]
    thread_m, thread_n = config["thread_m"], config["thread_n"]

    require(problem.dtype.size == 4, "warp_tiled takes 32-bit types")
    down, across = block_m // thread_m, block_n // thread_n
    require(64 <= down * across <= 256, "a block has 2 to 8 warps")
    sums = thread_m * thread_n * (1 + pairs_gates(problem, config))
    require(sums <= 64, "the accumulators would spill registers")
    require(thread_m * thread_n * block_k <= 2048, "the loop would not fit the instruction cache")
    require(min(block_m, block_n, block_k) >= 8, "tiles are at least 8 long on each side")
    require_powers_of_two(block_m, block_n, block_k, thread_m, thread_n)

    constants = {
        # A warp is 4 lanes by 8, if the block has room for that.
        "lanes_n": min(across, max(8, 32 // down)),
        "threads": down * across,
        "shared": stage_bytes(problem, config),
    }
    return plan_multistage("matmul_warp_tiled", problem, config, device, constants)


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
_config = config_factory(SPACE, split_k=0, aligned=1)

WARP_TILED = Family(
    name="warp_tiled",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space=SPACE,
    starts=[
        _config(block_m=64, block_n=128, block_k=16, thread_m=8, thread_n=8, stages=3),
        _config(block_m=64, block_n=128, block_k=32, thread_m=8, thread_n=4, stages=3),
        _config(block_m=64, block_n=64, block_k=16, thread_m=8, thread_n=4, stages=2),
        _config(block_m=32, block_n=64, block_k=32, thread_m=4, thread_n=4, stages=3),
        _config(block_m=16, block_n=16, block_k=64, thread_m=1, thread_n=2, stages=3),
        _config(block_m=128, block_n=16, block_k=16, thread_m=4, thread_n=4, stages=2),
        _config(block_m=64, block_n=128, block_k=16, thread_m=8, thread_n=8, stages=4, split_k=2),
        _config(block_m=64, block_n=64, block_k=16, thread_m=8, thread_n=4, stages=4, split_k=3),
        _config(block_m=16, block_n=128, block_k=32, thread_m=4, thread_n=4, stages=4, split_k=2),
        _config(block_m=16, block_n=256, block_k=16, thread_m=8, thread_n=4, stages=4, split_k=3),
        _config(block_m=64, block_n=64, block_k=32, thread_m=8, thread_n=4, stages=3, aligned=0),
        _config(
            block_m=64,
            block_n=64,
            block_k=16,
            thread_m=8,
            thread_n=4,
            stages=4,
            split_k=3,
            aligned=0,
        ),
    ],
    level=3,
    least_us=thread_tile_bound,
)
