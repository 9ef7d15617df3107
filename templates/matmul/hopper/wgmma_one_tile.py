"""wgmma with a block for each tile, or a cluster that cuts its K into slices."""

from autotune import Config, Device, Family, Plan, Problem
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from .candidates import candidates_of
from .estimate import estimate
from .norm import IN_MAIN_LOOP
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import plan_residual, store_c_once
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Scheduler, one_tile
from .pipeline.tile import TILE_SPACE, plan_tile
from .pipeline.weights import NO_STREAMING, STREAMING_SPACE, plan_streaming


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Scheduler]:
    streaming, staged = plan_streaming(problem, config), plan_residual(problem, config)
    tile = plan_tile(problem, config, device)
    mainloop, cluster = default_mainloop(tile), plan_cluster(config)
    epilogue = store_c_once(tile, cluster.k, stages_residual=staged)
    stages, resident = config["stages"], config["resident"]
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, stages, resident, streaming)
    # Blocks that find no SM of their own take some of the next kernel's room.
    at_once = cluster.at_once(device, resident + streaming.room)
    return pipeline, one_tile(tile, cluster, at_once, bool(config["compact"]))


@IN_MAIN_LOOP.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    return pipeline.plan_alone(scheduler, bool(config["early_start"]))


@IN_MAIN_LOOP.estimate
def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device), device, bool(config["early_start"]))


def bound(problem: Problem, config: Config, device: Device) -> float:
    return wgmma_bound(problem, config, device, slices=config["cluster_k"])


SPACE = {
    **STREAMING_SPACE,
    "staged_residual": [0, 1],
    **TILE_SPACE,
    "cluster": [1, 2],
    "cluster_across": [1, 2],
    "cluster_k": [1, 2, 3, 4, 8],
    "stages": [0],
    "resident": [1, 2],
    "early_start": [0, 1],
    "compact": [0, 1],
}
_ADDED = {**NO_STREAMING, "staged_residual": 0, "compact": 0}
_config = config_factory(
    SPACE,
    **_ADDED,
    consumers=1,
    cluster=1,
    cluster_across=1,
    cluster_k=1,
    stages=0,
    resident=1,
    early_start=0,
)

WGMMA_ONE_TILE = Family(
    name="wgmma_one_tile",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=128, block_n=256, consumers=2),
        _config(block_m=128, block_n=128, consumers=2),
        _config(block_m=128, block_n=64),
        _config(block_m=128, block_n=64, compact=1),
        _config(block_m=128, block_n=64, early_start=1),
        _config(block_m=64, block_n=64, cluster_k=2),
        _config(block_m=64, block_n=64, cluster_k=4),
        _config(block_m=32, block_n=64),
        _config(block_m=16, block_n=64, cluster_k=2),
        _config(block_m=16, block_n=64, cluster_k=2, early_start=1),
        _config(block_m=8, block_n=64),
    ],
    level=4,
    estimate=expected,
    candidates=candidates_of("wgmma_one_tile", _config),
    least_us=bound,
    defaults=_ADDED,
)
