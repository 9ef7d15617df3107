"""The main loops, and what each needs of a thread's registers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autotune import Problem, cdiv, require
from autotune.core.plan import Scalar

from ...definition.input_steps import has_norm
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
    return problem.dtype.name == "bfloat16" and problem.layout == "nt"


def norm(tile: Tile) -> Mainloop:
    """Beside the fragments, a thread holds some of the norm's weight, and its sums of squares."""
    rows = tile.right_rows if tile.swapped else tile.row_slices * SLICE_ROWS
    sums = cdiv(rows, 16) + 4 if tile.swapped else 2 * tile.row_slices
    return replace(_fitted(tile, "norm", 16 * tile.row_slices + sums, most=204), summed_rows=rows)


def promoted(tile: Tile) -> Mainloop:
    """The tensor cores have one more slice's worth of accumulators to themselves."""
    require(not tile.ping_pong, "promotion needs both consumers at work at once")
    return _fitted(tile, "promoted", tile.right_rows // 2, most=208)


def planes(tile: Tile, cut: str, count: int) -> Mainloop:
    """For operands that were cut into `count` planes, of `halves` or of `bytes`."""
    constants: dict[str, Scalar] = {"cut": cut, "planes": count}
    if cut == "halves":
        return Mainloop("planes", promoted(tile).registers, constants)
    # Only unsigned bytes add up to the whole number.
    constants |= {"ptx_type": "u8", "element": "unsigned char"}
    return Mainloop("planes", _fitted(tile, "plain", 0).registers, constants)


def default_mainloop(tile: Tile) -> Mainloop:
    """The one for operands that are multiplied as they are."""
    if tile.problem.dtype.name == "float8_e4m3":
        return promoted(tile)
    if has_norm(tile.problem):
        return norm(tile)
    return register(tile) if tile.through_registers else plain(tile)


def _fitted(tile: Tile, name: str, other_registers: int, most: int = 192) -> Mainloop:
    """`most` is what a thread can spare with one or two consumers."""
    registers, consumers = tile.row_slices * tile.right_rows // 2 + other_registers, tile.consumers
    require(registers <= (most if consumers < 3 else 128), "the accumulators would spill registers")
    require(consumers < 3 or tile.right_rows <= 192, "one wgmma would need too many registers")
    return Mainloop(name, registers)
