"""The sizes and rules of `stage_scales.j2` and `scale_loader.j2`."""

import math

from autotune import cdiv, require
from autotune.core.plan import Scalar

from ...definition.input_steps import (
    SCALE_BLOCK,
    has_zero_points,
    int4_group,
    is_blockwise,
    scales_along_k,
)
from ...definition.operands import require_aligned
from ...definition.scales import b_scales, zero_points
from .tile import Tile
from .weights import part_rows

_INT4_UNIT = 8  # Their scales fill 16 bytes.


def scale_unit(tile: Tile) -> int:
    """How many rows of B have their scales loaded together. A tile begins on a multiple of it."""
    if is_blockwise(tile.problem):
        return math.gcd(part_rows(tile), SCALE_BLOCK)
    return _INT4_UNIT if int4_group(tile.problem) else 1


def scale_bytes(tile: Tile) -> int:
    """Of one stage."""
    if group := int4_group(tile.problem):
        return cdiv(tile.block_k, group) * tile.b_rows * (2 + has_zero_points(tile.problem))
    floats = tile.a_rows + tile.b_rows // scale_unit(tile)
    return cdiv(floats, 4) * 16 if is_blockwise(tile.problem) else 0


def require_loadable_scales(tile: Tile) -> None:
    problem, unit = tile.problem, scale_unit(tile)
    if int4_group(problem):
        require_aligned(*b_scales(problem), *zero_points(problem), run=unit)
    if tile.paired and unit > 1:
        require(problem.shape[1] // 2 % unit == 0, f"the gates must be a multiple of {unit}")


def stage_scale_constants(tile: Tile) -> dict[str, Scalar]:
    if not scales_along_k(tile.problem):
        return {}
    return {"scale_unit": scale_unit(tile), "scale_bytes": scale_bytes(tile)}
