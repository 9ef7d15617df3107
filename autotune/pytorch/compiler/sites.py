"""Finds a graph's sites, with the norms before them and the weights that are constant."""

from collections import defaultdict
from dataclasses import replace

import torch
from torch.fx import Graph, Node

from autotune.pytorch.compiler.epilogues import with_epilogues
from autotune.pytorch.compiler.inductor import example_of, writes_an_input
from autotune.pytorch.compiler.masks import clear_masks
from autotune.pytorch.compiler.merging import merge_weights
from autotune.pytorch.compiler.nodes import aliases, consumers, given_as, origin, static, value_of
from autotune.pytorch.compiler.norms import find_norm
from autotune.pytorch.compiler.products import MATMULS, input_of, product_at
from autotune.pytorch.compiler.site import Site

Choices = list[list[Site]]
"""Ways to compute the products that share an input, from the most fused to the least."""


def find_sites(graph: Graph, is_inference: bool) -> list[Choices]:
    """Weights are merged, or taken as constant, only where nothing is being trained.

    It first moves any masks that are in the way, so the graph may change.
    """
    clear_masks(graph)
    sharing = defaultdict[tuple[Node, torch.dtype], list[Site]](list)
    for site in with_epilogues([product_at(n) for n in graph.nodes if n.target in MATMULS]):
        sharing[input_of(site.first), site.first.dtype].append(site)
    given = [x for node in graph.find_nodes(op="placeholder") if (x := value_of(node)) is not None]
    given_bytes = sum((example_of(x.numel()) or 0) * x.itemsize for x in given)
    found = [
        _choices(sites, [*merge_weights(sites, given_bytes)] if is_inference else sites)
        for sites in sharing.values()
    ]
    most_fused = [s for choices in found for s in choices[0] if _may_overlap(s)]
    normed = {site.norm.x for site in most_fused if site.norm}
    makers = {origin(r, s.first.dtype): s.first.node for s in most_fused for r in s.results}
    followed = {makers.get(origin(site.x, site.first.dtype)) for site in most_fused}

    def completed(site: Site) -> Site:
        if site.is_batched or site.first.is_grouped:
            return site
        follows = makers.get(origin(site.x, site.first.dtype))
        # Only our own kernels overlap. Between two others, reading weights first is the slower.
        is_chained = follows is not None or site.first.node in followed
        is_constant = is_inference and is_chained and _has_constant_weights(site)
        feeds_norm = site.results[0] in normed
        return replace(site, follows=follows, is_constant=is_constant, feeds_norm=feeds_norm)

    return [[[*map(completed, sites)] for sites in choices] for choices in found]


def _may_overlap(site: Site) -> bool:
    return not (site.refusal or site.is_batched or site.first.is_grouped)


def _choices(sites: list[Site], merged: list[Site]) -> Choices:
    choices = [merged, sites] if len(merged) < len(sites) else [sites]
    site = merged[0]
    if merged[1:] or site.refusal or site.is_batched or not site.first.is_ordinary:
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


def _has_constant_weights(site: Site) -> bool:
    """What ran before the graph may have written them, so one of its kernels must come first."""
    read_early = [p.right for p in site.products] + ([site.norm.weight] if site.norm else [])
    read_early += [p.scales.weight for p in site.products if p.scales]
    given = [given_as(node) for node in read_early]
    if given_as(site.x, or_cast=True) or None in given:
        return False
    return not any(writes_an_input(user) for node in given if node for user in node.users)
