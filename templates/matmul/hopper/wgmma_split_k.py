"""wgmma with K cut into slices, for a K that is too deep for a cluster."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from ..common.split_k import KSlices
from ..definition.operands import like_c, matrices, require_aligned, require_plain_operands, weights
from .candidates import candidates_of
from .estimate import estimate
from .norm import IN_FIRST_PASS
from .pipeline.cluster import plan_cluster
from .pipeline.epilogue import StorePartials
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import Scheduler, split_k
from .pipeline.tile import plan_tile


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Scheduler, KSlices]:
    require_plain_operands(problem)
    tile = plan_tile(problem, config, device, stores_c=False)
    mainloop, epilogue = default_mainloop(tile), StorePartials(tile)
    cluster, stages, resident = plan_cluster(config), config["stages"], config["resident"]
    pipeline = plan_pipeline(tile, cluster, mainloop, epilogue, device, stages, resident)
    return pipeline, *split_k(tile, cluster, pipeline.at_once, config["team"], device)


@IN_FIRST_PASS.plan
def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler, slices = _parts(problem, config, device)
    a, b = matrices(problem)[0], weights(problem)
    require_aligned(a, *b)
    require_aligned(*like_c(problem), run=4)
    multiply = pipeline.launch("matmul_slices", a, b, scheduler, bool(config["early_start"]))
    constants = pipeline.constants(scheduler) | slices.constants
    return Plan([multiply, slices.add], constants, slices.workspaces)


@IN_FIRST_PASS.estimate
def expected(problem: Problem, config: Config, device: Device) -> Size:
    pipeline, scheduler, _ = _parts(problem, config, device)
    return estimate(pipeline, scheduler, device, bool(config["early_start"]))


SPACE = {
    "block_m": [8, 16, 32, 48, 64, 80, 96, 128, 160, 192],
    "block_n": [64, 96, 128, 192, 256],
    "consumers": [1, 2, 3],
    "stages": [0],
    "cluster": [1, 2],
    "resident": [1, 2],
    "team": [1, 2, 4, 8, 16, 32],
    "early_start": [0, 1],
}
_config = config_factory(SPACE, consumers=1, stages=0, cluster=1, resident=1, early_start=0)

WGMMA_SPLIT_K = Family(
    name="wgmma_split_k",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=16, block_n=128, consumers=2, team=1),
        _config(block_m=16, block_n=64, team=2),
        _config(block_m=16, block_n=64, team=16),
        _config(block_m=32, block_n=64, team=8),
        _config(block_m=64, block_n=128, team=4),
        _config(block_m=64, block_n=64, team=2),
        _config(block_m=64, block_n=64, team=2, early_start=1),
        _config(block_m=64, block_n=64, team=32),
        _config(block_m=128, block_n=128, consumers=2, team=4),
        _config(block_m=128, block_n=64, consumers=2, team=1),
    ],
    level=4,
    estimate=expected,
    least_us=partial(wgmma_bound, split=True),
    candidates=candidates_of("wgmma_split_k", _config),
    defaults={"early_start": 1},
)
