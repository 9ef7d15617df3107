"""Moves masks of whole rows from between a grouped matmul and the steps that follow it.

Such a matmul leaves the rows past its last offset unwritten, so models zero them after each one.
"""

import operator

import torch
from torch.fx import Graph, Node

from autotune.pytorch.compiler.inductor import GROUPED_MM
from autotune.pytorch.compiler.nodes import (
    CAST,
    are_equal,
    aten,
    first_input,
    is_one_per_row,
    row_factor,
    value_of,
)
from autotune.pytorch.compiler.products import parts_of


def clear_masks(graph: Graph) -> None:
    for product in graph.find_nodes(op="call_function", target=GROUPED_MM):
        if len(product.users) != 1:
            continue
        [masked] = product.users
        if not (mask := _mask_of(masked, product)):
            continue
        if _is_masked_again(masked, mask):
            masked.replace_all_uses_with(product)
            graph.erase_node(masked)
        else:
            _scale_first(masked, product)


def _mask_of(node: Node, value: Node) -> Node | None:
    """If the node is this value, with zeros in the rows that a mask picks."""
    if node.target is not aten.where.self or value_of(value).dim() != 2:
        return None
    mask, fill, kept = node.args
    is_zero = fill.target is aten.full.default and not fill.args[0] and fill.args[1] == 0
    is_zero |= fill.target is aten.scalar_tensor.default and fill.args[0] == 0
    is_alike = kept is value and value_of(node).dtype == value_of(value).dtype
    return mask if is_zero and is_alike and is_one_per_row(mask, value) else None


def _is_masked_again(node: Node, mask: Node) -> bool:
    """Whether all that its rows turn into gets the same mask, before any two rows meet."""
    seen, waiting = {node}, [node]
    while waiting:
        value = waiting.pop()
        for user in value.users.keys() - seen:
            if user.target is aten.where.self and _mask_of(user, value) is mask:
                continue
            if not _keeps_rows_apart(user, value):
                return False
            seen.add(user)
            waiting.append(user)
    return True


def _keeps_rows_apart(node: Node, value: Node) -> bool:
    if node.target is operator.getitem:  # Of a split.
        return True
    if node.target is GROUPED_MM:
        is_only_left = first_input(node) is value and value not in node.args[1:]
        return is_only_left and value_of(node.args[1]).dim() == 3
    if node.target is CAST or torch.Tag.pointwise in getattr(node.target, "tags", ()):
        result = value_of(node)
        return result is not None and are_equal(result.shape[:-1], value_of(value).shape[:-1])
    width = value_of(value).shape[-1]
    return isinstance(width, int) and bool(parts_of(node, width))


def _scale_first(masked: Node, product: Node) -> None:
    """`mask(y) * w` becomes `mask(y * w)`. A masked row is then 0 even if its `w` is infinite."""
    if len(masked.users) != 1:
        return
    [scaled] = masked.users
    if not row_factor(scaled, masked) or value_of(scaled).dtype != value_of(product).dtype:
        return
    scaled.replace_all_uses_with(masked)
    scaled.replace_input_with(masked, product)
    masked.replace_input_with(product, scaled)
    scaled.append(masked)
