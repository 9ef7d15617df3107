"""Block tiles in shared memory, warp tiles within them, and thread tiles in registers."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem, require

from ...launch_rules import REGISTER_FILE, config_factory, require_block, template_beside
from ..common.columns import pairs_gates, require_whole_runs
from ..common.lower_bounds import thread_tile_bound
from ..common.norm_pass import after_norm_pass
from ..common.split_k import plan_tiles
from ..definition.operands import accumulator_bytes, like_c, matrices, require_aligned, weights

RUN = 4
"""A thread's rows and columns come in runs of this many; it is also the tiles' padding."""


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    block_m, block_n, block_k = config["block_m"], config["block_n"], config["block_k"]
    warp_m, thread_m, thread_n = config["warp_m"], config["thread_m"], config["thread_n"]
    vector, buffers = config["vector"], 2 if config["double_buffer"] else 1

    require(thread_m % RUN == 0 and thread_n % RUN == 0, "thread tiles come in multiples of 4")
    require(warp_m % thread_m == 0 and 32 % (warp_m // thread_m) == 0, "a warp has 32 threads")
    warp_n = 32 // (warp_m // thread_m) * thread_n
    require(block_m % warp_m == 0 and block_n % warp_n == 0, "warp tiles must fill the block tile")
    require(max(warp_m, warp_n) <= 4 * min(warp_m, warp_n), "the warp tile is too lopsided to pay")
    threads = (block_m // thread_m) * (block_n // thread_n)
    require_block(
        threads,
        static_shared=buffers
        * block_k
        * (block_m + block_n + 2 * RUN)
        * accumulator_bytes(problem),
    )

    require(block_k % RUN == 0, "4 must divide block_k")
    for rows in (block_m, block_n):
        require(rows * block_k % (threads * RUN) == 0, "threads must share the loads evenly")
    _require_vectors(problem, config["vector_a"], vector)

    # Two sets of fragments and the tile in flight. For each pass along K, the accumulators and
    # about 16 for addresses.
    in_flight = (block_m + block_n) * block_k // threads
    passes = 1 + pairs_gates(problem, config)
    values = passes * thread_m * thread_n + 2 * (thread_m + thread_n) + in_flight
    registers = values * accumulator_bytes(problem) // 4 + 16 * passes
    require(registers <= min(255, REGISTER_FILE // threads), "the tiles would spill registers")

    resident_blocks = min(8, REGISTER_FILE // (threads * registers))
    require(config["split_k"] <= resident_blocks, "an SM cannot hold that many blocks")
    constants = {
        "warp_n": warp_n,
        "threads": threads,
        "buffers": buffers,
        "shared": 0,
        "resident_blocks": resident_blocks,
    }
    return plan_tiles("matmul_register_tiled", problem, config, device, constants, vector)


def _require_vectors(problem: Problem, of_a: int, of_b_and_c: int) -> None:
    require({of_a, of_b_and_c} <= {1, 2, 4}, "a vector has 1, 2 or 4 elements")
    (a, _, c), parts = matrices(problem), weights(problem)
    if of_a != of_b_and_c:
        misfits = sum(t.shape[-1] % RUN for t in ([a] if of_a < of_b_and_c else [*parts, c]))
        require(misfits > 0, "vectors differ in length only where rows do not take both")
    if of_a > 1:
        require_aligned(a, run=of_a)
    if of_b_and_c > 1:
        require_aligned(*parts, *like_c(problem), run=of_b_and_c)
        require_whole_runs(problem, of_b_and_c)


TILING = {
    "block_m": [32, 64, 128, 256],
    "block_n": [32, 64, 128, 256],
    "block_k": [8, 16, 32],
    "warp_m": [16, 32, 64],
    "thread_m": [4, 8, 16],
    "thread_n": [4, 8, 16],
    "double_buffer": [0, 1],
    "split_k": [0, 2, 3],
}
_tiling = config_factory(TILING, double_buffer=1, split_k=0)
_STARTS = [
    _tiling(block_m=128, block_n=128, block_k=8, warp_m=64, thread_m=16, thread_n=8),
    _tiling(block_m=128, block_n=128, block_k=16, warp_m=64, thread_m=16, thread_n=8),
    _tiling(block_m=128, block_n=128, block_k=8, warp_m=32, thread_m=8, thread_n=16),
    _tiling(block_m=128, block_n=128, block_k=16, warp_m=32, thread_m=8, thread_n=8),
    _tiling(block_m=128, block_n=256, block_k=8, warp_m=64, thread_m=8, thread_n=16),
    _tiling(block_m=64, block_n=128, block_k=16, warp_m=32, thread_m=8, thread_n=8),
    _tiling(block_m=64, block_n=64, block_k=16, warp_m=32, thread_m=8, thread_n=4),
    _tiling(block_m=32, block_n=32, block_k=32, warp_m=16, thread_m=4, thread_n=4),
    _tiling(block_m=128, block_n=128, block_k=8, warp_m=64, thread_m=16, thread_n=8, split_k=2),
    _tiling(block_m=64, block_n=256, block_k=8, warp_m=64, thread_m=8, thread_n=16, split_k=2),
    _tiling(block_m=64, block_n=128, block_k=16, warp_m=32, thread_m=8, thread_n=8, split_k=3),
    _tiling(
        block_m=64,
        block_n=128,
        block_k=16,
        warp_m=32,
        thread_m=16,
        thread_n=4,
        double_buffer=0,
        split_k=3,
    ),
]
_FALLBACK = _tiling(block_m=64, block_n=64, block_k=16, warp_m=32, thread_m=8, thread_n=4)

REGISTER_TILED = Family(
    name="register_tiled",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space={**TILING, "vector": [1, 4], "vector_a": [1, 4]},
    starts=[
        {**tiling, "vector": vector, "vector_a": vector_a}
        for vector, vector_a in ((4, 4), (4, 1), (1, 4), (1, 1))
        for tiling in _STARTS
    ],
    level=2,
    least_us=thread_tile_bound,
    fallbacks=[{**_FALLBACK, "vector": vector, "vector_a": vector} for vector in (4, 1)],
)
