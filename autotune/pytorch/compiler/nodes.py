"""What a graph's nodes hold, and which of them only reshape or widen a value.

A value is taken as a matrix: its last axis has the columns, and all others are rows. Its aliases
are the same matrix in another shape, or in a type that is at least as wide as the product's.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    has_free_symbols,
    has_static_value,
    statically_known_true,
)

from autotune.pytorch.compiler.inductor import UNSAFE_VIEW, is_opaque, tensors_in

aten = torch.ops.aten
CAST = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.view.default, aten.reshape.default, UNSAFE_VIEW)
_SAME_IF_AS_LARGE = (
    *RESHAPES,
    *(aten.alias.default, aten.expand.default, aten.slice.Tensor, aten.select.int),
    *(aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default),
)


def value_of(node: Any) -> Any:
    """The fake tensor that stands for a node's result, if it has one."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    return value if isinstance(value, torch.Tensor) else None


def first_input(node: Node) -> Node:
    return node.args[0]


def are_equal(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whatever any dynamic sizes turn out to be."""
    pairs = zip(sizes, others, strict=False)
    return len(sizes) == len(others) and all(statically_known_true(a == b) for a, b in pairs)


def static(size: Any) -> int | None:
    return int(size) if has_static_value(size) else None


def is_static(graph: Graph) -> bool:
    """One dynamic size is enough: Inductor may lay a static result inside a dynamic one."""
    return not has_free_symbols(tensors_in([node.meta.get("val") for node in graph.nodes]))


def is_alias(node: Node, dtype: torch.dtype) -> bool:
    """Of its first input."""
    if node.target not in (*_SAME_IF_AS_LARGE, CAST, aten.clone.default):
        return False
    before, after = value_of(first_input(node)), value_of(node)
    if before is None or after is None:
        return False
    if node.target is CAST:
        if dtype.itemsize == 1:  # Quantising changes a value, and PyTorch cannot promote float8.
            return False
        wide_enough = (dtype, torch.promote_types(dtype, torch.float32), torch.float64)
        return before.dtype in wide_enough and after.dtype in wide_enough
    if node.target is aten.clone.default:  # As dropout leaves behind. Any other is a real copy.
        return are_equal(before.stride(), after.stride())
    return are_equal((before.numel(), *before.shape[-1:]), (after.numel(), *after.shape[-1:]))


def lineage(node: Node, dtype: torch.dtype) -> list[Node]:
    """The node, and the aliases that it comes from, ending with the one that computes the value."""
    found = [node]
    while is_alias(found[-1], dtype):
        found.append(first_input(found[-1]))
    return found


def origin(node: Node, dtype: torch.dtype) -> Node:
    return lineage(node, dtype)[-1]


def as_operand(node: Any, dtype: torch.dtype) -> Node | None:
    """The earliest alias that a kernel for this type can read."""
    found = lineage(node, dtype) if value_of(node) is not None else []
    return next((each for each in reversed(found) if value_of(each).dtype == dtype), None)


def as_result(node: Node, dtype: torch.dtype) -> Node | None:
    """The alias where the value is rounded to this type, if nothing reads it before that."""
    while value_of(node).dtype != dtype:
        if len(node.users) != 1 or not is_alias(node := next(iter(node.users)), dtype):
            return None
    return node if value_of(node).is_contiguous() else None


def aliases(node: Node, dtype: torch.dtype) -> Iterator[Node]:
    yield node
    for user in node.users:
        if is_alias(user, dtype) and first_input(user) is node:
            yield from aliases(user, dtype)


def consumers(node: Node, dtype: torch.dtype) -> list[Node]:
    """What reads the value, through any alias. The graph's output counts."""
    same = list(aliases(node, dtype))
    return list(dict.fromkeys(user for each in same for user in each.users if user not in same))


def other_operand(node: Node, target: Any, dtype: torch.dtype) -> tuple[Node, Node] | None:
    """If the value's only use is `target(value, other)` or its mirror: that, and `other`."""
    found = consumers(node, dtype)
    if len(found) != 1 or found[0].target is not target or found[0].kwargs:
        return None
    if any(value_of(operand) is None for operand in found[0].args):
        return None
    own, other = sorted(found[0].args, key=lambda operand: origin(operand, dtype) is not node)
    keeps_shape = are_equal(value_of(own).shape, value_of(found[0]).shape)
    return (found[0], other) if keeps_shape and origin(other, dtype) is not node else None


def is_row_vector(node: Node, width: Any) -> bool:
    value = value_of(node)
    return are_equal((value.numel(), *value.shape[-1:]), (width, width))


def is_one_per_row(node: Any, matrix: Node) -> bool:
    value = value_of(node)
    return value is not None and are_equal(value.shape, (*value_of(matrix).shape[:-1], 1))


def row_factor(node: Node, matrix: Node) -> Node | None:
    """If the node multiplies the matrix by a number for each row: those numbers."""
    others = [operand for operand in node.args if operand is not matrix]
    is_product = node.target is aten.mul.Tensor and len(others) == 1
    return others[0] if is_product and is_one_per_row(others[0], matrix) else None


def given_as(node: Node, *, or_cast: bool = False) -> Node | None:
    """The graph's input that this is a view of."""
    while _is_view(node) or (or_cast and node.target in (CAST, aten.clone.default)):
        node = first_input(node)
    return node if node.op in ("placeholder", "get_attr") else None


def may_change_strides(node: Node) -> bool:
    """Not if the caller, or code that Inductor does not see into, gets a view of it."""
    for user in node.users:
        if user.op == "output" or is_opaque(user) or "as_strided" in str(user.target):
            return False
        # Inductor drops a copy that would change nothing.
        is_same = user.target is aten.clone.default and is_alias(user, value_of(user).dtype)
        if (is_same or _is_view(user)) and not may_change_strides(user):
            return False
    return True


def _is_view(node: Node) -> bool:
    return node.target in (*RESHAPES, operator.getitem) or getattr(node.target, "is_view", False)
