"""wgmma with K cut into slices, for few rows or a deep K."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem, require
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..common.split_k import ADD_THREADS, Slices, cut_k
from ..definition.operands import like_c, matrices, require_aligned
from .estimate import estimate
from .pipeline.pipeline import ROW_BYTES, Pipeline, pipeline_bound, plan_pipeline


def _sliced(problem: Problem, config: Config, device: Device) -> tuple[Pipeline, Slices]:
    pipeline = plan_pipeline(problem, config, device, writes_c=False)
    require(ADD_THREADS % config["team"] == 0, "team must divide 256")
    block_k = ROW_BYTES // problem.dtype.size
    room = pipeline.resident_clusters
    return pipeline, cut_k(problem, device, pipeline.tiles, room, block_k, 4, config["team"])


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline, slices = _sliced(problem, config, device)
    a, b, _ = matrices(problem)
    require_aligned(a, b)
    require_aligned(*like_c(problem), run=4)
    arguments = ("partials", *problem.shape, problem.batch, slices.count, slices.terms)
    multiply = pipeline.launch("matmul_slices", a, b, *arguments, slices=slices.count)
    constants = {**pipeline.constants, **slices.constants, "run": pipeline.run}
    return Plan([multiply, slices.add], constants, slices.workspaces)


def expected(problem: Problem, config: Config, device: Device) -> Size:
    pipeline, slices = _sliced(problem, config, device)
    return estimate(pipeline, slices=slices.count)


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
    least_us=partial(pipeline_bound, split=True),
)
