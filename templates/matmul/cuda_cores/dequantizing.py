"""Tiles in shared memory for block scales, int4 weights and experts, on any GPU."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

from autotune import Config, Device, Family, Launch, Plan, Problem, cdiv, minimum, require
from autotune.core.operation import strides_of

from ...launch_rules import count_tiles, require_block, template_beside
from ..common.lower_bounds import textbook_bound
from ..common.norm_pass import after_norm_pass
from ..definition.input_steps import (
    GROUPED_MATMUL,
    OFFSETS,
    is_grouped,
    scales_along_k,
    widths_of,
)
from ..definition.operands import matrices, operand_constants, output, weights
from ..definition.scales import scale_arguments

TILE = 32


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    require(scales_along_k(problem) or is_grouped(problem), "there is nothing to dequantise")
    (m, _, k), (a, _, c) = problem.shape, matrices(problem)
    height, n = config["warps"] * config["thread_m"], c.shape[-1]
    require_block(TILE * config["warps"], static_shared=(height + 2 * TILE) * (TILE + 1) * 4)
    # Each expert with any rows may end in a tile that is partly empty.
    row_tiles = cdiv(m, height) + minimum(m, problem.batch) - 1
    b = [member for weight in weights(problem) for member in (weight.name, *strides_of(weight))]
    arguments = (
        *("a", (*b, *accumulate(widths_of(problem))), output(problem)),
        *(strides_of(a), strides_of(c), m, n, k),
        *scale_arguments(problem),
        *((OFFSETS, problem.batch) if is_grouped(problem) else ()),
    )
    grid, block = (count_tiles(row_tiles, n, 1, TILE),), (TILE, config["warps"])
    return Plan([Launch("matmul_dequantizing", grid, block, arguments)], operand_constants(problem))


_USUAL = {"warps": 8, "thread_m": 4}

DEQUANTIZING = Family(
    name="dequantizing",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space={"warps": [2, 4, 8, 16], "thread_m": [1, 2, 4, 8, 16]},
    starts=[_USUAL, {"warps": 8, "thread_m": 1}],
    level=1,
    least_us=textbook_bound,
    fallbacks=[_USUAL],
)
DEQUANTIZING_GROUPS = replace(DEQUANTIZING, operation=GROUPED_MATMUL)
