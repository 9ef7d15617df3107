"""Loads and stores as wide as each side's rows allow, for small matrices with unaligned rows."""

from autotune import Config, Device, Family, Plan, Problem, require

from ..launch_rules import count_tiles, require_block, require_powers_of_two, template_beside
from .words import CHUNK_BYTES, plan_chunked

BANK_BYTES = 4


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    height, width, threads = config["height"], config["width"], config["threads"]
    load, store, size = config["load"], config["store"], problem.dtype.size
    require_powers_of_two(height, width, threads, load, store)
    require(max(load, store) * size <= CHUNK_BYTES, "an access moves at most 16 bytes")
    require(load <= width and store <= height, "an access must fit in the tile")
    require(max(width // load, height // store) <= threads, "a pass takes whole rows of the tile")
    require(threads * max(load, store) <= height * width, "every thread needs a pack to move")
    require(height * width <= 16 * threads * min(load, store), "a thread moves up to 16 packs")
    # The padding spreads columns over the banks, and keeps each pack aligned.
    pitch = height + max(store, BANK_BYTES // size)
    require_block(threads, static_shared=width * pitch * size)
    require(cols % load == 0, "load must divide the rows of the input")
    require(rows % store == 0, "store must divide the rows of the output")
    tiles = count_tiles(rows, cols, height, width, problem.batch)
    return plan_chunked("transpose_packed", problem, device, tiles, threads, pitch=pitch)


TILING = {"height": [32, 64, 128], "width": [16, 32, 64], "threads": [128, 256, 512]}
WIDTHS = {"load": [1, 2, 4, 8, 16], "store": [1, 2, 4, 8]}

PACKED = Family(
    name="packed",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, **WIDTHS},
    starts=[
        {**tiling, **widths}
        for widths in [
            {"load": 4, "store": 4},
            {"load": 8, "store": 2},
            {"load": 4, "store": 2},
            {"load": 2, "store": 2},
            {"load": 4, "store": 1},
            {"load": 1, "store": 4},
            {"load": 1, "store": 1},
        ]
        for tiling in [
            {"height": 64, "width": 64, "threads": 512},
            {"height": 64, "width": 32, "threads": 256},
        ]
    ],
    level=2,
)
