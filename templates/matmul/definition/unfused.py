"""A fused problem's baseline: the steps that cuBLASLt takes, and one kernel for the others."""

import math
from dataclasses import replace
from itertools import takewhile

from autotune import Config, Device, Family, Launch, Plan, Problem, require
from autotune.core.symbolic import evaluate

from ...launch_rules import count_tiles, template_beside
from .operands import operand_constants, output, result_type
from .steps import ALPHA, BETA, BIAS, GELU, RELU, RESIDUAL

_LIBRARY_STEPS = {step.name for step in (ALPHA, BETA, BIAS, RELU, GELU)}
_BLOCK = (32, 8)


def divide_steps(problem: Problem) -> tuple[list[str], list[str]]:
    """Those for the library, and those that come after it."""
    fused = list(takewhile(_LIBRARY_STEPS.__contains__, problem.steps))
    rest = problem.steps[len(fused) :]
    # The library's own C input, with a beta of 1, is added before any activation.
    if rest == [RESIDUAL.name] and set(fused) <= {ALPHA.name, BIAS.name}:
        return problem.steps, []
    return fused, rest


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    _, steps = divide_steps(problem)
    require(bool(steps), "the library takes every step")
    rest = replace(problem, dtype=result_type(problem), epilogue="+".join(steps))
    (m, n, _), (across, down) = problem.shape, _BLOCK
    run = math.gcd(evaluate(n, {}), 16 // rest.dtype.size)
    grid = (count_tiles(m, n, down, across * run, problem.batch),)
    launch = Launch("apply_steps", grid, _BLOCK, (output(rest), m, n))
    return Plan([launch], {**operand_constants(rest), "run": run, "across": across, "down": down})


REST = Family("elementwise", "matmul", template_beside(__file__), plan)
