"""One thread per element of C, in 2-D blocks."""

from functools import partial

from autotune import Config, Device, Family, Launch, Plan, Problem

from ...launch_rules import count_tiles, require_block, template_beside
from ..common.columns import arguments, tiled_columns
from ..common.lower_bounds import textbook_bound
from ..common.norm_pass import after_norm_pass
from ..definition.operands import is_gated, operand_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    width, height = config["block_x"], config["block_y"]
    require_block(width * height)
    m, n = problem.shape[0], tiled_columns(problem, width, is_gated(problem))
    grid = (count_tiles(m, n, height, width, problem.batch),)
    launch = Launch("matmul_naive", grid, (width, height), arguments(problem, n))
    return Plan([launch], operand_constants(problem))


NAIVE = Family(
    name="naive",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space={"block_x": [8, 16, 32, 64, 128], "block_y": [1, 2, 4, 8, 16, 32]},
    starts=[{"block_x": 32, "block_y": 8}],
    least_us=textbook_bound,
)
