"""Finds the steps that follow each product: an activation or a gate, a residual, a cast."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.fx import Node

from autotune.pytorch.compiler.activations import find_activation
from autotune.pytorch.compiler.inductor import arguments_of
from autotune.pytorch.compiler.nodes import (
    CAST,
    aliases,
    are_equal,
    as_operand,
    aten,
    consumers,
    origin,
    other_operand,
    row_factor,
    value_of,
)
from autotune.pytorch.compiler.products import (
    Product,
    companions_of,
    halves_of,
    input_of,
    may_join_others,
)
from autotune.pytorch.compiler.site import Site, layout_letter

_GATES = {"silu": "swiglu", "gelu": "geglu"}
_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


def with_epilogues(products: Sequence[Product]) -> list[Site]:
    refused = {product: reason for product in products if (reason := _why_refused(product))}
    fusable = [p for p in products if p not in refused and not _has_addend_or_batch(p)]
    parts = {p.value: p for product in fusable for p in halves_of(product) or [product]}
    gated = {
        product.node: site
        for part in parts.values()
        if (site := _gated(part, parts))
        for product in site.products
    }
    sites, claimed = [], {product.value for product in products}
    for product in products:
        if product not in fusable:
            sites.append(_as_it_is(product, refused.get(product, "")))
        elif site := _row_scaled(product):
            sites.append(_with_residual(site, claimed))
        elif product.node not in gated:
            site = _with_residual(_activated(product), claimed)
            sites.append(_widened(site if _saves_a_kernel(site) else _unactivated(product)))
        elif product.node is gated[product.node].first.node:
            sites.append(_with_residual(gated[product.node], claimed))
    return sites


def _why_refused(product: Product) -> str:
    node = product.node
    if not product.is_ordinary:
        return _why_not_grouped(product) if product.is_grouped else _why_not_scaled(product)
    if product.dtype not in _TYPES:
        return f"it takes no {product.dtype}"
    if node.target is aten.baddbmm.default or any(v != 1 for v in node.kwargs.values()):
        return "it adds or scales in a way that has no fused form"
    if product.addend and not are_equal(value_of(product.addend).shape, value_of(node).shape):
        return "its addend is neither a row nor a whole matrix"
    return ""


def _why_not_scaled(product: Product) -> str:
    inputs = {value_of(operand).dtype for operand in (product.left, product.right)}
    if inputs != {torch.float8_e4m3fn} or product.dtype not in (torch.bfloat16, torch.float32):
        return "a scaled product must go from float8_e4m3fn to bfloat16 or float32"
    if product.scales is None:
        return (
            "its scales are not float32 for each tensor, each row, or blocks of 1x128 and 128x128"
        )
    if product.bias and value_of(product.bias).dtype != product.dtype:
        return "its bias has another type than its result"
    return ""


def _why_not_grouped(product: Product) -> str:
    if [value_of(operand).dim() for operand in (product.left, product.right)] != [2, 3]:
        return "a grouped product must have a run of rows and a weight for each group"
    if product.dtype != product.input_dtype or arguments_of(product.node).get("bias"):
        return "it adds or converts in a way that has no fused form"
    if not value_of(product.node).is_contiguous():
        return "the rows of its result are padded"
    return ""


def _has_addend_or_batch(product: Product) -> bool:
    return product.addend is not None or product.node.target is aten.bmm.default


def _as_it_is(product: Product, refusal: str) -> Site:
    return Site((product,), (product.node,), residual=product.addend, refusal=refusal)


def _gated(gate: Product, parts: dict[Node, Product]) -> Site | None:
    activation = find_activation(gate.value, gate.dtype)
    if activation is None or activation.keeps_input or activation.name not in _GATES:
        return None
    multiplied = other_operand(activation.node, aten.mul.Tensor, gate.dtype)
    up = multiplied and parts.get(origin(multiplied[1], gate.dtype))
    if not (multiplied and up and consumers(up.value, gate.dtype) == [multiplied[0]]):
        return None
    is_alike = input_of(up) is input_of(gate) and companions_of(up) == companions_of(gate)
    is_alike &= up.node is gate.node or not (up.columns or gate.columns)
    if up.node is not gate.node:
        is_alike &= may_join_others(gate) and may_join_others(up)
    elif not gate.is_ordinary:  # Its weight goes to the kernel whole, which takes the gates first.
        is_alike &= gate.columns is not None and gate.columns[0] == 0
    is_alike &= are_equal(value_of(multiplied[1]).shape, value_of(multiplied[0]).shape)
    result = gate.result_at(multiplied[0])
    if not (is_alike and result and layout_letter(up.right) == layout_letter(gate.right)):
        return None
    return Site((gate, up), (result,), _GATES[activation.name])


def _row_scaled(product: Product) -> Site | None:
    """As each row of an expert is by its routing weight."""
    found = consumers(product.value, product.dtype) if product.is_grouped else []
    if len(found) != 1 or not (factor := row_factor(found[0], product.value)):
        return None
    result = product.result_at(found[0])
    return Site((product,), (result,), row_scale=factor) if result else None


def _activated(product: Product) -> Site:
    activation = find_activation(product.value, product.dtype)
    if activation and (result := product.result_at(activation.node)):
        if not activation.keeps_input:
            return Site((product,), (result,), activation.name)
        if product.value is product.node:
            return Site((product,), (result, product.node), activation.name, keeps_input=True)
    return _unactivated(product)


def _saves_a_kernel(site: Site) -> bool:
    """An activation does not, if Inductor would compute it in one that still has to run."""
    if site.residual or not site.activation:
        return True
    readers = consumers(site.results[0], site.first.dtype)
    return not any(torch.Tag.pointwise in getattr(node.target, "tags", ()) for node in readers)


def _unactivated(product: Product) -> Site:
    is_bare = product.value is product.node
    return Site((product,), (product.node if is_bare else product.result_at(product.value),))


def _with_residual(site: Site, claimed: set[Node]) -> Site:
    """The sum of two products is `claimed` by one of them."""
    dtype = site.first.dtype
    added = other_operand(origin(site.results[0], dtype), aten.add.Tensor, dtype)
    if added is None or added[0] in claimed or site.keeps_input:
        return site
    total, residual, result = added[0], as_operand(added[1], dtype), site.first.result_at(added[0])
    if not (residual and result and are_equal(value_of(added[1]).shape, value_of(total).shape)):
        return site
    claimed.add(total)
    return replace(site, results=(result,), residual=residual)


def _widened(site: Site) -> Site:
    """As a weight's gradient is under autocast. Any other cast is free in the next kernel."""
    product = site.first
    if not (site.is_plain and product.is_ordinary) or product.bias or product.dtype.itemsize != 2:
        return site
    same = list(aliases(product.node, product.dtype))
    casts = [node for node in same if node.target is CAST]
    if len(casts) != 1 or value_of(casts[0]).dtype != torch.float32:
        return site
    is_only_use = all(len(node.users) == 1 for node in same)
    is_returned = [node.op for node in consumers(product.node, product.dtype)] == ["output"]
    if is_only_use and is_returned and product.result_at(casts[0], torch.float32):
        return replace(site, results=(casts[0],), is_widened=True)
    return site
