"""The float64 product that variants are compared with on the GPU."""

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.plan import Config, Launch, Plan
from autotune.model.problem import Problem

from ..tiling import count_tiles, template_beside
from .operands import arguments, operand_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, _ = problem.shape
    launch = Launch("matmul_reference", (count_tiles(m, n, 64, 64),), (16, 16), arguments(problem))
    exact = "double" if problem.dtype.is_float else "unsigned"
    return Plan([launch], {**operand_constants(problem), "exact": exact})


REFERENCE = Family("reference", "matmul", template_beside(__file__), plan)
