"""Hopper's tensor cores, fed by TMA through a ring of shared-memory stages."""

from autotune.core.device import Device
from autotune.core.family import Family
from autotune.core.plan import Config, Plan
from autotune.core.problem import Problem
from autotune.core.symbolic import Size

from ..tiling import configs, template_beside
from .operands import like_c, matrices, require_aligned
from .wgmma_estimate import estimate
from .wgmma_output import plan_product
from .wgmma_pipeline import pipeline_bound, plan_pipeline


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline = plan_pipeline(problem, config, device, writes_c=True)
    a, b, _ = matrices(problem)
    require_aligned(a, b, *like_c(problem))
    launch, constants = plan_product(pipeline, a, b, c_is_aligned=True)
    return Plan([launch], constants)


def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(plan_pipeline(problem, config, device, writes_c=True))


SPACE = {
    "block_m": [8, 16, 32, 64, 128, 192, 256],
    "block_n": [32, 48, 64, 96, 112, 128, 160, 192, 256],
    "consumers": [1, 2, 3],
    "stages": [3, 4, 5, 6, 8, 12],
    "cluster": [1, 2],
    "resident": [1, 2],
    "group": [1, 8, 16],
}

WGMMA = Family(
    name="wgmma",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=configs(
        SPACE,
        (128, 256, 2, 4, 2, 1, 8),
        (128, 256, 2, 4, 1, 1, 16),
        (128, 256, 2, 3, 1, 1, 16),
        (256, 128, 2, 4, 2, 1, 8),
        (256, 128, 2, 4, 1, 1, 16),
        (128, 192, 2, 4, 2, 1, 8),
        (128, 192, 2, 4, 1, 1, 16),
        (128, 192, 3, 5, 1, 1, 8),
        (192, 128, 3, 4, 1, 1, 8),
        (128, 128, 2, 6, 1, 1, 8),
        (128, 128, 2, 6, 2, 1, 8),
        (128, 64, 2, 8, 1, 1, 8),
        (128, 64, 1, 8, 1, 1, 8),
        (128, 48, 2, 8, 1, 1, 8),
        (64, 128, 1, 8, 1, 1, 8),
        (64, 128, 2, 8, 1, 1, 8),
        (64, 128, 1, 8, 2, 1, 8),
        (64, 64, 1, 12, 1, 1, 8),
        (64, 64, 1, 4, 1, 2, 1),
        (128, 64, 1, 3, 1, 2, 1),
        (64, 32, 1, 12, 1, 1, 8),
        (32, 64, 1, 12, 1, 1, 1),
        (32, 64, 1, 8, 1, 2, 1),
        (16, 64, 1, 12, 1, 1, 1),
        (16, 64, 1, 8, 1, 2, 1),
        (16, 128, 2, 6, 1, 1, 1),
        (8, 64, 1, 12, 1, 1, 1),
    ),
    level=4,
    estimate=expected,
    least_us=pipeline_bound,
    fallbacks=configs(SPACE, (128, 128, 2, 6, 1, 1, 8)),
)
