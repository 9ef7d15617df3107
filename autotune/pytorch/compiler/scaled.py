"""The scales of a float8 matmul in a graph, in either of PyTorch's two spellings."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from autotune.core.errors import AutotuneError
from autotune.pytorch.compiler.inductor import SCALED_MMS, arguments_of, example_of
from autotune.pytorch.compiler.nodes import value_of
from autotune.runtime.linear_arguments import WEIGHT_SCALE, X_SCALE
from autotune.runtime.scales import scaling_of

# Of A and of B, as `ScalingType` numbers them: per tensor, per row, and 1x128 with 128x128.
_RECIPES = ([0, 0], [1, 1], [4, 5])


class Scales(NamedTuple):
    x: Node
    weight: Node
    """It lies as the right operand does, so it is the transpose of what `linear` takes."""
    step: str
    """Empty for one scale for each operand."""


def scales_of(node: Node) -> Scales | None:
    """None unless it is a scaled matmul, and we have its kind of scales."""
    if node.target not in SCALED_MMS:
        return None
    given = arguments_of(node)
    scales = given["scale_a"], given["scale_b"]
    if "recipe_a" in given:
        if [*given["recipe_a"], *given["recipe_b"]] not in _RECIPES or _is_rearranged(given):
            return None
        [scales] = zip(*scales, strict=True)
    if given.get("scale_result") or any(value_of(s).dtype != torch.float32 for s in scales):
        return None
    (a, b), (of_a, of_b) = map(_shape, node.args[:2]), map(_shape, scales)
    try:
        step = scaling_of({"a": a, "b": b[::-1], X_SCALE: of_a, WEIGHT_SCALE: of_b[::-1]})
    except AutotuneError:
        return None
    return Scales(*scales, step)


def _is_rearranged(given: dict[str, Any]) -> bool:
    return any([*given["swizzle_a"], *given["swizzle_b"]]) or bool(given.get("contraction_dim"))


def _shape(node: Node) -> list[int]:
    return [example_of(size) or 0 for size in value_of(node).shape]
