"""The tensor maps through which TMA moves tiles, and the `Edges` that go with them."""

from collections.abc import Sequence

from autotune import Problem, Tensor, TensorMap, cdiv, minimum, require
from autotune.core.operation import strides_of
from autotune.core.plan import Argument
from autotune.core.problem import MAX_DIMENSION
from autotune.core.symbolic import Size

from ...definition.input_steps import is_blockwise, is_grouped, starts_of, widths_of
from ...definition.operands import is_k_major, norm_weight
from .scales import scale_unit
from .tile import ROW_BYTES, Tile
from .weights import part_rows


def box_map(tensor: Tensor, rows: Size, row_bytes: int = ROW_BYTES) -> TensorMap:
    """A lone matrix is a batch of one. An output's rows are swizzled only if they are whole."""
    size, shape = tensor.dtype.size, (1, *tensor.shape)[-3:]
    rounds = tensor.dtype.name == "tf32" and not tensor.is_written
    swizzle = row_bytes if row_bytes == ROW_BYTES or not tensor.is_written else 0
    box = (1, rows, row_bytes // size)
    return TensorMap(tensor.name, size, shape, box, swizzle, rounds, strides_of(tensor))


def operand_arguments(
    tile: Tile, a: Tensor, weights: Sequence[Tensor], moves_back: bool
) -> tuple[Argument, ...]:
    """`Edges`, the maps of the left and the right operand, and then those of further weights."""
    a_k_major, b_k_major = is_k_major(tile.problem)
    moves_a = moves_back and not is_grouped(tile.problem)
    a_span, b_span = tile.left_and_right(tile.left_span, tile.right_span)
    last_a, a_box = _edge(a, _length(a, a_k_major), a_k_major, a_span, a_span, moves_a)
    length = _length_of_b(tile, weights, b_k_major)
    last_b, b_box = _edge(weights[0], length, b_k_major, b_span, part_rows(tile), moves_back)
    if moves_back and is_blockwise(tile.problem):
        last_b = cdiv(last_b, scale_unit(tile)) * scale_unit(tile)
    edges = (*tile.left_and_right(last_a, last_b), *tile.left_and_right(a_box, b_box))
    first, *others = (box_map(weight, b_box, tile.b_row_bytes) for weight in weights)
    further: list[Argument] = []
    for other, start in zip(others, starts_of(tile.problem), strict=True):
        further += [other] if tile.paired else [other, start]
    return edges, *tile.left_and_right(box_map(a, a_box), first), *further


def norm_map(problem: Problem) -> TensorMap:
    """A box is a stage's part of the norm's weight."""
    weight = norm_weight(problem)
    size = weight.dtype.size
    return TensorMap(weight.name, size, (1, 1, *weight.shape), (1, 1, ROW_BYTES // size))


def _length(operand: Tensor, k_major: bool) -> Size:
    return operand.shape[-2 if k_major else -1]


def _length_of_b(tile: Tile, weights: Sequence[Tensor], k_major: bool) -> Size:
    n = tile.problem.shape[1]
    if tile.paired:
        if not k_major:  # A box must begin on 16 bytes.
            require(n // 2 * weights[0].dtype.size % 16 == 0, "gates must fill whole 16 bytes")
        return n // 2
    if len(weights) == 1:
        return _length(weights[0], k_major)
    for width in widths_of(tile.problem):
        require(width % part_rows(tile) == 0, "a box would lie across two weights")
    return n


def _edge(
    operand: Tensor, length: Size, k_major: bool, span: int, box_rows: int, moves_back: bool
) -> tuple[Size, Size]:
    """Where its last tile begins, and the rows of a box."""
    last_tile = length - minimum(length, span) if moves_back else MAX_DIMENSION
    return last_tile, minimum(box_rows, length) if k_major else ROW_BYTES // operand.dtype.size
