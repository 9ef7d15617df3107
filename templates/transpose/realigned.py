"""16-byte accesses on both sides, for rows that are not a multiple of 16 bytes long."""

from autotune.core.device import Device
from autotune.core.family import Family
from autotune.core.plan import Config, Plan, require
from autotune.core.problem import Problem
from autotune.core.symbolic import select

from ..tiling import configs, count_tiles, require_block, require_powers_of_two, template_beside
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
    starts=configs(
        SPACE,
        (16, 8, 256, 2),
        (16, 8, 512, 2),
        (16, 4, 512, 2),
        (16, 4, 256, 2),
        (8, 4, 256, 2),
        (16, 4, 256, 1),
        (32, 16, 512, 8),
        (16, 16, 512, 8),
        (8, 8, 256, 2),
        (16, 16, 256, 2),
        (8, 4, 128, 1),
        (8, 2, 256, 1),
        (8, 1, 128, 1),
        (8, 2, 128, 1),
    ),
    level=2,
    fallbacks=configs(SPACE, (8, 8, 256, 2)),
)
