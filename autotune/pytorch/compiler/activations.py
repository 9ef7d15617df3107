"""Recognises an activation by what it computes, however a model or PyTorch spells it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from autotune.codegen.catalog import built_in_operations
from autotune.pytorch.compiler.nodes import aten, is_alias, value_of

# All but ReLU are analytic, so a formula of these that agrees at every probe agrees in between.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), np.add),
    **dict.fromkeys((aten.sub.Tensor, aten.sub.Scalar), np.subtract),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), np.multiply),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), np.divide),
    aten.pow.Tensor_Scalar: np.power,
    aten.neg.default: np.negative,
    aten.reciprocal.default: np.reciprocal,
    aten.exp.default: np.exp,
    aten.tanh.default: np.tanh,
    aten.erf.default: np.vectorize(math.erf, [float]),
    aten.sigmoid.default: lambda x: 1 / (1 + np.exp(-x)),
    aten.relu.default: lambda x: np.maximum(x, 0),
}
_MAGNITUDES = np.r_[np.linspace(0, 12, 97), np.geomspace(1e-4, 1e12, 33)]
_PROBES = np.r_[-_MAGNITUDES, _MAGNITUDES]
_MOST_NODES = 64


class Activation(NamedTuple):
    name: str
    node: Node
    keeps_input: bool
    """Whether the graph also returns its input, as it does for a backward pass."""


def find_activation(node: Node, dtype: torch.dtype) -> Activation | None:
    """One that is applied to this value, if no other node reads the value or a step on the way."""
    with np.errstate(all="ignore"):
        values = _functions_of(node, dtype)
        steps = built_in_operations()["matmul"].activations.values()
        wanted = {step.name: step.numpy(_PROBES) for step in steps if not step.is_gated}
    for end, computed in values.items():
        for name, expected in wanted.items():
            if np.allclose(computed, expected, rtol=1e-6, atol=1e-9):
                read = _read_from_outside(end, node)
                is_kept = read == {(node, "output")}
                return Activation(name, end, is_kept) if is_kept or not read else None
    return None


def _functions_of(start: Node, dtype: torch.dtype) -> dict[Node, Any]:
    """The nodes that depend on nothing but this one and numbers, and their values at the probes."""
    values, waiting = {start: _PROBES}, [start]
    while waiting and len(values) < _MOST_NODES:
        for user in waiting.pop(0).users:
            if user in values:
                continue
            if is_alias(user, dtype) and user.args[0] in values:
                values[user] = values[user.args[0]]
            elif _is_elementwise(user, values):
                operands = (values[a] if isinstance(a, Node) else a for a in user.args)
                values[user] = _FUNCTIONS[user.target](*operands)
            else:
                continue
            waiting.append(user)
    return values


def _is_elementwise(node: Node, known: dict[Node, Any]) -> bool:
    if node.target not in _FUNCTIONS or node.kwargs or not known.keys() >= {*node.all_input_nodes}:
        return False
    # Two aliases of different shapes would be broadcast against each other.
    return len({str(value_of(each).shape) for each in node.all_input_nodes}) == 1


def _read_from_outside(end: Node, start: Node) -> set[tuple[Node, str]]:
    """The nodes on the way that others read too, each with the kind of its reader."""
    inside, waiting = {start, end}, [end]
    while waiting:
        inputs = {each for each in waiting.pop().all_input_nodes if value_of(each) is not None}
        waiting += inputs - inside
        inside |= inputs
    return {(node, user.op) for node in inside - {end} for user in node.users if user not in inside}
