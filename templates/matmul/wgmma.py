"""Hopper's tensor cores, fed by TMA through a ring of shared-memory stages."""

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.plan import Config, Plan
from autotune.model.problem import Problem

from ..tiling import configs, template_beside
from .operands import require_aligned, tensors
from .wgmma_pipeline import plan_pipeline, require_hopper, slab_map


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    require_hopper(problem, device)
    pipeline = plan_pipeline(problem, config, device, output_slabs=2)
    a, b, c = tensors(problem)
    require_aligned(a, b, c)
    launch = pipeline.launch("matmul_wgmma", a, b, slab_map(c), *problem.shape, config["group"])
    return Plan([launch], {**pipeline.constants, "plain_stores": False})


SPACE = {
    "block_m": [16, 64, 128, 256],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2],
    "stages": [3, 4, 5, 6, 8, 12],
    "cluster": [1, 2],
    "resident": [1, 2],
    "group": [1, 4, 8, 16],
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
        (256, 128, 2, 4, 2, 1, 4),
        (128, 192, 2, 4, 2, 1, 8),
        (128, 128, 2, 6, 1, 1, 8),
        (128, 64, 2, 8, 1, 1, 4),
        (64, 128, 1, 8, 1, 1, 8),
        (64, 128, 1, 8, 2, 1, 8),
        (128, 64, 2, 8, 2, 1, 8),
        (64, 64, 1, 8, 1, 1, 8),
        (64, 64, 1, 4, 1, 2, 8),
        (16, 64, 1, 8, 1, 2, 1),
        (16, 128, 1, 8, 1, 1, 1),
    ),
    level=4,
)
