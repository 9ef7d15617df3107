"""The sizes and rules of `pipeline.j2`: whether the parts fit an SM together, and their launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune import Device, Launch, Plan, Tensor, require
from autotune.core.plan import Argument, Scalar
from autotune.core.symbolic import Size

from ...definition.input_steps import EPS, OFFSETS, is_constant, is_grouped, shares_of
from ...definition.operands import (
    like_c,
    matrices,
    may_read_c,
    norm_weight,
    require_aligned,
    require_whole_units,
    weights,
)
from ...definition.scales import scale_arguments
from .boxes import norm_map, operand_arguments
from .cluster import Cluster
from .epilogue import StoreC, TileEpilogue
from .mainloop import Mainloop
from .scales import require_loadable_scales, scale_bytes, stage_scale_constants
from .scheduler import Scheduler
from .tile import ROW_BYTES, WARPGROUP, Tile
from .weights import NO_ROOM, Streaming, part_rows

_BARRIER_BYTES, _OTHER_BARRIERS = 8, 3
# The system takes this much of an SM's shared memory for each block.
_BLOCK_OVERHEAD = 1024
_MOST_STAGES = 16
# By the number of consumers: the registers of a producer's thread, and of a consumer's.
_REGISTERS = {2: (40, 232), 3: (32, 160)}
_FOR_THE_LARGEST_TILES = (24, 240)


@dataclass(frozen=True)
class Pipeline:
    tile: Tile
    cluster: Cluster
    mainloop: Mainloop
    epilogue: TileEpilogue
    streaming: Streaming
    stages: int
    resident: int
    """The blocks on each SM."""
    at_once: Size
    """How many clusters the GPU holds."""

    def launch(
        self,
        entry: str,
        a: Tensor,
        b: Sequence[Tensor],
        scheduler: Scheduler,
        starts_early: bool = True,
    ) -> Launch:
        tile, problem = self.tile, self.tile.problem
        require_whole_units(problem)
        require(starts_early or not self.streaming.room, "room is for kernels that start early")
        moves_back = scheduler.tiles_may_overlap and not may_read_c(problem)
        arguments: list[Argument] = [
            *tile.left_and_right(*tile.sides()),
            problem.shape[2],
            problem.batch,
            scheduler.arguments,
            *operand_arguments(tile, a, b, moves_back),
        ]
        if self.mainloop.summed_rows:
            require_aligned(norm_weight(problem))
            arguments += [norm_map(problem), EPS]
        if is_constant(problem):
            arguments += [self.streaming.prefetch, self.streaming.release]
        require_loadable_scales(tile)
        arguments += [*scale_arguments(problem), *([OFFSETS] if is_grouped(problem) else ())]
        arguments += [*self.epilogue.arguments(), *scheduler.workspaces]
        grid = (scheduler.grid[0] * self.cluster.blocks, *scheduler.grid[1:])
        block = (tile.consumers + 1) * WARPGROUP
        shared = _shared_bytes(tile, self.cluster, self.mainloop, self.epilogue, self.stages)
        return Launch(entry, grid, (block,), tuple(arguments), shared, starts_early)

    def plan_alone(self, scheduler: Scheduler, starts_early: bool) -> Plan:
        """For a family whose only launch this is, on matrices with aligned rows."""
        a, b = matrices(self.tile.problem)[0], weights(self.tile.problem)
        require_aligned(a, *b, *like_c(self.tile.problem))
        launch = self.launch("matmul_wgmma", a, b, scheduler, starts_early)
        return Plan([launch], self.constants(scheduler), scheduler.workspaces)

    def constants(self, scheduler: Scheduler) -> dict[str, Scalar]:
        tile, stages, summed_rows = self.tile, self.stages, self.mainloop.summed_rows
        producer_registers, consumer_registers = _REGISTERS.get(tile.consumers, (0, 0))
        has_more_to_do = scale_bytes(tile) or is_grouped(tile.problem)
        if self.mainloop.registers > (200 if summed_rows else 192) and not has_more_to_do:
            producer_registers, consumer_registers = _FOR_THE_LARGEST_TILES
        constant, several = is_constant(tile.problem), len(shares_of(tile.problem)) > 1
        norm_offset = stages * tile.stage_bytes + self.epilogue.own_bytes
        return {
            **tile.constants(),
            **self.cluster.constants(),
            "scheduler": scheduler.name,
            "mainloop": self.mainloop.name,
            **self.mainloop.constants,
            **stage_scale_constants(tile),
            **self.epilogue.constants(),
            "norm": summed_rows > 0,
            "summed_rows": summed_rows,
            "constant": constant,
            "plain_b": not (tile.paired or several or summed_rows or constant),
            "part_rows": part_rows(tile),
            "stages": stages,
            "resident": self.resident + self.streaming.room,
            "stage_bytes": tile.stage_bytes,
            "epilogue_offset": stages * tile.stage_bytes,
            "norm_offset": norm_offset,
            "barrier_offset": norm_offset
            + _vector_bytes(tile, self.cluster, self.mainloop, stages),
            "producer_registers": producer_registers,
            "consumer_registers": consumer_registers,
        }


def plan_pipeline(
    tile: Tile,
    cluster: Cluster,
    mainloop: Mainloop,
    epilogue: TileEpilogue,
    device: Device,
    stages: int,
    resident: int = 1,
    streaming: Streaming = NO_ROOM,
) -> Pipeline:
    """With 0 `stages`, it takes as many as fit."""
    is_multicast = cluster.down * cluster.across > 1
    require(not (streaming.room and is_multicast), "so few rows gain nothing from sharing reads")
    sharing = resident + streaming.room
    few_registers = sharing == 2 and tile.consumers == 1 and mainloop.registers <= 80
    require(sharing == 1 or few_registers, "only two small blocks can share an SM's registers")
    room = (device.shared_bytes + _BLOCK_OVERHEAD) // sharing - _BLOCK_OVERHEAD
    fixed, with_one = (_shared_bytes(tile, cluster, mainloop, epilogue, count) for count in (0, 1))
    most = (room - fixed) // (with_one - fixed)
    if stages > most and tile.swapped and isinstance(epilogue, StoreC) and epilogue.own_bytes:
        # Stored configs may leave a swapped tile no room for slabs.
        direct = replace(epilogue, slabs=0, own_bytes=0)
        return plan_pipeline(tile, cluster, mainloop, direct, device, stages, resident, streaming)
    stages = stages or min(max(2, most), _MOST_STAGES)
    require(stages >= 2, "a ring has 2 or more stages")
    require(stages <= most, "the stages exceed shared memory")
    require(epilogue.reused_bytes <= stages * tile.stage_bytes, "the sums exceed the stages")
    at_once = cluster.at_once(device, resident)
    require(at_once >= 1, "the GPU has too few SMs for such a cluster")
    return Pipeline(tile, cluster, mainloop, epilogue, streaming, stages, resident, at_once)


def _vector_bytes(tile: Tile, cluster: Cluster, mainloop: Mainloop, stages: int) -> int:
    """For a norm's weight and sums of squares, or else for scales."""
    squares = tile.consumers * cluster.k * mainloop.summed_rows * 4
    return stages * ROW_BYTES + squares if squares else stages * scale_bytes(tile)


def _shared_bytes(
    tile: Tile, cluster: Cluster, mainloop: Mainloop, epilogue: TileEpilogue, stages: int
) -> int:
    barriers = (2 * stages + _OTHER_BARRIERS) * _BARRIER_BYTES
    vectors = _vector_bytes(tile, cluster, mainloop, stages)
    return stages * tile.stage_bytes + epilogue.own_bytes + vectors + barriers
