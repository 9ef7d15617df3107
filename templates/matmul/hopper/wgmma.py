"""Hopper's tensor cores, fed by TMA through a ring of shared-memory stages."""

from autotune import Config, Device, Family, Plan, Problem
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from .candidates import candidates_of
from .estimate import estimate
from .norm import IN_MAIN_LOOP
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import plan_residual, store_c
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Scheduler, persistent
from .pipeline.tile import TILE_SPACE, plan_tile
from .pipeline.weights import NO_STREAMING, STREAMING_SPACE, plan_streaming


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Scheduler]:
    streaming, staged = plan_streaming(problem, config), plan_residual(problem, config)
    tile = plan_tile(problem, config, device)
    mainloop, epilogue = (
        default_mainloop(tile),
        store_c(tile, is_aligned=True, stages_residual=staged),
    )
    cluster, stages, resident = plan_cluster(config), config["stages"], config["resident"]
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, stages, resident, streaming)
    return pipeline, persistent(tile, cluster, pipeline.at_once, config["group"])


@IN_MAIN_LOOP.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    return pipeline.plan_alone(scheduler, bool(config["early_start"]))


@IN_MAIN_LOOP.estimate
def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device), device, bool(config["early_start"]))


SPACE = {
    **STREAMING_SPACE,
    "staged_residual": [0, 1],
    **TILE_SPACE,
    "ping_pong": [0, 1],
    "cluster": [1, 2],
    "cluster_across": [1, 2],
    "stages": [0],
    "resident": [1, 2],
    "group": [0],
    "early_start": [0, 1],
}
_ADDED = {**NO_STREAMING, "staged_residual": 0, "ping_pong": 0, "cluster_across": 1}
_config = config_factory(SPACE, **_ADDED, cluster=1, stages=0, resident=1, group=0, early_start=0)

WGMMA = Family(
    name="wgmma",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=128, block_n=256, consumers=2),
        _config(block_m=128, block_n=256, consumers=2, cluster=2),
        _config(block_m=256, block_n=128, consumers=2),
        _config(block_m=256, block_n=128, consumers=2, cluster=2),
        _config(block_m=128, block_n=192, consumers=2),
        _config(block_m=128, block_n=192, consumers=2, ping_pong=1),
        _config(block_m=192, block_n=128, consumers=3),
        _config(block_m=128, block_n=128, consumers=2, early_start=1),
        _config(block_m=128, block_n=128, consumers=2, ping_pong=1),
        _config(block_m=128, block_n=64, consumers=2, ping_pong=1),
        _config(block_m=128, block_n=64, consumers=1, resident=2),
        _config(block_m=64, block_n=128, consumers=1),
        _config(block_m=64, block_n=64, consumers=1),
        _config(block_m=32, block_n=64, consumers=1, resident=2),
        _config(block_m=16, block_n=128, consumers=2),
        _config(block_m=16, block_n=64, consumers=1),
    ],
    level=4,
    estimate=expected,
    least_us=wgmma_bound,
    fallbacks=[_config(block_m=128, block_n=128, consumers=2)],
    candidates=candidates_of("wgmma", _config),
    defaults={**_ADDED, "early_start": 1},
)
