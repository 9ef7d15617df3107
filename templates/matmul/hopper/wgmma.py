"""Hopper's tensor cores, fed by TMA through a ring of shared-memory stages."""

from autotune import Config, Device, Family, Plan, Problem
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from ..definition.operands import like_c, matrices, require_aligned
from .estimate import estimate
from .pipeline.epilogue import StoreC
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Persistent, persistent
from .pipeline.tile import plan_tile


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Persistent]:
    tile = plan_tile(problem, config, device)
    mainloop, epilogue = default_mainloop(tile), StoreC(is_aligned=True)
    pipeline = plan_pipeline(tile, mainloop, epilogue, device, config["stages"], config["resident"])
    return pipeline, persistent(tile, pipeline.clusters, config["group"])


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    a, b, _ = matrices(problem)
    require_aligned(a, b, *like_c(problem))
    return Plan([pipeline.launch("matmul_wgmma", a, b, scheduler)], pipeline.constants())


def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device))


SPACE = {
    "block_m": [8, 16, 32, 64, 128, 192, 256],
    "block_n": [32, 48, 64, 96, 112, 128, 160, 192, 256],
    "consumers": [1, 2, 3],
    "stages": [3, 4, 5, 6, 8, 12],
    "cluster": [1, 2],
    "resident": [1, 2],
    "group": [1, 8, 16],
}
_config = config_factory(SPACE, cluster=1, resident=1, group=8)

WGMMA = Family(
    name="wgmma",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=128, block_n=256, consumers=2, stages=4, cluster=2),
        _config(block_m=128, block_n=256, consumers=2, stages=4, group=16),
        _config(block_m=128, block_n=256, consumers=2, stages=3, group=16),
        _config(block_m=256, block_n=128, consumers=2, stages=4, cluster=2),
        _config(block_m=256, block_n=128, consumers=2, stages=4, group=16),
        _config(block_m=128, block_n=192, consumers=2, stages=4, cluster=2),
        _config(block_m=128, block_n=192, consumers=2, stages=4, group=16),
        _config(block_m=128, block_n=192, consumers=3, stages=5),
        _config(block_m=192, block_n=128, consumers=3, stages=4),
        _config(block_m=128, block_n=128, consumers=2, stages=6),
        _config(block_m=128, block_n=128, consumers=2, stages=6, cluster=2),
        _config(block_m=128, block_n=64, consumers=2, stages=8),
        _config(block_m=128, block_n=64, consumers=1, stages=8),
        _config(block_m=128, block_n=48, consumers=2, stages=8),
        _config(block_m=64, block_n=128, consumers=1, stages=8),
        _config(block_m=64, block_n=128, consumers=2, stages=8),
        _config(block_m=64, block_n=128, consumers=1, stages=8, cluster=2),
        _config(block_m=64, block_n=64, consumers=1, stages=12),
        _config(block_m=64, block_n=64, consumers=1, stages=4, resident=2, group=1),
        _config(block_m=128, block_n=64, consumers=1, stages=3, resident=2, group=1),
        _config(block_m=64, block_n=32, consumers=1, stages=12),
        _config(block_m=32, block_n=64, consumers=1, stages=12, group=1),
        _config(block_m=32, block_n=64, consumers=1, stages=8, resident=2, group=1),
        _config(block_m=16, block_n=64, consumers=1, stages=12, group=1),
        _config(block_m=16, block_n=64, consumers=1, stages=8, resident=2, group=1),
        _config(block_m=16, block_n=128, consumers=2, stages=6, group=1),
        _config(block_m=8, block_n=64, consumers=1, stages=12, group=1),
    ],
    level=4,
    estimate=expected,
    least_us=wgmma_bound,
    fallbacks=[_config(block_m=128, block_n=128, consumers=2, stages=6)],
)
