"""wgmma with K cut into slices, for few rows or a deep K."""

from functools import partial

from autotune.core.device import Device
from autotune.core.family import Family
from autotune.core.plan import Config, Plan, require
from autotune.core.problem import Problem
from autotune.core.symbolic import Size

from ..tiling import configs, template_beside
from .operands import like_c, matrices, require_aligned
from .slices import ADD_THREADS, Slices, cut_k
from .wgmma_estimate import estimate
from .wgmma_pipeline import ROW_BYTES, Pipeline, pipeline_bound, plan_pipeline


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

WGMMA_SPLIT_K = Family(
    name="wgmma_split_k",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=configs(
        SPACE,
        (16, 128, 2, 6, 1, 1, 1),
        (16, 64, 1, 8, 1, 1, 2),
        (16, 64, 1, 8, 1, 1, 16),
        (32, 64, 1, 8, 1, 1, 1),
        (32, 128, 2, 6, 1, 1, 1),
        (64, 128, 2, 8, 1, 1, 4),
        (64, 64, 1, 6, 1, 1, 2),
        (64, 64, 1, 4, 1, 1, 16),
        (64, 64, 1, 6, 1, 1, 32),
        (64, 64, 1, 12, 1, 1, 4),
        (64, 64, 1, 12, 1, 1, 2),
        (128, 128, 2, 6, 1, 1, 4),
        (128, 64, 2, 8, 1, 1, 4),
        (128, 192, 3, 5, 1, 1, 1),
    ),
    level=4,
    estimate=expected,
    least_us=partial(pipeline_bound, split=True),
)
