"""A matmul of a graph, with its bias."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from autotune.pytorch.compiler.inductor import GROUPED_MM, SCALED_MMS, arguments_of
from autotune.pytorch.compiler.nodes import (
    RESHAPES,
    aliases,
    are_equal,
    as_operand,
    as_result,
    aten,
    consumers,
    first_input,
    is_row_vector,
    origin,
    other_operand,
    static,
    value_of,
)
from autotune.pytorch.compiler.scaled import Scales, scales_of

_ORDINARY = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
MATMULS = (*_ORDINARY, *SCALED_MMS, GROUPED_MM)


@dataclass(frozen=True)
class Product:
    node: Node
    """One of the `MATMULS`."""
    value: Node
    """The node that has the product plus the bias."""
    bias: Node | None = None
    columns: tuple[int, int] | None = None
    """If it stands for only some of the node's columns: the first, and the end."""
    scales: Scales | None = None

    @property
    def is_ordinary(self) -> bool:
        """Neither scaled nor grouped."""
        return self.node.target in _ORDINARY

    @property
    def is_grouped(self) -> bool:
        return self.node.target is GROUPED_MM

    @property
    def offsets(self) -> Node | None:
        return arguments_of(self.node).get("offs") if self.is_grouped else None

    @property
    def left(self) -> Node:
        return self.node.args[-2 if self.is_ordinary else 0]

    @property
    def right(self) -> Node:
        return self.node.args[-1 if self.is_ordinary else 1]

    @property
    def addend(self) -> Node | None:
        """What `addmm` adds, unless that is the bias."""
        is_added = self.node.target is aten.addmm.default and self.bias is None
        return first_input(self.node) if is_added else None

    @property
    def dtype(self) -> torch.dtype:
        """Of its result."""
        return value_of(self.node).dtype

    @property
    def input_dtype(self) -> torch.dtype:
        return value_of(self.left).dtype

    @property
    def width(self) -> Any:
        return value_of(self.value).shape[-1]

    def sizes_of(self, result: Node) -> list[Any] | None:
        """For `reshape`, to give rows of this product the shape of a later result."""
        *rows, width = value_of(result).shape
        if static(width) is None:
            return None
        if sum(static(size) is None for size in rows) <= 1:
            return [-1 if static(size) is None else int(size) for size in (*rows, width)]
        for view in aliases(self.node, self.dtype):
            if view.target in RESHAPES and are_equal(value_of(view).shape[:-1], rows):
                return [*view.args[1][:-1], int(width)]
        return None

    def result_at(self, step: Node, dtype: torch.dtype | None = None) -> Node | None:
        """Where a kernel's output could stand in for a step that follows this product."""
        result = as_result(step, dtype or self.dtype)
        return result if result and self.sizes_of(result) else None


def product_at(node: Node) -> Product:
    if node.target is aten.addmm.default:
        is_bias = is_row_vector(first_input(node), value_of(node).shape[-1])
        return Product(node, node, first_input(node) if is_bias else None)
    product = Product(node, node, scales=scales_of(node))
    if node.target in SCALED_MMS and (own_bias := arguments_of(node).get("bias")):
        return replace(product, bias=own_bias)
    if node.target in (aten.mm.default, *SCALED_MMS) and (
        added := other_operand(node, aten.add.Tensor, product.dtype)
    ):
        total, bias = added[0], as_operand(added[1], product.dtype)
        # For a single row, a residual has the same shape. It has more than one axis, though.
        is_vector = value_of(added[1]).dim() == 1 or static(value_of(node).shape[0]) != 1
        is_vector &= (
            origin(added[1], product.dtype).target not in MATMULS
        )  # Each would take the other.
        if bias and is_vector and is_row_vector(bias, product.width) and product.result_at(total):
            return replace(product, value=total, bias=bias)
    return product


def halves_of(product: Product) -> list[Product]:
    """If its columns are only ever read as two halves, as merged gates and ups are."""
    width, found = static(product.width), consumers(product.value, product.dtype)
    if width is None or width % 2:
        return []
    of_each = [parts_of(node, width) for node in found]
    parts, half = [part for each in of_each for part in each.items()], width // 2
    if not all(of_each) or sorted(start for start, _ in parts) != [0, half]:
        return []
    if any(static(value_of(part).shape[-1]) != half for _, part in parts):
        return []
    return [replace(product, value=part, columns=(at, at + half)) for at, part in parts]


def parts_of(node: Node, width: int) -> dict[int, Node]:
    """The results of a split or a slice of the last axis, by their first columns."""
    if node.target not in (aten.slice.Tensor, aten.split.Tensor, aten.split_with_sizes.default):
        return {}
    last_axis = (-1, value_of(first_input(node)).dim() - 1)
    if node.target is aten.slice.Tensor:
        _, axis, start, _, step = list(node.args) + [None, 0, 0, None, 1][len(node.args) :]
        is_run = axis in last_axis and step == 1 and isinstance(start, int | None)
        return {slice(start, None).indices(width)[0]: node} if is_run and not node.kwargs else {}
    if len(node.args) < 3 or node.args[2] not in last_axis or len(node.meta["val"]) != 2:
        return {}
    if any(user.target is not operator.getitem for user in node.users):
        return {}
    return {user.args[1] * (width // 2): user for user in node.users}


def input_of(product: Product) -> Node:
    return origin(product.left, product.input_dtype)


def companions_of(product: Product) -> tuple[Any, ...]:
    """What products must share beside their input, to be computed in one launch."""
    scales = product.scales
    of_scales = scales and (origin(scales.x, torch.float32), scales.step)
    return product.dtype, product.bias is None, of_scales


def may_join_others(product: Product) -> bool:
    """A launch has one weight for each expert, and one scale for a whole weight."""
    return product.is_ordinary or bool(product.scales and product.scales.step)
