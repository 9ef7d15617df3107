"""Recognises RMSNorm, with its three factors in any order."""

import math
from itertools import permutations
from typing import NamedTuple

import torch
from torch.fx import Node

from autotune.pytorch.compiler.nodes import (
    are_equal,
    as_operand,
    aten,
    consumers,
    first_input,
    is_row_vector,
    origin,
    value_of,
)


class Norm(NamedTuple):
    x: Node
    weight: Node
    eps: float


def find_norm(node: Node, dtype: torch.dtype) -> Norm | None:
    """If this is `x * rsqrt(mean(x ** 2) + eps) * weight`, and nothing else reads its parts."""
    for first, last in permutations(_factors(node), 2):
        inner = origin(first, dtype)
        if not _factors(inner) or consumers(inner, dtype) != [node]:
            continue
        if not are_equal(value_of(inner).shape, value_of(first).shape):
            continue
        for x, factor, weight in permutations((*_factors(inner), last)):
            if norm := _norm_of(x, factor, weight, node, dtype):
                return norm
    return None


def _factors(node: Node) -> list[Node]:
    are_tensors = all(value_of(operand) is not None for operand in node.args)
    return list(node.args) if node.target is aten.mul.Tensor and are_tensors else []


def _norm_of(x: Node, factor: Node, weight: Node, result: Node, dtype: torch.dtype) -> Norm | None:
    *rows, width = shape = value_of(result).shape
    fits = are_equal(value_of(x).shape, shape) and are_equal(value_of(factor).shape, (*rows, 1))
    if not (fits and is_row_vector(weight, width)):
        return None
    eps = _eps_of(origin(factor, dtype), origin(x, dtype), dtype)
    read_x, read_weight = as_operand(x, dtype), as_operand(weight, dtype)
    if eps is None or read_x is None or read_weight is None:
        return None
    return Norm(read_x, read_weight, eps)


def _eps_of(factor: Node, x: Node, dtype: torch.dtype) -> float | None:
    """If `factor` is `rsqrt(mean(x ** 2) + eps)`, over the last axis."""
    if factor.target is not aten.rsqrt.default or len(consumers(factor, dtype)) != 1:
        return None
    total = origin(first_input(factor), dtype)
    if total.target not in (aten.add.Tensor, aten.add.Scalar) or total.kwargs:
        return None
    mean, eps = total.args
    if not (isinstance(eps, int | float) and 0 <= eps < math.inf):
        return None
    mean = origin(mean, dtype)
    if mean.target is not aten.mean.dim or mean.kwargs or mean.args[2:] != (True,):
        return None
    squares, axes = mean.args[:2]
    if list(axes or ()) not in ([-1], [value_of(squares).dim() - 1]):
        return None
    squares = origin(squares, dtype)
    is_power = squares.target is aten.pow.Tensor_Scalar and squares.args[1] == 2
    bases = [first_input(squares)] if is_power else _factors(squares)
    same_shape = all(are_equal(value_of(b).shape, value_of(squares).shape) for b in bases)
    return float(eps) if same_shape and {origin(base, dtype) for base in bases} == {x} else None
