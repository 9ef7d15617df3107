"""Square tiles transposed in shared memory."""

from autotune import Config, Device, Family, Launch, Plan, Problem, require

from ..launch_rules import (
    can_start_early,
    count_tiles,
    require_block,
    require_whole_tiles,
    template_beside,
)
from .words import word_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    tile, rows_per_thread = config["tile"], config["rows_per_thread"]
    require(tile % rows_per_thread == 0, "rows_per_thread must divide the tile")
    block = (tile, tile // rows_per_thread)
    require_block(block[0] * block[1], tile * (tile + config["pad"]) * problem.dtype.size)
    if not config["bounds_check"]:
        require_whole_tiles(tile, rows, cols)
    grid = (count_tiles(rows, cols, tile, tile, problem.batch),)
    arguments, early = ("input", "output", rows, cols), can_start_early(device)
    launch = Launch("transpose_tiled", grid, block, arguments, starts_early=early)
    return Plan([launch], word_constants(problem))


TILED = Family(
    name="tiled",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space={
        "tile": [*range(2, 33), 48, 64, 96, 128],
        "pad": [0, 1],
        "bounds_check": [0, 1],
        "rows_per_thread": [1, 2, 4, 8, 16, 32],
    },
    starts=[
        {"tile": tile, "pad": 1, "bounds_check": bounds_check, "rows_per_thread": rows}
        for bounds_check in (0, 1)
        for tile, rows in ((64, 8), (32, 8), (32, 4), (32, 16), (128, 32))
    ],
    level=1,
    fallbacks=[{"tile": 32, "pad": 1, "bounds_check": 1, "rows_per_thread": 4}],
)
