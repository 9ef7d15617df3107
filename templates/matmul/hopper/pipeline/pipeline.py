"""The sizes and rules of `wgmma_pipeline.j2`, which the wgmma families share."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from autotune import (
    Config,
    Device,
    Launch,
    Problem,
    Tensor,
    TensorMap,
    cdiv,
    minimum,
    require,
    select,
)
from autotune.core.plan import Argument, Scalar
from autotune.core.problem import MAX_DIMENSION
from autotune.core.symbolic import Size

from ....launch_rules import count_tiles
from ...common.lower_bounds import least_us, tensor_flops
from ...definition.operands import PTX_TYPES, is_k_major, matrices, operand_constants

# As in wgmma.cuh and barriers.cuh.
WARPGROUP, BAND, ROW_BYTES, SWIZZLE_PERIOD, BARRIER_BYTES = 128, 64, 128, 1024, 8
# The system takes this much of an SM's shared memory for each block.
_BLOCK_OVERHEAD = 1024

T = TypeVar("T")


@dataclass(frozen=True)
class Pipeline:
    problem: Problem
    config: Config
    swapped: bool
    lines: tuple[int, int]
    """A tile's lines of the left operand, and of the right one."""
    through_registers: bool
    constants: dict[str, Scalar]
    shared: int
    tiles: Size
    """One for each cluster's worth of C."""
    resident_clusters: int

    @property
    def run(self) -> int:
        """How many neighbours in a row of C a thread holds."""
        return 2 if self.swapped == self.through_registers else 1

    @property
    def fills_slabs(self) -> bool:
        return not (self.swapped or self.through_registers)

    @property
    def group(self) -> Size:
        """How many rows of tiles are dealt out together.

        One wave has no order that L2 would mind, but it is up to a third slower unless
        neighbouring blocks share the longer operand.
        """
        group, (m, n, _) = int(self.config["group"]), self.problem.shape
        if self.swapped or group > 1:
            return group
        return select(self.tiles <= self.resident_clusters, select(m <= n, 8, group), group)

    def launch(self, entry: str, a: Tensor, b: Tensor, *args: Argument, slices: Size = 1) -> Launch:
        """The kernel takes tensor maps of the left and the right operand, `Edges`, then `args`."""
        operands = _in_order(list(zip((a, b), is_k_major(self.problem), strict=True)), self.swapped)
        left = self._side(*operands[0], self.lines[0], 1)
        right = self._side(*operands[1], self.lines[1], self.config["cluster"])
        edges = (left.last_tile, right.last_tile, left.box_lines, right.box_lines)
        blocks = minimum(self.tiles * slices, self.resident_clusters) * self.config["cluster"]
        threads = (self.config["consumers"] + 1) * WARPGROUP
        arguments = (left.boxes, right.boxes, edges, *args)
        return Launch(entry, (blocks,), (threads,), arguments, self.shared, starts_early=True)

    def _side(self, operand: Tensor, k_major: bool, lines: int, sharing: int) -> "_Side":
        """`sharing` blocks each ask for one of a K-major operand's boxes."""
        length = operand.shape[-2 if k_major else -1]
        # Where two tiles overlap, one might take the other's result for C's old value.
        reads_c = matrices(self.problem)[2].is_read
        last_tile = MAX_DIMENSION if reads_c else length - minimum(length, lines)
        box_lines: Size = ROW_BYTES // operand.dtype.size
        if k_major:
            unit = 1 if sharing == 1 else SWIZZLE_PERIOD // ROW_BYTES
            box_lines = minimum(lines // sharing, cdiv(length, sharing * unit) * unit)
        return _Side(box_map(operand, box_lines), last_tile, box_lines)


class _Side(NamedTuple):
    boxes: TensorMap
    last_tile: Size
    box_lines: Size


def box_map(tensor: Tensor, rows: Size) -> TensorMap:
    """Boxes whose rows are 128 bytes long. A lone matrix is a stack of one."""
    size, shape = tensor.dtype.size, (1, *tensor.shape)[-3:]
    rounds = tensor.dtype.name == "tf32" and not tensor.is_written
    return TensorMap(tensor.name, size, shape, (1, rows, ROW_BYTES // size), ROW_BYTES, rounds)


def plan_pipeline(
    problem: Problem, config: Config, device: Device, *, writes_c: bool, promotes: bool = False
) -> Pipeline:
    """With `promotes`, each stage's sums move on into ordinary registers, as float8's always do."""
    require(device.arch == "sm_90", "wgmma needs a Hopper GPU")
    require(problem.dtype.name in PTX_TYPES, f"wgmma does not take {problem.dtype.name}")
    size, stages = problem.dtype.size, config["stages"]
    consumers, cluster, resident = config["consumers"], config["cluster"], config["resident"]

    # Only the right operand comes in fewer than 64 lines, and only the left one through registers.
    swapped = config["block_m"] % BAND != 0 or (size == 4 and not is_k_major(problem)[1])
    left, right = _in_order([config["block_m"], config["block_n"]], swapped)
    left_k_major, right_k_major = _in_order(list(is_k_major(problem)), swapped)
    through_registers = size == 4 and not left_k_major
    promotes = promotes or problem.dtype.name == "float8_e4m3"
    require(size > 1 or (left_k_major and right_k_major), "8-bit operands must be laid out as nt")
    require(size == 2 or problem.layout != "tn", "32-bit operands cannot be laid out as tn")
    require(size == 2 or right_k_major, "in this layout, block_m is a multiple of 64")

    require(consumers <= 3 and cluster <= 2, "a cluster has up to 2 blocks of up to 3 consumers")
    require(stages >= 2 and max(left, right) <= 256, "2 or more stages, of up to 256 lines a side")
    require(left % (BAND * consumers) == 0, "each consumer takes a multiple of 64 lines")
    require(right % 16 == 0 or (right, cluster) == (8, 1), "tiles come in multiples of 16")
    require(
        right_k_major or right % BAND == 0, "tiles that are not K-major come in multiples of 64"
    )

    bands = left // (BAND * consumers)
    registers = (bands + promotes) * right // 2 + 16 * bands * through_registers
    require(registers <= (192 if consumers < 3 else 128), "the sums would spill registers")
    require(consumers < 3 or right <= 192, "one instruction would need too many registers")
    few_registers = resident == 2 and consumers == 1 and registers <= 80
    require(resident == 1 or few_registers, "only two small blocks can share an SM's registers")

    # Shared memory: the stages, two output slabs for each consumer, then the barriers.
    stage_bytes = (left + right) * ROW_BYTES
    output_offset = stages * stage_bytes
    slabs = 2 * consumers if writes_c and not (swapped or through_registers) else 0
    barrier_offset = output_offset + slabs * BAND * ROW_BYTES
    shared = SWIZZLE_PERIOD + barrier_offset + 2 * stages * BARRIER_BYTES
    in_use = resident * shared + (resident - 1) * _BLOCK_OVERHEAD
    require(in_use <= device.shared_bytes, "the stages exceed shared memory")

    constants = {
        **operand_constants(problem),
        "ptx_type": PTX_TYPES[problem.dtype.name],
        "swapped": swapped,
        "through_registers": through_registers,
        "promotes": promotes,
        "planes": 1,
        "cut": "",
        "left_lines": left,
        "right_lines": right,
        "block_k": ROW_BYTES // size,
        "resident": resident,
        "stage_bytes": stage_bytes,
        "output_offset": output_offset,
        "barrier_offset": barrier_offset,
    }
    rows, cols = _in_order(list(problem.shape[:2]), swapped)
    return Pipeline(
        problem,
        config,
        swapped,
        (left, right),
        through_registers,
        constants,
        shared,
        count_tiles(rows, cols, cluster * left, right, problem.batch),
        resident * device.sm_count // cluster,
    )


def pipeline_bound(problem: Problem, config: Config, device: Device, split: bool = False) -> float:
    tile = config["block_m"], config["block_n"]
    return least_us(problem, device, tile, tensor_flops(problem), split=split)


def _in_order(of_a_and_b: list[T], swapped: bool) -> list[T]:
    """As of the left and the right operand."""
    return of_a_and_b[::-1] if swapped else of_a_and_b
