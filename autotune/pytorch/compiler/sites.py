"""Products with the steps around them, as one launch could compute them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.codegen.catalog import built_in_operations
from autotune.core.problem import Problem
from autotune.pytorch.compiler.activations import find_activation
from autotune.pytorch.compiler.inductor import writes_an_input
from autotune.pytorch.compiler.nodes import (
    CAST,
    aliases,
    are_equal,
    as_operand,
    aten,
    consumers,
    first_input,
    given_as,
    may_change_strides,
    origin,
    other_operand,
    static,
    value_of,
)
from autotune.pytorch.compiler.norms import Norm, find_norm
from autotune.pytorch.compiler.products import MATMULS, Product, halves_of, input_of, product_at
from autotune.pytorch.gain import dtype_name
from autotune.runtime.linear_arguments import CONSTANT_WEIGHT, MOST_WEIGHTS

_GATES = {"silu": "swiglu", "gelu": "geglu"}
_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
_MERGED_UNIT = 64
"""Hopper's tiles need each of several weights to be a multiple of this wide."""
_PATH_PREFIX = re.compile(r"^L\[.*?\](\[.*?\])*\.?(_orig_mod\.)?")


@dataclass(frozen=True)
class Site:
    products: tuple[Product, ...]
    """A gate and its up, several that share their input, or one."""
    results: tuple[Node, ...]
    """The nodes that the output replaces. Several divide its columns."""
    activation: str | None = None
    residual: Node | None = None
    is_widened: bool = False
    """Whether the output is float32, from 16-bit inputs."""
    norm: Norm | None = None
    is_constant: bool = False
    feeds_norm: bool = False
    """Whether its output goes into an RMSNorm that the next site can take."""
    refusal: str = ""

    @property
    def first(self) -> Product:
        return self.products[0]

    @property
    def x(self) -> Node:
        return self.norm.x if self.norm else self.first.left

    @property
    def is_batched(self) -> bool:
        return bool(value_of(self.first.node).dim() == 3)

    @property
    def is_plain(self) -> bool:
        """Whether it replaces one call of PyTorch's, and nothing around it."""
        return self.results == (self.first.node,) and not (self.norm or self.residual)

    @property
    def name(self) -> str:
        """Those of the modules that its products come from."""
        return ", ".join(dict.fromkeys(_name_of(product.node) for product in self.products))

    def problem(self, left_shape: Sequence[int], right_shape: Sequence[int]) -> Problem:
        """For operands of the first product that have these shapes."""
        (*batch, m, k), first = left_shape, self.first
        widths = [int(p.width) for p in self.products] if self.products[1:] else right_shape[-1:]
        steps = {
            CONSTANT_WEIGHT: self.is_constant,
            "_".join(map(str, ["weights", *widths])): len(widths) > 1,
            "rms_norm": self.norm,
            "bias": first.bias,
            self.activation or "": self.activation,
            "residual": self.residual,
            "float32_output": self.is_widened,
        }
        layout = ("n" if self.norm else _letter(first.left)) + _letter(first.right)
        shape, epilogue = (m, sum(widths), k), [step for step in steps if steps[step]]
        matmul = built_in_operations()["matmul"]
        return matmul.problem(shape, dtype_name(first.dtype), layout, math.prod(batch), epilogue)


Choices = list[list[Site]]
"""Ways to compute the products that share an input, from the most fused to the least."""


def find_sites(graph: Graph, is_inference: bool) -> list[Choices]:
    """Weights are merged, or taken as constant, only where nothing is being trained."""
    sharing = defaultdict[tuple[Node, torch.dtype], list[Site]](list)
    for site in _with_epilogues([product_at(n) for n in graph.nodes if n.target in MATMULS]):
        sharing[input_of(site.first), site.first.dtype].append(site)
    found = [_choices(sites, may_merge=is_inference) for sites in sharing.values()]
    normed = {site.norm.x for choices in found for site in choices[0] if site.norm}

    def completed(site: Site) -> Site:
        is_constant = is_inference and not site.is_batched and _has_constant_weights(site)
        return replace(site, is_constant=is_constant, feeds_norm=site.results[0] in normed)

    return [[[*map(completed, sites)] for sites in choices] for choices in found]


def _with_epilogues(products: Sequence[Product]) -> list[Site]:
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
        elif product.node not in gated:
            sites.append(_widened(_with_residual(_activated(product), claimed)))
        elif product.node is gated[product.node].first.node:
            sites.append(_with_residual(gated[product.node], claimed))
    return sites


def _why_refused(product: Product) -> str:
    node = product.node
    if product.dtype not in _TYPES:
        return f"it takes no {product.dtype}"
    if node.target is aten.baddbmm.default or any(v != 1 for v in node.kwargs.values()):
        return "it adds or scales in a way that has no fused form"
    is_matrix = are_equal(value_of(first_input(node)).shape, value_of(node).shape)
    if node.target is aten.addmm.default and not (product.bias or is_matrix):
        return "its addend is neither a row nor a whole matrix"
    return ""


def _has_addend_or_batch(product: Product) -> bool:
    is_added = product.node.target is aten.addmm.default and product.bias is None
    return is_added or product.node.target is aten.bmm.default


def _as_it_is(product: Product, refusal: str) -> Site:
    is_added = product.node.target is aten.addmm.default and product.bias is None
    residual = first_input(product.node) if is_added else None
    return Site((product,), (product.node,), residual=residual, refusal=refusal)


def _gated(gate: Product, parts: dict[Node, Product]) -> Site | None:
    activation = find_activation(gate.value, gate.dtype)
    if activation is None or activation.name not in _GATES:
        return None
    multiplied = other_operand(activation.node, aten.mul.Tensor, gate.dtype)
    up = multiplied and parts.get(origin(multiplied[1], gate.dtype))
    if not (multiplied and up and consumers(up.value, gate.dtype) == [multiplied[0]]):
        return None
    is_alike = input_of(up) is input_of(gate) and (up.bias is None) == (gate.bias is None)
    is_alike &= up.node is gate.node or not (up.columns or gate.columns)
    is_alike &= are_equal(value_of(multiplied[1]).shape, value_of(multiplied[0]).shape)
    result = gate.result_at(multiplied[0])
    if not (is_alike and result and _letter(up.right) == _letter(gate.right)):
        return None
    return Site((gate, up), (result,), _GATES[activation.name])


def _activated(product: Product) -> Site:
    activation = find_activation(product.value, product.dtype)
    if activation and (result := product.result_at(activation.node)):
        return Site((product,), (result,), activation.name)
    is_bare = product.value is product.node
    return Site((product,), (product.node if is_bare else product.result_at(product.value),))


def _with_residual(site: Site, claimed: set[Node]) -> Site:
    """The sum of two products is `claimed` by one of them."""
    dtype = site.first.dtype
    added = other_operand(origin(site.results[0], dtype), aten.add.Tensor, dtype)
    if added is None or added[0] in claimed:
        return site
    total, residual, result = added[0], as_operand(added[1], dtype), site.first.result_at(added[0])
    if not (residual and result and are_equal(value_of(added[1]).shape, value_of(total).shape)):
        return site
    claimed.add(total)
    return replace(site, results=(result,), residual=residual)


def _widened(site: Site) -> Site:
    """As a weight's gradient is under autocast. Any other cast is free in the next kernel."""
    product = site.first
    if not site.is_plain or product.bias or product.dtype.itemsize != 2:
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


def _choices(sites: list[Site], may_merge: bool) -> Choices:
    merged = list(_merged(sites)) if may_merge else sites
    choices = [merged, sites] if len(merged) < len(sites) else [sites]
    site = merged[0]
    if merged[1:] or site.refusal or site.is_batched:
        return choices
    normed, dtype = input_of(site.first), site.first.dtype
    norm, matmuls = find_norm(normed, dtype), {product.node for product in site.products}
    only_on_the_left = all(
        each is product.left or each not in product.node.args
        for each in aliases(normed, dtype)
        for product in site.products
    )
    is_all_read_here = {*consumers(normed, dtype)} == matmuls and only_on_the_left
    if norm and is_all_read_here and static(value_of(normed).shape[-1]):
        return [[replace(site, norm=norm)], *choices]
    return choices


def _merged(sites: Sequence[Site]) -> Iterator[Site]:
    alike = defaultdict[Any, list[Site]](list)
    for site in sites:
        product = site.first
        if _can_merge(site):
            alike[product.bias is None, _letter(product.right)].append(site)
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
    operands = [product.right, *([product.bias] if product.bias else [])]
    is_given = all(given_as(operand, or_cast=True) for operand in operands)
    is_whole = (static(product.width) or 1) % _MERGED_UNIT == 0
    return (
        is_given
        and is_whole
        and site.results[0] is product.node
        and may_change_strides(product.node)
    )


def _has_constant_weights(site: Site) -> bool:
    """What ran before the graph may have written them, so one of its kernels must come first."""
    read_early = [p.right for p in site.products] + ([site.norm.weight] if site.norm else [])
    given = [given_as(node) for node in read_early]
    if given_as(site.x, or_cast=True) or None in given:
        return False
    return not any(writes_an_input(user) for node in given if node for user in node.users)


def _letter(operand: Node) -> str:
    *_, down, across = value_of(operand).stride()
    is_one_row = static(value_of(operand).shape[-2]) == 1
    return "t" if static(down) == 1 and static(across) != 1 and not is_one_row else "n"


def _name_of(node: Node) -> str:
    for key, suffix in (("nn_module_stack", ""), ("fwd_nn_module_stack", " (backward)")):
        for path, _ in reversed(node.meta.get(key, {}).values()):
            if name := _PATH_PREFIX.sub("", path):
                return name + suffix
    return str(node.name)
