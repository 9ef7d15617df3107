"""wgmma with K cut into slices, for few rows or a deep K."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.lower_bounds import wgmma_bound
from ..definition.operands import like_c, matrices, require_aligned
from .estimate import estimate
from .pipeline.epilogue import StorePartials
from .pipeline.mainloop import default_mainloop
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import SplitK, split_k
from .pipeline.tile import plan_tile


def _parts(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, SplitK]:
    tile = plan_tile(problem, config, device)
    mainloop, epilogue = default_mainloop(tile), StorePartials()
    pipeline = plan_pipeline(tile, mainloop, epilogue, device, config["stages"], config["resident"])
    return pipeline, split_k(tile, pipeline.clusters, config["team"], device)


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, scheduler = _parts(problem, config, device)
    a, b, _ = matrices(problem)
    require_aligned(a, b)
    require_aligned(*like_c(problem), run=4)
    multiply, slices = pipeline.launch("matmul_slices", a, b, scheduler), scheduler.slices
    return Plan([multiply, slices.add], pipeline.constants() | slices.constants, slices.workspaces)


def expected(problem: Problem, config: Config, device: Device) -> Size:
    return estimate(*_parts(problem, config, device))


SPACE = {
    "block_m": [8, 16, 32, 64, 128],
    "block_n": [64, 128, 192, 256],
    "consumers": [1, 2, 3],
    "stages": [4, 5, 6, 8, 12],
    "cluster": [1, 2],
    "resident": [1, 2],
    "team": [1, 2, 4, 8, 16, 32],
}
_config = config_factory(SPACE, cluster=1, resident=1)

WGMMA_SPLIT_K = Family(
    name="wgmma_split_k",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=16, block_n=128, consumers=2, stages=6, team=1),
        _config(block_m=16, block_n=64, consumers=1, stages=8, team=2),
        _config(block_m=16, block_n=64, consumers=1, stages=8, team=16),
        _config(block_m=32, block_n=64, consumers=1, stages=8, team=1),
        _config(block_m=32, block_n=128, consumers=2, stages=6, team=1),
        _config(block_m=64, block_n=128, consumers=2, stages=8, team=4),
        _config(block_m=64, block_n=64, consumers=1, stages=6, team=2),
        _config(block_m=64, block_n=64, consumers=1, stages=4, team=16),
        _config(block_m=64, block_n=64, consumers=1, stages=6, team=32),
        _config(block_m=64, block_n=64, consumers=1, stages=12, team=4),
        _config(block_m=64, block_n=64, consumers=1, stages=12, team=2),
        _config(block_m=128, block_n=128, consumers=2, stages=6, team=4),
        _config(block_m=128, block_n=64, consumers=2, stages=8, team=4),
        _config(block_m=128, block_n=192, consumers=3, stages=5, team=1),
    ],
    level=4,
    estimate=expected,
    least_us=partial(wgmma_bound, split=True),
)
