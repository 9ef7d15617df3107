"""The sizes and rules of `pipeline.j2`: whether the parts fit an SM together, and their launch."""

from dataclasses import dataclass, replace

from autotune import Device, Launch, Plan, Tensor, require
from autotune.core.plan import Scalar
from autotune.core.symbolic import Size

from ...definition.operands import like_c, matrices, may_read_c, require_aligned
from .boxes import operand_arguments
from .cluster import Cluster
from .epilogue import StoreC, TileEpilogue
from .mainloop import Mainloop
from .scheduler import Scheduler
from .tile import ROW_BYTES, WARPGROUP, Tile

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
    stages: int
    resident: int
    """The blocks on each SM."""
    at_once: Size
    """How many clusters the GPU holds."""

    @property
    def barrier_offset(self) -> int:
        return self.stages * _stage_bytes(self.tile) + self.epilogue.own_bytes

    def launch(
        self, entry: str, a: Tensor, b: Tensor, scheduler: Scheduler, starts_early: bool = True
    ) -> Launch:
        tile = self.tile
        moves_back = scheduler.tiles_may_overlap and not may_read_c(tile.problem)
        arguments = (
            *tile.problem.shape,
            tile.problem.batch,
            scheduler.arguments,
            *operand_arguments(tile, a, b, moves_back),
            *self.epilogue.arguments(),
            *scheduler.workspaces,
        )
        grid = (scheduler.grid[0] * self.cluster.blocks, *scheduler.grid[1:])
        block = (tile.consumers + 1) * WARPGROUP
        shared = _shared_bytes(tile, self.epilogue, self.stages)
        return Launch(entry, grid, (block,), arguments, shared, starts_early)

    def plan_alone(self, scheduler: Scheduler, starts_early: bool) -> Plan:
        """For a family whose only launch this is, on matrices with aligned rows."""
        a, b, _ = matrices(self.tile.problem)
        require_aligned(a, b, *like_c(self.tile.problem))
        launch = self.launch("matmul_wgmma", a, b, scheduler, starts_early)
        return Plan([launch], self.constants(scheduler), scheduler.workspaces)

    def constants(self, scheduler: Scheduler) -> dict[str, Scalar]:
        producer_registers, consumer_registers = _REGISTERS.get(self.tile.consumers, (0, 0))
        if self.mainloop.registers > 192:
            producer_registers, consumer_registers = _FOR_THE_LARGEST_TILES
        return {
            **self.tile.constants(),
            **self.cluster.constants(),
            "scheduler": scheduler.name,
            "mainloop": self.mainloop.name,
            **self.mainloop.constants,
            **self.epilogue.constants(),
            "stages": self.stages,
            "resident": self.resident,
            "stage_bytes": _stage_bytes(self.tile),
            "epilogue_offset": self.stages * _stage_bytes(self.tile),
            "barrier_offset": self.barrier_offset,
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
) -> Pipeline:
    """With 0 `stages`, it takes as many as fit."""
    few_registers = resident == 2 and tile.consumers == 1 and mainloop.registers <= 80
    require(resident == 1 or few_registers, "only two small blocks can share an SM's registers")
    room = (device.shared_bytes + _BLOCK_OVERHEAD) // resident - _BLOCK_OVERHEAD
    each = _stage_bytes(tile) + 2 * _BARRIER_BYTES
    most = (room - _shared_bytes(tile, epilogue, stages=0)) // each
    if stages > most and tile.swapped and isinstance(epilogue, StoreC) and epilogue.own_bytes:
        # Stored configs may leave a swapped tile no room for slabs.
        direct = replace(epilogue, slabs=0, own_bytes=0)
        return plan_pipeline(tile, cluster, mainloop, direct, device, stages, resident)
    stages = stages or min(max(2, most), _MOST_STAGES)
    require(stages >= 2, "a ring has 2 or more stages")
    require(stages <= most, "the stages exceed shared memory")
    require(epilogue.reused_bytes <= stages * _stage_bytes(tile), "the sums exceed the stages")
    at_once = cluster.at_once(device, resident)
    require(at_once >= 1, "the GPU has too few SMs for such a cluster")
    return Pipeline(tile, cluster, mainloop, epilogue, stages, resident, at_once)


def _stage_bytes(tile: Tile) -> int:
    return (tile.left_rows + tile.right_rows) * ROW_BYTES


def _shared_bytes(tile: Tile, epilogue: TileEpilogue, stages: int) -> int:
    barriers = (2 * stages + _OTHER_BARRIERS) * _BARRIER_BYTES
    return stages * _stage_bytes(tile) + epilogue.own_bytes + barriers
