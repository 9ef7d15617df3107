"""One thread per element, straight from global memory to global memory."""

from autotune import Config, Device, Family, Launch, Plan, Problem

from ..launch_rules import count_tiles, require_block, template_beside
from .words import word_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    width, height = config["block_x"], config["block_y"]
    require_block(width * height)
    grid = (count_tiles(rows, cols, height, width, problem.batch),)
    launch = Launch("transpose_naive", grid, (width, height), ("input", "output", rows, cols))
    return Plan([launch], word_constants(problem))


NAIVE = Family(
    name="naive",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space={"block_x": [1, 2, 4, 8, 16, 32, 64, 128], "block_y": [1, 2, 4, 8, 16, 32, 64, 128]},
    starts=[{"block_x": x, "block_y": y} for x, y in ((8, 32), (4, 128), (128, 4))],
)
