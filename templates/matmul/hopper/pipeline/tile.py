"""The sizes and rules of `tile.j2`: which operand is on the left, and how a block divides it."""

from dataclasses import dataclass
from typing import TypeVar

from autotune import Config, Device, Problem, cdiv, require
from autotune.core.plan import Scalar
from autotune.core.symbolic import Size

from ...definition.input_steps import int4_group
from ...definition.operands import (
    PTX_TYPES,
    is_gated,
    is_k_major,
    operand_constants,
)

# As in wgmma.cuh.
WARPGROUP, SLICE_ROWS, ROW_BYTES, SWIZZLE_PERIOD = 128, 64, 128, 1024

TILE_SPACE = {
    "block_m": list(range(8, 257, 8)),
    "block_n": list(range(32, 257, 16)),
    "consumers": [1, 2, 3],
}
LARGE_STAGE = 48 * 1024
"""The most bytes that four stages can each have."""
_WHOLE_SLICES = "each consumer takes a multiple of 64 rows"

T = TypeVar("T")


@dataclass(frozen=True)
class Tile:
    problem: Problem
    swapped: bool
    """Whether B is the left operand."""
    through_registers: bool
    """Whether threads must load the left operand themselves."""
    left_rows: int
    right_rows: int
    consumers: int
    ping_pong: bool
    paired: bool
    """Whether half of its rows of B are gates, and the others their ups."""

    @property
    def a_rows(self) -> int:
        return self.right_rows if self.swapped else self.left_rows

    @property
    def b_rows(self) -> int:
        return self.left_rows if self.swapped else self.right_rows

    @property
    def left_span(self) -> int:
        """How much of C's side the left operand's rows cover."""
        return self.left_rows // 2 if self.paired and self.swapped else self.left_rows

    @property
    def right_span(self) -> int:
        return self.right_rows // 2 if self.paired and not self.swapped else self.right_rows

    @property
    def block_k(self) -> int:
        if int4_group(self.problem):  # A stage must hold enough weights to be worth its barriers.
            per_k = 2 * self.right_rows + self.left_rows // 2
            return next((size for size in (256, 128) if size * per_k <= LARGE_STAGE), 64)
        return ROW_BYTES // self.problem.dtype.size

    @property
    def b_row_bytes(self) -> int:
        """In a stage."""
        return self.block_k // 2 if int4_group(self.problem) else ROW_BYTES

    @property
    def stage_bytes(self) -> int:
        return self.a_rows * self.block_k * self.problem.dtype.size + self.b_rows * self.b_row_bytes

    @property
    def row_slices(self) -> int:
        """The 64-row slices of each consumer."""
        return self.left_rows // (SLICE_ROWS * (1 if self.ping_pong else self.consumers))

    @property
    def run(self) -> int:
        """How many neighbours in a row of C a thread holds."""
        return 2 if self.swapped == self.through_registers else 1

    def left_and_right(self, of_a: T, of_b: T) -> tuple[T, T]:
        return (of_b, of_a) if self.swapped else (of_a, of_b)

    def sides(self) -> tuple[Size, Size]:
        """What the tiles' spans must cover, along the left and the right operand."""
        m, n, _ = self.problem.shape
        return self.left_and_right(m, n // 2 if self.paired else n)

    def k_tiles(self) -> Size:
        return cdiv(self.problem.shape[2], self.block_k)

    def constants(self) -> dict[str, Scalar]:
        left_k_major, right_k_major = self.left_and_right(*is_k_major(self.problem))
        return {
            **operand_constants(self.problem),
            "ptx_type": PTX_TYPES[self.problem.dtype.name],
            "swapped": self.swapped,
            "through_registers": self.through_registers,
            "left_transposed": not left_k_major,
            "right_transposed": not right_k_major,
            "left_rows": self.left_rows,
            "right_rows": self.right_rows,
            "block_k": self.block_k,
            "ping_pong": self.ping_pong,
            "paired": self.paired,
        }


def plan_tile(problem: Problem, config: Config, device: Device, *, stores_c: bool = True) -> Tile:
    """Parameters are read in the order of the spaces, which lets their listing skip the most.

    Unless it `stores_c`, a tile leaves any gate to a later kernel.
    """
    require(device.arch == "sm_90", "wgmma needs a Hopper GPU")
    require(problem.dtype.name in PTX_TYPES, f"wgmma does not take {problem.dtype.name}")
    size, block_m, block_n = problem.dtype.size, config["block_m"], config["block_n"]
    require(max(block_m, block_n) <= 256, "a tile has up to 256 rows a side")
    require(block_m % SLICE_ROWS == 0 or block_n % SLICE_ROWS == 0, _WHOLE_SLICES)
    consumers, ping_pong = config["consumers"], bool(config.get("ping_pong"))
    require(consumers <= 3, "a block has up to 3 consumers")
    require(consumers == 2 or not ping_pong, "ping-pong takes two consumers")

    # Only the right operand comes in any multiple of 8 rows, and only the left through registers.
    unit = SLICE_ROWS * (1 if ping_pong else consumers)
    a_k_major, b_k_major = is_k_major(problem)
    swapped = block_m % unit != 0 or (size == 4 and not b_k_major) or int4_group(problem) > 0
    a, b = (block_m, a_k_major), (block_n, b_k_major)
    (left, left_k_major), (right, right_k_major) = (b, a) if swapped else (a, b)
    require(size > 1 or (left_k_major and right_k_major), "8-bit operands must be laid out as nt")
    require(size == 2 or problem.layout != "tn", "32-bit operands cannot be laid out as tn")
    require(size == 2 or right_k_major, "in this layout, block_m is a multiple of 64")
    require(left % unit == 0, _WHOLE_SLICES)
    step = 8 if right == 8 or (swapped and problem.dtype.is_float) else 16
    require(right % step == 0, f"this side of a tile comes in multiples of {step}")
    require(right_k_major or right % 64 == 0, "tiles that are not K-major come in multiples of 64")
    through_registers = size == 4 and not left_k_major
    if paired := stores_c and is_gated(problem):
        # A thread must hold each gate beside its up.
        half = unit if swapped else 8 if right_k_major else SLICE_ROWS
        require(block_n % (2 * half) == 0, f"gates and ups each take multiples of {half} rows")
    return Tile(problem, swapped, through_registers, left, right, consumers, ping_pong, paired)
