"""One thread per element of C, along a 1-D grid."""

from functools import partial

from autotune import Config, Device, Family, Launch, Plan, Problem

from ...launch_rules import count_tiles, require_block, template_beside
from ..common.columns import arguments, tiled_columns
from ..common.lower_bounds import textbook_bound
from ..common.norm_pass import after_norm_pass
from ..definition.operands import is_gated, operand_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n = problem.shape[0], tiled_columns(problem, 1, is_gated(problem))
    block = config["block"]
    require_block(block)
    grid = (count_tiles(1, problem.batch * m * n, 1, block),)
    launch = Launch("matmul_linear", grid, (block,), arguments(problem, n, problem.batch))
    return Plan([launch], operand_constants(problem))


LINEAR = Family(
    name="linear",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space={"block": [32, 64, 96, 128, 192, 256, 384, 512, 768, 1024]},
    starts=[{"block": 256}],
    least_us=textbook_bound,
)
