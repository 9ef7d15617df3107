"""The pipeline's epilogues: the shared memory, arguments and constants of each."""

from dataclasses import dataclass
from typing import Protocol

from autotune import Config, Problem, Step, cdiv, minimum, require
from autotune.core.operation import strides_of
from autotune.core.plan import Argument, Scalar

from ...definition.epilogue import epilogue_of, statements
from ...definition.input_steps import has_norm, is_grouped, scales_along_k, without
from ...definition.operands import (
    PTX_TYPES,
    matrices,
    may_read_c,
    operand_constants,
    output,
    result_type,
    step_tensors,
)
from ...definition.steps import BIAS, FLOAT32_OUTPUT, PRE_ACTIVATION, RESIDUAL
from .boxes import box_map
from .tile import LARGE_STAGE, ROW_BYTES, SLICE_ROWS, Tile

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
    stages_residual: bool = False
    has_one_buffer: bool = False
    """For each consumer's slabs, in place of two."""

    def __post_init__(self) -> None:
        fits = not (self.stages_residual and self.tile.ping_pong)
        require(fits, "in ping-pong, a residual would hold up the other consumer's stages")

    @property
    def rows_in_slabs(self) -> int:
        return self.slabs * self.slab_width

    @property
    def late_activation(self) -> Step | None:
        """One that ends the steps can follow the store of its input, which then takes slabs too."""
        steps = epilogue_of(self.tile.problem).steps
        match [step for step in steps if step is not FLOAT32_OUTPUT]:
            case [*_, stored, last] if stored is PRE_ACTIVATION and self._uses_tma:
                return last if last.is_activation and not (last.inputs or last.tensors) else None
        return None

    def arguments(self) -> tuple[Argument, ...]:
        problem, width = self.tile.problem, self.slab_width
        c, maps = matrices(problem)[2], []
        if self.stages_residual:
            [residual] = step_tensors(problem, ["element"])
            maps.append(box_map(residual, minimum(problem.shape[0], self.tile.a_rows)))
        if self._uses_tma:
            box = (width, ROW_BYTES) if self.tile.swapped else (SLICE_ROWS, width * c.dtype.size)
            staged = step_tensors(problem, ["element"]) if self.late_activation else []
            maps += [box_map(tensor, *box) for tensor in (c, *staged)]
        return (*maps, output(problem), strides_of(c))

    def constants(self) -> dict[str, Scalar]:
        result, late = result_type(self.tile.problem), self.late_activation
        of_rows = epilogue_of(self.tile.problem).constants["row_tensors"]
        return {
            **({"one_buffer": True} if self.has_one_buffer else {}),
            **({"held_rows": of_rows} if of_rows else {}),
            "run": self.tile.run if self.is_aligned else 1,
            "held_columns": epilogue_of(self.tile.problem).constants["column_tensors"],
            "stored_rows": self.stored_rows,
            "slabs": self.slabs,
            "slab_width": self.slab_width,
            "tma_stores": self._uses_tma,
            "staged_residual": int(self.stages_residual),
            "late_activation": statements([late] if late else [], {}, ""),
            **(self._other_steps(RESIDUAL) if self.stages_residual else {}),
            **(self._other_steps(PRE_ACTIVATION, late) if late else {}),
            "reuses_stages": not self.own_bytes,
            "slice_bytes": self.reused_bytes * SLICE_ROWS // self.tile.left_rows,
            "result_ptx_type": PTX_TYPES[result.name] if result.size == 2 else "",
        }

    def _other_steps(self, *taken: Step) -> dict[str, Scalar]:
        """What `Epilogue` is left to apply."""
        others = operand_constants(without(self.tile.problem, *(step.name for step in taken)))
        return {name: others[name] for name in ("epilogue", "product_tensors", "step_statements")}

    @property
    def _uses_tma(self) -> bool:
        return self.is_aligned and self.slabs > 0 and not is_grouped(self.tile.problem)


def can_stage_residual(problem: Problem) -> bool:
    """`residual.j2` adds it before any other step, so those may only add too."""
    only_adds = epilogue_of(problem).steps in ((RESIDUAL,), (BIAS, RESIDUAL))
    return only_adds and not has_norm(problem) and problem.dtype.size == 2


def plan_residual(problem: Problem, config: Config) -> bool:
    """Whether it is staged."""
    if is_staged := bool(config["staged_residual"]):
        require(
            can_stage_residual(problem), "only a 16-bit residual, alone or after a bias, is staged"
        )
    return is_staged


def store_c(tile: Tile, *, is_aligned: bool, stages_residual: bool = False) -> StoreC:
    """With slab buffers for each consumer, since the stages are filling for the next tile."""
    slabs, width, slab_bytes = _slabs(tile, tile.right_span, is_aligned)
    # Threads copy a grouped slab at once. Beside large stages, scales need the second one's room.
    is_tight = scales_along_k(tile.problem) and tile.stage_bytes >= LARGE_STAGE and is_aligned
    has_one = is_grouped(tile.problem) or is_tight
    own_bytes = (2 - has_one) * tile.consumers * slab_bytes if slabs else 0
    rows = tile.right_span
    return StoreC(tile, is_aligned, rows, slabs, width, own_bytes, 0, stages_residual, has_one)


def store_c_once(tile: Tile, k_slices: int, *, stages_residual: bool) -> StoreC:
    """For a block's only tile. It stores one of `k_slices` parts, as in `epilogue_cluster_k.j2`."""
    require(k_slices == 1 or not tile.paired, "a cluster's parts would part gates from their ups")
    rows = cdiv(tile.right_span, 8 * k_slices) * 8
    is_safe = rows * k_slices == tile.right_span or not may_read_c(tile.problem)
    require(is_safe, "to read C, the blocks that share a tile must divide it evenly")
    slabs, width, slab_bytes = _slabs(tile, rows, is_aligned=True)
    received = k_slices * rows * SLICE_ROWS * 4 if k_slices > 1 else 0
    reused_bytes = max(received, slabs * slab_bytes) * tile.left_rows // SLICE_ROWS
    return StoreC(tile, True, rows, slabs, width, 0, reused_bytes, stages_residual)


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
        return {"run": self.tile.run, "tma_stores": False, "staged_residual": 0, "held_columns": ""}
