"""The transpose that variants are compared with on the GPU."""

from autotune import Config, Device, Family, Launch, Plan, Problem

from ..launch_rules import count_tiles, template_beside
from .words import word_constants


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    rows, cols = problem.shape
    grid = (count_tiles(1, problem.batch * rows * cols, 1, 256),)
    launch = Launch(
        "transpose_reference", grid, (256,), ("input", "output", rows, cols, problem.batch)
    )
    return Plan([launch], word_constants(problem))


REFERENCE = Family("reference", "transpose", template_beside(__file__), plan)
