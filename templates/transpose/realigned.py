"""16-byte accesses on both sides, for rows that are not a multiple of 16 bytes long."""

from autotune import Config, Device, Family, Plan, Problem, require, select

from ..launch_rules import count_tiles, require_block, require_powers_of_two, template_beside
from .words import CHUNK_BYTES, plan_chunked


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    down, across, threads = config["chunks_down"], config["chunks_across"], config["threads"]
    chunk = CHUNK_BYTES // problem.dtype.size
    height, width, unit = down * chunk, across * chunk, config["unit"] * chunk
    require_powers_of_two(down, across, threads, unit)
    require(down >= 8, "a warp takes 8 chunks of a row of the output")
    require(max(4, unit) * down <= threads <= width * down, "threads must share columns evenly")
    require(threads >= (across + 1) * chunk, "too few threads for a pass over the tile's rows")
    # The rows above the tile, the widest pitch, and the gaps.
    tile_elements = (height + unit) * (width + 3 * chunk)
    require_block(threads, static_shared=tile_elements * problem.dtype.size)

    overhang = select(rows % unit == 0, 0, unit - 1)
    tiles = count_tiles(rows + overhang, cols, height, width, problem.batch)
    arguments = (overhang, problem.batch * rows * cols)
    return plan_chunked(
        "transpose_realigned",
        problem,
        device,
        tiles,
        threads,
        *arguments,
        tile_elements=tile_elements,
    )


SPACE = {
    "chunks_down": [8, 16, 32],
    "chunks_across": [1, 2, 4, 8, 16, 32],
    "threads": [128, 256, 512],
    "unit": [1, 2, 8],
}

REALIGNED = Family(
    name="realigned",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        {"chunks_down": 16, "chunks_across": 8, "threads": 256, "unit": 2},
        {"chunks_down": 16, "chunks_across": 8, "threads": 512, "unit": 2},
        {"chunks_down": 16, "chunks_across": 4, "threads": 512, "unit": 2},
        {"chunks_down": 16, "chunks_across": 4, "threads": 256, "unit": 2},
        {"chunks_down": 8, "chunks_across": 4, "threads": 256, "unit": 2},
        {"chunks_down": 16, "chunks_across": 4, "threads": 256, "unit": 1},
        {"chunks_down": 32, "chunks_across": 16, "threads": 512, "unit": 8},
        {"chunks_down": 16, "chunks_across": 16, "threads": 512, "unit": 8},
        {"chunks_down": 8, "chunks_across": 8, "threads": 256, "unit": 2},
        {"chunks_down": 16, "chunks_across": 16, "threads": 256, "unit": 2},
        {"chunks_down": 8, "chunks_across": 4, "threads": 128, "unit": 1},
        {"chunks_down": 8, "chunks_across": 2, "threads": 256, "unit": 1},
        {"chunks_down": 8, "chunks_across": 1, "threads": 128, "unit": 1},
        {"chunks_down": 8, "chunks_across": 2, "threads": 128, "unit": 1},
    ],
    level=2,
    fallbacks=[{"chunks_down": 8, "chunks_across": 8, "threads": 256, "unit": 2}],
)
