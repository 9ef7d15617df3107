"""The sizes and rules of `wgmma_pipeline.j2`, which the wgmma families share."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.model.device import Device
from autotune.model.operation import Tensor
from autotune.model.plan import Argument, Config, Launch, Scalar, TensorMap, require
from autotune.model.problem import Problem
from autotune.model.symbolic import Size, minimum

from ..tiling import count_tiles
from .operands import PTX_TYPES, operand_constants

# As in wgmma.cuh and barriers.cuh.
WARPGROUP, SLAB, SLAB_ROW_BYTES, SWIZZLE_PERIOD, BARRIER_BYTES = 128, 64, 128, 1024, 8
# The system takes this much of an SM's shared memory for each block.
_BLOCK_OVERHEAD = 1024


@dataclass(frozen=True)
class Pipeline:
    config: Config
    constants: Mapping[str, Scalar]
    shared: int
    tiles: Size
    """One for each cluster's worth of C."""
    resident_clusters: int

    def launch(self, entry: str, a: Tensor, b: Tensor, *args: Argument, slices: Size = 1) -> Launch:
        """The kernel takes tensor maps of A and B, and then `args`."""
        maps = slab_map(a, min(SLAB, self.config["block_m"])), slab_map(b)
        blocks = minimum(self.tiles * slices, self.resident_clusters) * self.config["cluster"]
        threads = (self.config["consumers"] + 1) * WARPGROUP
        return Launch(entry, (blocks,), (threads,), (*maps, *args), self.shared, starts_early=True)


def require_hopper(problem: Problem, device: Device) -> None:
    require(device.arch == "sm_90", "wgmma needs a Hopper GPU")
    require(problem.dtype.name in PTX_TYPES, "wgmma takes bfloat16 and float16")


def slab_map(tensor: Tensor, rows: int = SLAB) -> TensorMap:
    return TensorMap(tensor.name, 2, tensor.shape, (rows, SLAB), swizzle_bytes=SLAB_ROW_BYTES)


def plan_pipeline(problem: Problem, config: Config, device: Device, output_slabs: int) -> Pipeline:
    """`output_slabs` is how many slabs of shared memory each consumer stages C in."""
    m, n, _ = problem.shape
    block_m, block_n, stages = config["block_m"], config["block_n"], config["stages"]
    consumers, cluster, resident = config["consumers"], config["cluster"], config["resident"]

    require(
        consumers <= 2 and cluster <= 2 and stages >= 2, "up to 2 consumers and blocks; 2+ stages"
    )
    require(block_n % SLAB == 0 and block_n <= 256, "block_n is 64, 128, 192 or 256")
    if block_m < SLAB:
        require(block_m % 8 == 0 and consumers == cluster == 1, "a short tile has one consumer")
        require(problem.layout[0] == "n", "a short tile needs A stored by rows")
        require(m <= block_m, "a short tile must hold every row")
    else:
        require(block_m % (SLAB * consumers) == 0, "each consumer takes a multiple of 64 rows")
    sums = max(SLAB, block_m) * block_n // (consumers * WARPGROUP)
    require(sums <= 192, "the sums would spill registers")
    few_registers = resident == 2 and consumers == 1 and sums <= 64
    require(resident == 1 or few_registers, "only two small blocks can share an SM's registers")

    # Shared memory: the stages, the output slabs, then the barriers.
    stage_bytes = (block_m + block_n) * SLAB_ROW_BYTES
    output_offset = stages * stage_bytes
    barrier_offset = output_offset + consumers * output_slabs * SLAB * SLAB_ROW_BYTES
    shared = SWIZZLE_PERIOD + barrier_offset + 2 * stages * BARRIER_BYTES
    in_use = resident * shared + (resident - 1) * _BLOCK_OVERHEAD
    require(in_use <= device.shared_bytes, "the stages exceed shared memory")

    constants = {
        **operand_constants(problem),
        "ptx_type": PTX_TYPES[problem.dtype.name],
        "stage_bytes": stage_bytes,
        "output_offset": output_offset,
        "barrier_offset": barrier_offset,
    }
    tiles = count_tiles(m, n, cluster * block_m, block_n)
    return Pipeline(config, constants, shared, tiles, resident * device.sm_count // cluster)
