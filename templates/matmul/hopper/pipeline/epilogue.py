"""The pipeline's epilogues: the shared memory, arguments and constants of each."""

from dataclasses import dataclass
from typing import Protocol

from autotune.core.plan import Argument, Scalar

from ...definition.operands import PTX_TYPES, matrices, output, result_type
from .boxes import box_map
from .tile import ROW_BYTES, SLICE_ROWS, Tile


class TileEpilogue(Protocol):
    def shared_bytes(self, tile: Tile) -> int: ...

    def slabs(self, tile: Tile) -> int:
        """How many slabs of each 64-row slice leave by way of shared memory."""

    def arguments(self, tile: Tile) -> tuple[Argument, ...]: ...

    def constants(self, tile: Tile) -> dict[str, Scalar]: ...


@dataclass(frozen=True)
class StoreC:
    """As in `epilogue_c.j2`."""

    is_aligned: bool
    """Whether C's rows are, so that TMA can write them."""

    def shared_bytes(self, tile: Tile) -> int:
        return 2 * tile.consumers * SLICE_ROWS * ROW_BYTES if _can_fill_slabs(tile) else 0

    def slabs(self, tile: Tile) -> int:
        row_bytes = tile.right_rows * result_type(tile.problem).size
        return row_bytes // ROW_BYTES if _can_fill_slabs(tile) else 0

    def arguments(self, tile: Tile) -> tuple[Argument, ...]:
        if self._uses_tma(tile):
            return (box_map(matrices(tile.problem)[2], SLICE_ROWS), output(tile.problem))
        return (output(tile.problem),)

    def constants(self, tile: Tile) -> dict[str, Scalar]:
        result = result_type(tile.problem)
        return {
            "run": tile.run if self.is_aligned else 1,
            "slabs": self.slabs(tile),
            "tma_stores": self._uses_tma(tile),
            "result_ptx_type": PTX_TYPES[result.name] if result.size == 2 else "",
        }

    def _uses_tma(self, tile: Tile) -> bool:
        return self.is_aligned and self.slabs(tile) > 0


class StorePartials:
    """As in `epilogue_partials.j2`."""

    def shared_bytes(self, tile: Tile) -> int:
        return 0

    def slabs(self, tile: Tile) -> int:
        return 0

    def arguments(self, tile: Tile) -> tuple[Argument, ...]:
        return ("partials",)

    def constants(self, tile: Tile) -> dict[str, Scalar]:
        return {"run": tile.run}


def _can_fill_slabs(tile: Tile) -> bool:
    """Only wgmma's own layout of the accumulators has rows of C where a slab wants them."""
    return not (tile.swapped or tile.through_registers)
