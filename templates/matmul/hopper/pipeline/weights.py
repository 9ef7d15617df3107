"""The rules of `weights.j2` and `streaming.j2`: B in parts, and B ahead of the previous kernel."""

from dataclasses import dataclass

from autotune import Config, Problem, require

from ...definition.input_steps import CONSTANT_WEIGHT, is_constant, shares_of
from .tile import SLICE_ROWS, Tile

STREAMING_SPACE = {"room": [0, 1], "prefetch": [0, 4], "release": [0, 2, 4, 16]}
"""It comes first in a space, so that listing one for other problems skips it at once."""
NO_STREAMING = dict.fromkeys(STREAMING_SPACE, 0)

# With more rows, half of an SM's stages costs more than a gap between kernels.
_MOST_ROWS_WITH_ROOM = 256
_MOST_PARTS = 5


@dataclass(frozen=True)
class Streaming:
    room: int = 0
    """How many blocks of the next kernel fit beside each SM's own."""
    prefetch: int = 0
    """How many k-tiles of B go to L2 early, beyond those that the stages hold."""
    release: int = 0
    """How many are left to ask for when the next kernel may start."""


NO_ROOM = Streaming()


def plan_streaming(problem: Problem, config: Config) -> Streaming:
    """Parameters are read in the order of the spaces."""
    if not config["room"]:
        for name in ("prefetch", "release"):
            require(not config[name], f"{name} needs room for the next kernel")
        return NO_ROOM
    require(is_constant(problem), f"room needs {CONSTANT_WEIGHT}")
    require(problem.shape[0] <= _MOST_ROWS_WITH_ROOM, "so many rows need all of an SM's stages")
    # A layer's kernels share an SM only if they divide its memory between L1 and stages alike.
    require(problem.shape[0] > 1, "room is of no use beside few_rows, which serves one row")
    return Streaming(config["room"], config["prefetch"], config["release"])


def part_rows(tile: Tile) -> int:
    """How many of a tile's rows of B come from one place."""
    rows = tile.b_rows
    if tile.paired:
        return SLICE_ROWS if tile.swapped else rows // 2
    if len(shares_of(tile.problem)) == 1:
        return rows
    part = min(rows & -rows, 2 * SLICE_ROWS)
    require(rows <= _MOST_PARTS * part, "such a tile would take too many boxes from each weight")
    return part
