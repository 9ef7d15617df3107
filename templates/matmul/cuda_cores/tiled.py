"""Square tiles of A and B in shared memory."""

from functools import partial

from autotune import Config, Device, Family, Launch, Plan, Problem

from ...launch_rules import count_tiles, require_block, require_whole_tiles, template_beside
from ..common.columns import arguments, part_widths, tiled_columns
from ..common.lower_bounds import textbook_bound
from ..common.norm_pass import after_norm_pass
from ..definition.operands import accumulator_bytes, is_gated, operand_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, _, k = problem.shape
    tile = config["tile"]
    require_block(
        tile * tile, static_shared=2 * tile * (tile + config["pad"]) * accumulator_bytes(problem)
    )
    if not config["bounds_check"]:
        require_whole_tiles(tile, m, *part_widths(problem), k)
    n = tiled_columns(problem, tile, is_gated(problem))
    grid = (count_tiles(m, n, tile, tile, problem.batch),)
    launch = Launch("matmul_tiled", grid, (tile, tile), arguments(problem, n))
    return Plan([launch], operand_constants(problem))


TILED = Family(
    name="tiled",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space={"tile": range(2, 33), "pad": [0, 1], "bounds_check": [0, 1]},
    starts=[{"tile": 32, "pad": 0, "bounds_check": 1}, {"tile": 16, "pad": 0, "bounds_check": 1}],
    level=1,
    least_us=textbook_bound,
)
