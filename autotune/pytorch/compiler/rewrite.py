"""Puts our operator in the place of each site that is taken."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import torch
from torch.fx import Graph, Node, map_arg

from autotune.pytorch.compiler.nodes import CAST, aten, first_input, is_static, static, value_of
from autotune.pytorch.compiler.operators import SITE, SITE_PAIR, CompiledCall
from autotune.pytorch.compiler.products import Product
from autotune.pytorch.compiler.site import Site
from autotune.pytorch.gain import dtype_name
from autotune.runtime.linear_arguments import name_arguments, with_offsets


def rewrite(graph: Graph, sites: Iterable[Site]) -> None:
    """A result's node stays, and becomes a view of our output, since other sites may name it."""
    places = {node: float(place) for place, node in enumerate(graph.nodes)}
    has_static_sizes = is_static(graph)
    # Every site reads its products' operands before any node is changed.
    outputs = [(site, _Builder(graph, site, places, has_static_sizes).outputs()) for site in sites]
    for site, parts in outputs:
        for result, (part, sizes) in zip(site.results, parts, strict=True):
            result.kwargs = {}
            result.target, result.args = (
                (aten.reshape.default, (part, sizes)) if sizes else (aten.alias.default, (part,))
            )
    graph.eliminate_dead_code()
    graph.lint()


class _Builder:
    def __init__(
        self, graph: Graph, site: Site, places: dict[Node, float], has_static_sizes: bool
    ) -> None:
        self._graph, self._site, self._places = graph, site, places
        site_id = uuid4().hex if has_static_sizes else ""
        self._call = CompiledCall(dtype_name(site.first.input_dtype), site_id)
        self._first_result = min(site.results, key=places.__getitem__)

    def outputs(self) -> list[tuple[Node, list[Any] | None]]:
        """For each result, its columns of the output, and the sizes to reshape them to."""
        site, first = self._site, self._site.first
        if site.is_batched:
            call = self._call._replace(is_batched=True)
            return [(self._add(SITE, [first.left, first.right], call.to_text()), None)]
        output = self._linear()
        if site.keeps_input:
            activated, kept = (self._add(operator.getitem, output, at) for at in range(2))
            return [(activated, first.sizes_of(site.results[0])), (kept, None)]
        if len(site.results) == 1:
            [result] = site.results
            return [(output, None if result is first.node else first.sizes_of(result))]
        ends = list(accumulate((int(product.width) for product in site.products), initial=0))
        return [(self._add(aten.slice.Tensor, output, 1, *run), None) for run in pairwise(ends)]

    def _linear(self) -> Node:
        site, norm, first = self._site, self._site.norm, self._site.first
        products = [replace(first, columns=None)] if site.has_whole_weight else site.products
        weights = [self._part(self._transposed(p.right), p) for p in products]
        biases = [self._part(self._flat(p.bias), p) for p in products if p.bias]
        weight_scales = [self._transposed(p.scales.weight) for p in products if p.scales]
        named = name_arguments(
            self._matrix(site.x),
            weights,
            biases or None,
            norm and self._flat(norm.weight),
            norm and norm.eps,
            row_scale=site.row_scale and self._float32(self._flat(site.row_scale)),
            residual=site.residual and self._matrix(site.residual),
            pre_activation=site.keeps_input,
            constant_weight=site.is_constant,
            weight_scale=weight_scales or None,
            x_scale=first.scales and first.scales.x,
        )
        offsets = first.offsets
        tensors, names, steps, numbers = with_offsets(named, offsets) if offsets else named
        is_dynamic = any(static(size) is None for size in value_of(site.first.left).shape)
        call = self._call._replace(
            names=names,
            steps=steps,
            numbers=numbers,
            activation=site.activation,
            out_dtype="float32" if site.has_float32_output else None,
            only_if_faster=is_dynamic and site.has_way_back,
        )
        return self._add(SITE_PAIR if site.keeps_input else SITE, tensors, call.to_text())

    def _transposed(self, matrix: Node) -> Node:
        """Or each of a stack. A single number may have no axes to exchange."""
        if (axes := value_of(matrix).dim()) < 2:
            return matrix
        order = [*range(axes - 2), axes - 1, axes - 2]
        if matrix.target is aten.permute.default and list(matrix.args[1]) == order:
            return first_input(matrix)
        return self._add(aten.permute.default, matrix, order)

    def _float32(self, node: Node) -> Node:
        is_so = value_of(node).dtype == torch.float32
        return node if is_so else self._add(CAST, node, torch.float32)

    def _part(self, along_columns: Node, product: Product) -> Node:
        if product.columns is None:
            return along_columns
        return self._add(aten.slice.Tensor, along_columns, 0, *product.columns)

    def _flat(self, node: Node) -> Node:
        return node if value_of(node).dim() == 1 else self._add(aten.reshape.default, node, [-1])

    def _matrix(self, node: Node) -> Node:
        if value_of(node).dim() == 2:
            return node
        return self._add(aten.reshape.default, node, [-1, int(value_of(node).shape[-1])])

    def _add(self, target: Any, *arguments: Any) -> Node:
        map_arg(arguments, self._bring_forward)
        with self._graph.inserting_before(self._first_result):
            node = self._graph.call_function(target, arguments)
        with value_of(self._first_result).fake_mode:
            node.meta["val"] = target(*map_arg(arguments, lambda each: each.meta["val"]))
        return node

    def _bring_forward(self, node: Node) -> None:
        """The later ones of several weights are only viewed or cast after the first is used."""
        due = self._places[self._first_result]
        if self._places.get(node, -1) > due:
            for each in node.all_input_nodes:
                self._bring_forward(each)
            self._first_result.prepend(node)
            self._places[node] = due - 0.5
