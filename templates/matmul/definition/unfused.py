"""A fused problem's baseline: a kernel for any norm, cuBLASLt, and one kernel for what is left."""

import math
from dataclasses import replace
from itertools import takewhile

from autotune import Config, Device, Family, Launch, Plan, Problem, require
from autotune.core.symbolic import evaluate

from ...launch_rules import count_tiles, template_beside
from ..common.norm_pass import plan_norm
from .epilogue import epilogue_of
from .input_steps import BLOCKWISE, RMS_NORM, has_norm, int4_group, widths_of, without
from .operands import is_gated, matrices, operand_constants, output, result_type
from .steps import ALPHA, BETA, BIAS, FLOAT32_OUTPUT, GELU, PRE_ACTIVATION, RELU, RESIDUAL, ROWWISE

_LIBRARY_STEPS = {step.name for step in (ROWWISE, ALPHA, BETA, BIAS, RELU, GELU)}
_BLOCK = (32, 8)
_GATES_AND_UPS = "gates_and_ups"


def divide_steps(problem: Problem) -> tuple[list[str], list[str]]:
    """Of those that follow the product: the library's, and those that come after it."""
    steps = [step.name for step in epilogue_of(problem).steps if step is not FLOAT32_OUTPUT]
    # With float8 inputs, the library's bias has 16 bits whatever C has.
    lacks_bias = problem.dtype.name == "float8_e4m3" and result_type(problem).size > 2
    offered = _LIBRARY_STEPS - {BIAS.name} if lacks_bias else _LIBRARY_STEPS
    count = len(list(takewhile(offered.__contains__, steps)))
    if steps[count : count + 1] == [PRE_ACTIVATION.name]:  # That is then the library's output.
        count += 2 if steps[count + 1] == GELU.name and _has_second_output(problem) else 1
    # The library's own C input, with a beta of 1, is added before any activation.
    if steps[count:] == [RESIDUAL.name] and set(steps[:count]) <= {ALPHA.name, BIAS.name}:
        count += 1
    return steps[:count], steps[count:]


def _has_second_output(problem: Problem) -> bool:
    """Whether the library's GELU can also store its input."""
    [width, *others] = widths_of(problem)
    is_16_bit = problem.dtype.size == result_type(problem).size == 2
    return is_16_bit and not (others or problem.is_batched or evaluate(width, {}) % 8)


def library_output(problem: Problem) -> str:
    """The buffer that the library writes all N columns to."""
    if divide_steps(problem)[0][-1:] == [PRE_ACTIVATION.name]:
        return PRE_ACTIVATION.name
    return _GATES_AND_UPS if is_gated(problem) else "c"


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    fused, steps = divide_steps(problem)
    require(bool(steps) or has_norm(problem), "the library takes every step")
    require(not int4_group(problem), "the library has no int4")
    done = (RMS_NORM, BLOCKWISE, FLOAT32_OUTPUT.name, *fused)
    rest = replace(without(problem, *done), dtype=result_type(problem))
    norm = plan_norm(problem, device) if has_norm(problem) else Plan([])
    after = _plan_rest(rest, library_output(problem)) if steps else Plan([])
    constants = {**operand_constants(rest), "headers": operand_constants(problem)["headers"]}
    return Plan(
        [*norm.steps, *after.steps],
        {**constants, **norm.constants, **after.constants},
        {**norm.workspaces, **after.workspaces},
    )


def _plan_rest(rest: Problem, source: str) -> Plan:
    (m, n, _), width, (across, down) = rest.shape, matrices(rest)[2].shape[-1], _BLOCK
    widths = (evaluate(size, {}) for size in (width, *widths_of(rest)))
    run = math.gcd(*widths, 16 // rest.dtype.size)
    grid = (count_tiles(m, width, down, across * run, rest.batch),)
    launch = Launch("apply_steps", grid, _BLOCK, (source, output(rest), m, width))
    workspaces = {source: rest.batch * m * n * rest.dtype.size} if source == _GATES_AND_UPS else {}
    return Plan([launch], {"run": run, "across": across, "down": down}, workspaces)


REST = Family("elementwise", "matmul", template_beside(__file__), plan)
