"""Kernels from `load`, where PyTorch is watching: they are differentiated, or else refused."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.pytorch.operators import activation_backward, faster_product


@dataclass(frozen=True)
class LoadedCall:
    problem: Problem
    launch: Callable[[Sequence[Any]], Any]
    """Takes every tensor, with None for an output that it is to make."""
    input_shapes: Sequence[tuple[int, ...]]
    """Of those that are only read."""
    has_float_output: bool
    alpha: float
    db: str | None

    def on(self, *inputs: Tensor) -> Tensor:
        return self.launch([*inputs, None])


def _run(call: LoadedCall, arrays: Sequence[Any]) -> Any:
    tensors = [array for array in arrays if isinstance(array, Tensor)]
    if torch.jit.is_tracing() or get_proxy_mode() or any(map(_has_no_memory, tensors)):
        raise AutotuneError(
            "a kernel from `load` cannot be traced or transformed; `autotune.matmul`, `linear` "
            "and `transpose` can"
        )
    wants_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    if not (wants_gradients and call.has_float_output):
        return call.launch(arrays)
    remedy = "call it under torch.no_grad(), or in a torch.autograd.Function of your own"
    if call.problem.op not in _FUNCTIONS or call.problem.dtype.name == "float8_e4m3":
        raise AutotuneError(f"{call.problem} has no gradient: {remedy}")
    if arrays[-1] is not None or "beta" in call.problem.steps:
        raise AutotuneError(f"a kernel that writes into a given tensor has no gradient: {remedy}")
    # A single number may come without its axes.
    inputs = [
        x.reshape(shape) if isinstance(x, Tensor) and not x.dim() and math.prod(shape) == 1 else x
        for x, shape in zip(arrays, call.input_shapes, strict=False)
    ]
    return _FUNCTIONS[call.problem.op].apply(call, *inputs)


run = torch.compiler.disable(_run)


def _has_no_memory(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


class _Matmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: LoadedCall, *inputs: Tensor) -> Tensor:
        ctx.call, output = call, call.on(*inputs)
        ctx.save_for_backward(output if "relu" in call.problem.steps else None, *inputs)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        call, (output, a, b, *bias) = ctx.call, ctx.saved_tensors
        problem, (_, wants_a, wants_b, *wants_bias) = call.problem, ctx.needs_input_grad

        def product(left: Tensor, right: Tensor) -> Tensor:
            unscaled = faster_product(left, right, problem.dtype.name, call.db)
            return unscaled if call.alpha == 1 else call.alpha * unscaled

        a_turned, b_turned = (letter == "t" for letter in problem.layout)
        left, right = a.mT if a_turned else a, b.mT if b_turned else b
        activation = next((step for step in problem.steps if step in ("relu", "gelu")), None)
        gradient = activation_backward(
            activation, gradient, output, lambda: sum(bias, product(left, right))
        )
        of_a = of_b = None
        if wants_a:
            of_a = product(right, gradient.mT) if a_turned else product(gradient, right.mT)
        if wants_b:
            of_b = product(gradient.mT, left) if b_turned else product(left.mT, gradient)
        of_bias = (gradient.flatten(0, -2).sum(0) if wants else None for wants in wants_bias)
        return None, of_a, of_b, *of_bias


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: LoadedCall, x: Tensor) -> Tensor:
        return call.on(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, gradient.mT


_FUNCTIONS: dict[str, Any] = {"matmul": _Matmul, "transpose": _Transpose}
