"""wgmma with stream-K, for a C whose tiles would leave the last wave partly empty."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem, require
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from .estimate import estimate
from .norm import IN_FIRST_PASS
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import plan_residual, store_c
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Scheduler, stream_k
from .pipeline.tile import plan_tile


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Scheduler]:
    staged, tile = plan_residual(problem, config), plan_tile(problem, config, device)
    require(not tile.through_registers, "in this layout, stream-K would spill registers")
    mainloop, epilogue = (
        default_mainloop(tile),
        store_c(tile, is_aligned=True, stages_residual=staged),
    )
    cluster = plan_cluster(config)
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, config["stages"])
    return pipeline, stream_k(tile, cluster, pipeline.at_once)


@IN_FIRST_PASS.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    return pipeline.plan_alone(scheduler, bool(config["early_start"]))


@IN_FIRST_PASS.estimate
def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device), device, bool(config["early_start"]))


SPACE = {
    "staged_residual": [0, 1],
    "block_m": [8, 16, 32, 64, 96, 128, 168, 192, 200, 256],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2, 3],
    "ping_pong": [0, 1],
    "cluster": [1, 2],
    "stages": [0],
    "early_start": [0, 1],
}
_config = config_factory(SPACE, staged_residual=0, ping_pong=0, cluster=1, stages=0, early_start=0)

WGMMA_STREAM_K = Family(
    name="wgmma_stream_k",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=128, block_n=256, consumers=2),
        _config(block_m=256, block_n=128, consumers=2, cluster=2),
        _config(block_m=128, block_n=128, consumers=2, ping_pong=1),
        _config(block_m=64, block_n=128, consumers=1),
        _config(block_m=16, block_n=64, consumers=1),
    ],
    level=4,
    estimate=expected,
    least_us=partial(wgmma_bound, split=True),
    defaults={"staged_residual": 0},
)
