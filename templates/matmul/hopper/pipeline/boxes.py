"""The tensor maps through which TMA moves tiles, and the `Edges` that go with them."""

from autotune import Tensor, TensorMap, cdiv, minimum
from autotune.core.plan import Argument
from autotune.core.problem import MAX_DIMENSION
from autotune.core.symbolic import Size

from ...definition.operands import is_k_major, matrices
from .tile import ROW_BYTES, SWIZZLE_PERIOD, Tile


def box_map(tensor: Tensor, rows: Size) -> TensorMap:
    """Boxes whose rows are 128 bytes long. A lone matrix is a batch of one."""
    size, shape = tensor.dtype.size, (1, *tensor.shape)[-3:]
    rounds = tensor.dtype.name == "tf32" and not tensor.is_written
    return TensorMap(tensor.name, size, shape, (1, rows, ROW_BYTES // size), ROW_BYTES, rounds)


def operand_arguments(tile: Tile, a: Tensor, b: Tensor) -> tuple[Argument, ...]:
    """The maps of the left and the right operand, and `Edges`."""
    left, right = tile.left_and_right(a, b)
    left_k_major, right_k_major = tile.left_and_right(*is_k_major(tile.problem))
    last_left, left_box = _edge(tile, left, left_k_major, tile.left_rows, 1)
    last_right, right_box = _edge(tile, right, right_k_major, tile.right_rows, tile.cluster)
    edges = (last_left, last_right, left_box, right_box)
    return box_map(left, left_box), box_map(right, right_box), edges


def _edge(tile: Tile, operand: Tensor, k_major: bool, rows: int, blocks: int) -> tuple[Size, Size]:
    """Where its last tile begins, and the rows of a box. `blocks` share the loading of a tile."""
    length = operand.shape[-2 if k_major else -1]
    # Where two tiles overlap, one might take the other's result for C's old value.
    reads_c = matrices(tile.problem)[2].is_read
    last_tile = MAX_DIMENSION if reads_c else length - minimum(length, rows)
    if not k_major:
        return last_tile, ROW_BYTES // operand.dtype.size
    unit = 1 if blocks == 1 else SWIZZLE_PERIOD // ROW_BYTES
    return last_tile, minimum(rows // blocks, cdiv(length, blocks * unit) * unit)
