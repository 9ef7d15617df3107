"""16-byte accesses on both sides of a swizzled tile."""

from autotune import Config, Device, Family, Plan, Problem, require

from ..launch_rules import WORDS, count_tiles, require_block, require_powers_of_two, template_beside
from .words import CHUNK_BYTES, plan_chunked


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    down, across, threads = config["chunks_down"], config["chunks_across"], config["threads"]
    chunk = CHUNK_BYTES // problem.dtype.size
    require_powers_of_two(down, across, threads)
    require(min(down, across) >= 8, "a tile spans at least 8 chunks each way")
    require(32 <= threads <= down * across * min(chunk, 4), "every thread needs a word to move")
    require_block(threads, static_shared=down * chunk * across * CHUNK_BYTES)
    for side in (rows, cols):
        require(side % chunk == 0, "both sides must be a multiple of 16 bytes long")
    tiles = count_tiles(rows, cols, down * chunk, across * chunk, problem.batch)
    word = WORDS[max(4, problem.dtype.size)]
    return plan_chunked("transpose_vectorized", problem, device, tiles, threads, register_word=word)


SPACE = {
    "chunks_down": [8, 16, 32, 64],
    "chunks_across": [8, 16, 32, 64],
    "threads": [64, 128, 256, 512],
}

VECTORIZED = Family(
    name="vectorized",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        {"chunks_down": 16, "chunks_across": 16, "threads": 256},
        {"chunks_down": 8, "chunks_across": 16, "threads": 256},
        {"chunks_down": 16, "chunks_across": 8, "threads": 256},
        {"chunks_down": 32, "chunks_across": 16, "threads": 512},
        {"chunks_down": 8, "chunks_across": 8, "threads": 128},
    ],
    level=3,
    fallbacks=[{"chunks_down": 8, "chunks_across": 16, "threads": 128}],
)
