"""The sizes and rules of `pipeline.j2`: whether the parts fit an SM together, and their launch."""

from dataclasses import dataclass

from autotune import Device, Launch, Tensor, minimum, require
from autotune.core.plan import Scalar

from .boxes import operand_arguments
from .epilogue import TileEpilogue
from .mainloop import Mainloop
from .scheduler import Scheduler
from .tile import ROW_BYTES, SWIZZLE_PERIOD, WARPGROUP, Tile

_BARRIER_BYTES = 8
# The system takes this much of an SM's shared memory for each block.
_BLOCK_OVERHEAD = 1024
# By the number of consumers: the registers of a producer's thread, and of a consumer's.
_REGISTERS = {2: (40, 232), 3: (32, 160)}


@dataclass(frozen=True)
class Pipeline:
    tile: Tile
    mainloop: Mainloop
    epilogue: TileEpilogue
    stages: int
    resident: int
    """The blocks on each SM."""
    clusters: int
    """How many the GPU holds at once."""

    @property
    def stage_bytes(self) -> int:
        return (self.tile.left_rows + self.tile.right_rows) * ROW_BYTES

    @property
    def barrier_offset(self) -> int:
        return self.stages * self.stage_bytes + self.epilogue.shared_bytes(self.tile)

    @property
    def shared_bytes(self) -> int:
        """With room to align the first stage."""
        return SWIZZLE_PERIOD + self.barrier_offset + 2 * self.stages * _BARRIER_BYTES

    def launch(self, entry: str, a: Tensor, b: Tensor, scheduler: Scheduler) -> Launch:
        tile = self.tile
        arguments = (
            *operand_arguments(tile, a, b),
            *self.epilogue.arguments(tile),
            *tile.problem.shape,
            tile.problem.batch,
            *scheduler.arguments,
        )
        blocks = minimum(scheduler.work, self.clusters) * tile.cluster
        threads = (tile.consumers + 1) * WARPGROUP
        return Launch(entry, (blocks,), (threads,), arguments, self.shared_bytes, starts_early=True)

    def constants(self) -> dict[str, Scalar]:
        producer_registers, consumer_registers = _REGISTERS.get(self.tile.consumers, (0, 0))
        return {
            **self.tile.constants(),
            "mainloop": self.mainloop.name,
            **self.mainloop.constants,
            **self.epilogue.constants(self.tile),
            "resident": self.resident,
            "stage_bytes": self.stage_bytes,
            "epilogue_offset": self.stages * self.stage_bytes,
            "barrier_offset": self.barrier_offset,
            "producer_registers": producer_registers,
            "consumer_registers": consumer_registers,
        }


def plan_pipeline(
    tile: Tile,
    mainloop: Mainloop,
    epilogue: TileEpilogue,
    device: Device,
    stages: int,
    resident: int = 1,
) -> Pipeline:
    registers, consumers = mainloop.registers, tile.consumers
    require(stages >= 2, "a ring has 2 or more stages")
    require(registers <= (192 if consumers < 3 else 128), "the accumulators would spill registers")
    require(consumers < 3 or tile.right_rows <= 192, "one wgmma would need too many registers")
    few_registers = resident == 2 and consumers == 1 and registers <= 80
    require(resident == 1 or few_registers, "only two small blocks can share an SM's registers")

    clusters = resident * device.sm_count // tile.cluster
    pipeline = Pipeline(tile, mainloop, epilogue, stages, resident, clusters)
    in_use = resident * pipeline.shared_bytes + (resident - 1) * _BLOCK_OVERHEAD
    require(in_use <= device.shared_bytes, "the stages exceed shared memory")
    return pipeline
