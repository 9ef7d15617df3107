"""wgmma with K cut into slices, for few rows or a deep K."""

from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.plan import Config, Launch, Plan, require
from autotune.model.problem import Problem
from autotune.model.symbolic import cdiv, minimum

from ..tiling import configs, template_beside
from .operands import require_aligned, tensors
from .wgmma_pipeline import SLAB, plan_pipeline, require_hopper

ADD_THREADS = 256


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    require_hopper(problem, device)
    pipeline = plan_pipeline(problem, config, device, output_slabs=0)
    a, b, c = tensors(problem)
    require_aligned(a, b, c)
    require(2 * pipeline.tiles <= pipeline.resident_clusters, "C has enough tiles without slices")
    require(k > SLAB, "K is too short to slice")
    require(ADD_THREADS % config["team"] == 0, "team must divide 256")

    # As many slices as the GPU has room for, and none of them empty.
    steps = cdiv(k, SLAB)
    slice_steps = cdiv(steps, minimum(steps, pipeline.resident_clusters // pipeline.tiles))
    slices = cdiv(steps, slice_steps)
    runs, block = m * n // 4, (ADD_THREADS // config["team"], config["team"])
    multiply = pipeline.launch(
        "matmul_slices", a, b, "partials", m, n, k, slices, slice_steps * SLAB, slices=slices
    )
    add = Launch(
        "add_slices",
        (cdiv(runs, block[0]),),
        block,
        ("partials", "c", runs, slices),
        starts_early=True,
    )
    constants = {**pipeline.constants, "runs": block[0]}
    return Plan([multiply, add], constants, workspaces={"partials": slices * m * n * 4})


SPACE = {
    "block_m": [16, 64, 128],
    "block_n": [64, 128, 256],
    "consumers": [1, 2],
    "stages": [4, 6, 8, 12],
    "cluster": [1, 2],
    "resident": [1, 2],
    "team": [1, 4, 16],
}

WGMMA_SPLIT_K = Family(
    name="wgmma_split_k",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=configs(
        SPACE,
        (16, 128, 1, 4, 1, 1, 1),
        (16, 64, 1, 8, 1, 1, 1),
        (64, 128, 1, 8, 1, 1, 1),
        (64, 64, 1, 6, 1, 1, 16),
        (128, 128, 2, 6, 1, 1, 4),
        (128, 64, 2, 8, 1, 1, 4),
    ),
    level=4,
)
