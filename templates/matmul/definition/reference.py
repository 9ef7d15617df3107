"""The float64 product that variants are compared with on the GPU."""

from autotune import Config, Device, Family, Launch, Plan, Problem

from ...launch_rules import count_tiles, template_beside
from .operands import SCALES, coefficients, is_scaled, operand_constants

NULL = 0


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    arguments = (
        *("a", "b", "c"),
        "old_c" if "beta" in problem.steps else NULL,
        "bias" if "bias" in problem.steps else NULL,
        *(SCALES if is_scaled(problem) else (NULL, NULL)),
        float(coefficients(problem).get("alpha", 1)),
        float(coefficients(problem).get("beta", 0)),
        *(m, n, k),
    )
    grid = (count_tiles(m, n, 64, 64, problem.batch),)
    exact = "double" if problem.dtype.is_float else "unsigned"
    constants = {**operand_constants(problem), "exact": exact}
    return Plan([Launch("matmul_reference", grid, (16, 16), arguments)], constants)


REFERENCE = Family("reference", "matmul", template_beside(__file__), plan)
