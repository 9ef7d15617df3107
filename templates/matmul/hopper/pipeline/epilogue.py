"""The pipeline's epilogues: the shared memory, arguments and constants of each."""

from dataclasses import dataclass
from typing import Protocol

from autotune import Config, Problem, cdiv, require
from autotune.core.operation import strides_of
from autotune.core.plan import Argument, Scalar

from ...definition.epilogue import epilogue_of
from ...definition.input_steps import has_norm
from ...definition.operands import PTX_TYPES, matrices, may_read_c, output, result_type
from ...definition.steps import BIAS, RESIDUAL
from .boxes import box_map
from .tile import ROW_BYTES, SLICE_ROWS, Tile

# Up to this many rows of the right operand leave sooner straight from the registers.
_FEW_ROWS = 16


class TileEpilogue(Protocol):
    @property
    def own_bytes(self) -> int:
        """Of shared memory beside the stages."""

    @property
    def reused_bytes(self) -> int:
        """Of the stages, once the main loop is done with them."""

    @property
    def stored_rows(self) -> int:
        """How many of the right operand's rows one block stores."""

    @property
    def rows_in_slabs(self) -> int:
        """Those that two slabs hold count twice."""

    def arguments(self) -> tuple[Argument, ...]: ...

    def constants(self) -> dict[str, Scalar]: ...


@dataclass(frozen=True)
class StoreC:
    """As in `epilogue_c.j2`."""

    tile: Tile
    is_aligned: bool
    """Whether C's rows are, so that TMA can write them."""
    stored_rows: int
    slabs: int
    slab_width: int
    own_bytes: int
    reused_bytes: int
    preloads: bool = False
    """Whether the accumulators start from the bias and the residual."""

    @property
    def rows_in_slabs(self) -> int:
        return self.slabs * self.slab_width

    def arguments(self) -> tuple[Argument, ...]:
        c, width = matrices(self.tile.problem)[2], self.slab_width
        destination = (output(self.tile.problem), strides_of(c))
        if not self._uses_tma:
            return destination
        box = (width, ROW_BYTES) if self.tile.swapped else (SLICE_ROWS, width * c.dtype.size)
        return (box_map(c, *box), *destination)

    def constants(self) -> dict[str, Scalar]:
        result = result_type(self.tile.problem)
        return {
            "run": self.tile.run if self.is_aligned else 1,
            "stored_rows": self.stored_rows,
            "slabs": self.slabs,
            "slab_width": self.slab_width,
            "tma_stores": self._uses_tma,
            "preload": int(self.preloads),
            "reuses_stages": not self.own_bytes,
            "slice_bytes": self.reused_bytes * SLICE_ROWS // self.tile.left_rows,
            "result_ptx_type": PTX_TYPES[result.name] if result.size == 2 else "",
        }

    @property
    def _uses_tma(self) -> bool:
        return self.is_aligned and self.slabs > 0


def plan_preload(problem: Problem, config: Config) -> bool:
    if preloads := bool(config["preload"]):
        steps = epilogue_of(problem).steps
        only_adds = bool(steps) and all(step in (BIAS, RESIDUAL) for step in steps)
        require(only_adds and not has_norm(problem), "only a bias and a residual can be preloaded")
        # The tensor cores then add to them, and truncate.
        require(problem.dtype.size == 2, "preloading is too inexact for this type")
    return preloads


def store_c(tile: Tile, *, is_aligned: bool, preloads: bool = False) -> StoreC:
    """With two slab buffers for each consumer, since the stages are filling for the next tile."""
    slabs, width, slab_bytes = _slabs(tile, tile.right_span, is_aligned)
    own_bytes = 2 * tile.consumers * slab_bytes if slabs else 0
    return StoreC(tile, is_aligned, tile.right_span, slabs, width, own_bytes, 0, preloads)


def store_c_once(tile: Tile, k_slices: int, *, preloads: bool) -> StoreC:
    """For a block's only tile. It stores one of `k_slices` parts, as in `epilogue_cluster_k.j2`."""
    require(k_slices == 1 or not tile.paired, "a cluster's parts would part gates from their ups")
    rows = cdiv(tile.right_span, 8 * k_slices) * 8
    is_safe = rows * k_slices == tile.right_span or not may_read_c(tile.problem)
    require(is_safe, "to read C, the blocks that share a tile must divide it evenly")
    slabs, width, slab_bytes = _slabs(tile, rows, is_aligned=True)
    received = k_slices * rows * SLICE_ROWS * 4 if k_slices > 1 else 0
    reused_bytes = max(received, slabs * slab_bytes) * tile.left_rows // SLICE_ROWS
    return StoreC(tile, True, rows, slabs, width, 0, reused_bytes, preloads)


def _slabs(tile: Tile, rows: int, is_aligned: bool) -> tuple[int, int, int]:
    """How many slabs hold these rows of the right operand, how many each, and in how many bytes."""
    size = result_type(tile.problem).size
    if tile.through_registers or (tile.swapped and not (is_aligned and size == 2)):
        return 0, 0, 0  # Their accumulators are not where a slab wants them.
    if tile.swapped:
        count = cdiv(rows, SLICE_ROWS)
        width = cdiv(rows, 8 * count) * 8
        return count * (rows > _FEW_ROWS), width, width * ROW_BYTES
    width = ROW_BYTES // size
    if _FEW_ROWS < rows < width and is_aligned and size == 2:
        return 1, rows, SLICE_ROWS * rows * size
    overlapping = is_aligned and rows > width and rows % width > _FEW_ROWS
    return rows // width + overlapping, width, SLICE_ROWS * ROW_BYTES


@dataclass(frozen=True)
class StorePartials:
    """As in `epilogue_partials.j2`."""

    tile: Tile
    own_bytes = reused_bytes = rows_in_slabs = 0

    @property
    def stored_rows(self) -> int:
        return self.tile.right_rows

    def arguments(self) -> tuple[Argument, ...]:
        return ("partials",)

    def constants(self) -> dict[str, Scalar]:
        return {"run": self.tile.run, "tma_stores": False, "preload": 0}
