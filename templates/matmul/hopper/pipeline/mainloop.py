"""The main loops, and what each needs of a thread's registers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autotune import Problem, cdiv, require
from autotune.core.plan import Scalar

from ...definition.input_steps import has_norm, has_zero_points, int4_group, is_blockwise
from .scales import scale_unit
from .tile import SLICE_ROWS, Tile


@dataclass(frozen=True)
class Mainloop:
    name: str
    """Its template is `mainloop_NAME.j2`, which defines `NameMainloop`."""
    registers: int
    """Those of a consumer's thread that hold accumulators and operands."""
    constants: Mapping[str, Scalar] = field(default_factory=dict)
    summed_rows: int = 0
    """How many rows of A each consumer adds up the squares of."""


def plain(tile: Tile) -> Mainloop:
    return _fitted(tile, "plain", 0, most=208)


def register(tile: Tile) -> Mainloop:
    """A stage's fragments of the left operand take 16 registers for each 64-row slice."""
    return _fitted(tile, "register", 16 * tile.row_slices)


def takes_norm(problem: Problem) -> bool:
    """Only bfloat16 has the range for an operand times the norm's weight, without its factor."""
    return problem.dtype.name == "bfloat16" and problem.layout == "nt" and not int4_group(problem)


def norm(tile: Tile) -> Mainloop:
    """Beside the fragments, a thread holds some of the norm's weight, and its sums of squares."""
    rows = tile.right_rows if tile.swapped else tile.row_slices * SLICE_ROWS
    sums = cdiv(rows, 16) + 4 if tile.swapped else 2 * tile.row_slices
    return replace(_fitted(tile, "norm", 16 * tile.row_slices + sums, most=204), summed_rows=rows)


def promoted(tile: Tile) -> Mainloop:
    """The tensor cores have one more slice's worth of accumulators to themselves."""
    require(not tile.ping_pong, "promotion needs both consumers at work at once")
    return _fitted(tile, "promoted", tile.right_rows // 2, most=208)


def blockwise(tile: Tile) -> Mainloop:
    """Beside that, one slice's factors. Swapped, the next one's scales are as many again."""
    factors = tile.right_rows // 2 if tile.swapped else 2 * tile.right_rows // scale_unit(tile)
    require(not tile.ping_pong, "promotion needs both consumers at work at once")
    return _fitted(tile, "blockwise", tile.right_rows // 2 + factors, most=208)


def int4(tile: Tile) -> Mainloop:
    """For each slice: a stage's words and scales, and two batches of fragments."""
    runs, groups = tile.block_k // 32, cdiv(tile.block_k, int4_group(tile.problem))
    batch = min(2, runs // 2) if tile.row_slices == 1 else 1
    held = 2 * runs + 2 * groups * (1 + has_zero_points(tile.problem)) + 16 * batch
    loop = _fitted(tile, "int4", held * tile.row_slices, most=208)
    return replace(loop, constants={"batch_runs": batch})


def trimmed(tile: Tile) -> Mainloop:
    """The plain loop at a few narrower widths too."""
    require(tile.swapped and tile.problem.dtype.size == 2, "only a swapped 16-bit tile is trimmed")
    require(tile.right_rows >= SLICE_ROWS, "so narrow a tile waits for memory anyway")
    step = cdiv(tile.right_rows, 80) * 8
    widths = " ".join(str(tile.right_rows - step * fewer) for fewer in (5, 4, 3, 2, 1))
    return replace(plain(tile), name="trimmed", constants={"widths": widths})


def planes(tile: Tile, cut: str, count: int) -> Mainloop:
    """For operands that were cut into `count` planes, of `halves` or of `bytes`."""
    constants: dict[str, Scalar] = {"cut": cut, "planes": count}
    if cut == "halves":
        return Mainloop("planes", promoted(tile).registers, constants)
    # Only unsigned bytes add up to the whole number.
    constants |= {"ptx_type": "u8", "element": "unsigned char"}
    return Mainloop("planes", _fitted(tile, "plain", 0).registers, constants)


def default_mainloop(tile: Tile) -> Mainloop:
    """The one for operands that are not cut into planes."""
    if tile.problem.dtype.name == "float8_e4m3":
        return blockwise(tile) if is_blockwise(tile.problem) else promoted(tile)
    if int4_group(tile.problem):
        return int4(tile)
    if has_norm(tile.problem):
        return norm(tile)
    return register(tile) if tile.through_registers else plain(tile)


def _fitted(tile: Tile, name: str, other_registers: int, most: int = 192) -> Mainloop:
    """`most` is what a thread can spare with one or two consumers."""
    registers, consumers = tile.row_slices * tile.right_rows // 2 + other_registers, tile.consumers
    require(registers <= (most if consumers < 3 else 128), "the accumulators would spill registers")
    require(consumers < 3 or tile.right_rows <= 192, "one wgmma would need too many registers")
    return Mainloop(name, registers)
