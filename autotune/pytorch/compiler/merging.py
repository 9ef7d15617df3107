"""Which of the products that share an input become one site, as q, k and v do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from torch.fx import Node

from autotune.pytorch.compiler.inductor import example_of
from autotune.pytorch.compiler.nodes import given_as, may_change_strides, static, value_of
from autotune.pytorch.compiler.products import MATMULS, Product, companions_of, may_join_others
from autotune.pytorch.compiler.site import Site, layout_letter
from autotune.runtime.linear_arguments import MOST_WEIGHTS

_MERGED_UNIT = 64
"""Hopper's tiles need each of several weights to be a multiple of this wide."""
_MOST_MORE_MEMORY, _WIDENED_BYTES = 0.02, 4


def merge_weights(sites: Sequence[Site], given_bytes: int) -> Iterator[Site]:
    """`given_bytes` are those of the graph's inputs, its weights among them."""
    alike = defaultdict[Any, list[Site]](list)
    are_large = any(_is_large(site.first, given_bytes) for site in sites)
    for site in sites:
        product = site.first
        if _can_merge(site):
            due = _next_matmul(product.node) if are_large else None
            alike[companions_of(product), layout_letter(product.right), due].append(site)
        else:
            yield site
    for group in alike.values():
        for at in range(0, len(group), MOST_WEIGHTS):
            parts = group[at : at + MOST_WEIGHTS]
            yield Site(tuple(s.first for s in parts), tuple(s.results[0] for s in parts))


def _can_merge(site: Site) -> bool:
    """All its weights must be at hand by the time that the first product is due."""
    product = site.first
    if site.activation or site.residual or site.is_widened or site.refusal or site.is_batched:
        return False
    if not may_join_others(product):
        return False
    operands = filter(None, [product.right, product.bias, product.scales and product.scales.weight])
    is_given = all(given_as(operand, or_cast=True) for operand in operands)
    is_whole = (static(product.width) or 1) % _MERGED_UNIT == 0
    return (
        is_given
        and is_whole
        and site.results[0] is product.node
        and may_change_strides(product.node)
    )


def _is_large(product: Product, given_bytes: int) -> bool:
    """Then it would raise the peak of memory, if it were computed before it is needed."""
    elements = example_of(value_of(product.node).numel()) or 0
    return elements * _WIDENED_BYTES > _MOST_MORE_MEMORY * given_bytes


def _next_matmul(node: Node) -> Node | None:
    """The first that depends on this one. Where attention is two, v is not needed for the first."""
    waiting = set(node.users)
    while waiting and (first := min(waiting)).target not in MATMULS:
        waiting = waiting - {first} | set(first.users)
    return min(waiting, default=None)
