"""wgmma for a mixture of experts."""

from dataclasses import replace

from autotune import Config, Device, Family, Plan, Problem, cdiv, minimum, require, select
from autotune.core.symbolic import Size

from ...launch_rules import config_factory, template_beside
from ..definition.input_steps import GROUPED_MATMUL
from .candidates import candidates_of
from .estimate import estimate
from .pipeline.cluster import Cluster
from .pipeline.epilogue import store_c
from .pipeline.mainloop import default_mainloop, trimmed
from .pipeline.pipeline import Pipeline, plan_pipeline
from .pipeline.scheduler import grouped, persistent
from .pipeline.tile import TILE_SPACE, plan_tile

_MOST_REGISTERS = 204


def _pipeline(problem: Problem, config: Config, device: Device) -> Pipeline:
    require(problem.dtype.size <= 2, f"it does not take {problem.dtype.name}")
    tile = plan_tile(problem, config, device)
    mainloop = trimmed(tile) if config["trim"] else default_mainloop(tile)
    require(mainloop.registers <= _MOST_REGISTERS, "the scheduler would spill registers")
    # Only an expert's rows can be shared: nothing says that the next tile of rows has the same B.
    down, across = tile.left_and_right(1, config["cluster"])
    epilogue = store_c(tile, is_aligned=True)
    return plan_pipeline(tile, Cluster(down, across, 1), mainloop, epilogue, device, stages=0)


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    pipeline = _pipeline(problem, config, device)
    scheduler = grouped(pipeline.tile, pipeline.cluster, pipeline.at_once)
    planned = pipeline.plan_alone(scheduler, bool(config["early_start"]))
    # To the templates, `cluster` counts only the blocks down the left operand.
    return replace(planned, constants={**planned.constants, "cluster": pipeline.cluster.down})


def expected(problem: Problem, config: Config, device: Device) -> Size:
    """As a batch whose items each have the rows of a fairly busy expert."""
    pipeline, (m, n, k) = _pipeline(problem, config, device), problem.shape
    in_use = minimum(problem.batch, cdiv(2 * m, 3))
    rows = cdiv(m, in_use)
    busy = rows + minimum(rows // 16, 32) + minimum(2 * rows, 12)
    tile = replace(pipeline.tile, problem=replace(problem, shape=(busy, n, k), batch=in_use))
    scheduler = persistent(tile, pipeline.cluster, pipeline.at_once, group=0)
    time = estimate(replace(pipeline, tile=tile), scheduler, device, bool(config["early_start"]))
    time -= time // 11  # Most experts are less busy.
    # Trimmed tiles take unequal times. Blocks drift apart, and no longer share their reads.
    return select(busy > 3 * tile.a_rows, time + time // 5, time) if config["trim"] else time


SPACE = {
    **TILE_SPACE,
    "ping_pong": [0, 1],
    "trim": [0, 1],
    "cluster": [1, 2],
    "early_start": [0, 1],
}
_config = config_factory(SPACE, consumers=2, ping_pong=0, trim=0, cluster=1, early_start=0)

WGMMA_GROUPED = Family(
    name="wgmma_grouped",
    operation=GROUPED_MATMUL,
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_m=128, block_n=256),
        _config(block_m=128, block_n=128),
        _config(block_m=160, block_n=256, trim=1),
        _config(block_m=160, block_n=128, trim=1, ping_pong=1),
        _config(block_m=32, block_n=128, consumers=1),
        _config(block_m=16, block_n=128, consumers=1),
        _config(block_m=16, block_n=64, consumers=1),
    ],
    level=4,
    estimate=expected,
    fallbacks=[_config(block_m=128, block_n=128)],
    candidates=candidates_of("wgmma_grouped", _config),
)
