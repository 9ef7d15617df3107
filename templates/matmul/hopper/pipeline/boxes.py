"""The tensor maps through which TMA moves tiles, and the `Edges` that go with them."""

from autotune import Tensor, TensorMap, minimum
from autotune.core.operation import strides_of
from autotune.core.plan import Argument
from autotune.core.problem import MAX_DIMENSION
from autotune.core.symbolic import Size

from ...definition.operands import is_k_major
from .tile import ROW_BYTES, Tile


def box_map(tensor: Tensor, rows: Size, row_bytes: int = ROW_BYTES) -> TensorMap:
    """Boxes whose rows are swizzled if they are 128 bytes long. A lone matrix is a batch of one."""
    size, shape = tensor.dtype.size, (1, *tensor.shape)[-3:]
    rounds = tensor.dtype.name == "tf32" and not tensor.is_written
    swizzle = ROW_BYTES if row_bytes == ROW_BYTES else 0
    box = (1, rows, row_bytes // size)
    return TensorMap(tensor.name, size, shape, box, swizzle, rounds, strides_of(tensor))


def operand_arguments(tile: Tile, a: Tensor, b: Tensor, moves_back: bool) -> tuple[Argument, ...]:
    """`Edges`, and the maps of the left and the right operand."""
    left, right = tile.left_and_right(a, b)
    left_k_major, right_k_major = tile.left_and_right(*is_k_major(tile.problem))
    last_left, left_box = _edge(left, left_k_major, tile.left_rows, moves_back)
    last_right, right_box = _edge(right, right_k_major, tile.right_rows, moves_back)
    edges = (last_left, last_right, left_box, right_box)
    return edges, box_map(left, left_box), box_map(right, right_box)


def _edge(operand: Tensor, k_major: bool, rows: int, moves_back: bool) -> tuple[Size, Size]:
    """Where its last tile begins, and the rows of a box."""
    length = operand.shape[-2 if k_major else -1]
    last_tile = length - minimum(length, rows) if moves_back else MAX_DIMENSION
    return last_tile, minimum(rows, length) if k_major else ROW_BYTES // operand.dtype.size
