"""Kernels from `load`, where PyTorch is watching: they are differentiated, or else refused."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from autotune.core.errors import AutotuneError
from autotune.pytorch.gradients import (
    ACTIVATION_BACKWARDS,
    STEP_TENSORS,
    keeps_output,
    steps_backward,
)
from autotune.pytorch.operators import faster_product
from autotune.runtime.loaded import LoadedKernel


@dataclass(frozen=True)
class _LoadedCall:
    kernel: LoadedKernel
    stream: Any
    numbers: Mapping[str, float]

    def on(self, *inputs: Tensor) -> Tensor:
        return self.kernel.launch([*inputs, None], self.stream, self.numbers)


def _run(
    kernel: LoadedKernel, arrays: Sequence[Any], stream: Any, numbers: Mapping[str, float]
) -> Any:
    tensors = [array for array in arrays if isinstance(array, Tensor)]
    if torch.jit.is_tracing() or get_proxy_mode() or any(map(_has_no_memory, tensors)):
        raise AutotuneError(
            "a kernel from `load` cannot be traced or transformed; `autotune.matmul`, `linear` "
            "and `transpose` can"
        )
    wants_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    if not (wants_gradients and any(t.is_written and t.dtype.is_float for t in kernel.tensors)):
        return kernel.launch(arrays, stream, numbers)
    problem = kernel.problem
    remedy = "call it under torch.no_grad(), or in a torch.autograd.Function of your own"
    if problem.op not in _FUNCTIONS or problem.dtype.name == "float8_e4m3":
        raise AutotuneError(f"{problem} has no gradient: {remedy}")
    if arrays[-1] is not None or "beta" in problem.steps:
        raise AutotuneError(f"a kernel that writes into a given tensor has no gradient: {remedy}")
    differentiable = ("alpha", *STEP_TENSORS, *ACTIVATION_BACKWARDS)
    if lacking := [step for step in problem.steps if step not in differentiable]:
        raise AutotuneError(f"{lacking[0]} has no gradient: {remedy}")
    # A single number may come without its axes.
    shapes = [tensor.extents for tensor in kernel.tensors if not tensor.is_written]
    inputs = [
        x.reshape(shape) if isinstance(x, Tensor) and not x.dim() and math.prod(shape) == 1 else x
        for x, shape in zip(arrays, shapes, strict=False)
    ]
    return _FUNCTIONS[problem.op].apply(_LoadedCall(kernel, stream, numbers), *inputs)


run = torch.compiler.disable(_run)


def _has_no_memory(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


class _Matmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: _LoadedCall, *inputs: Tensor) -> Tensor:
        ctx.call, output, steps = call, call.on(*inputs), call.kernel.problem.steps
        ctx.activation = next((step for step in steps if step in ACTIVATION_BACKWARDS), None)
        ctx.save_for_backward(output if keeps_output(ctx.activation, steps) else None, *inputs)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        call, (output, a, b, *of_steps) = ctx.call, ctx.saved_tensors
        problem, (_, wants_a, wants_b, *wants) = call.kernel.problem, ctx.needs_input_grad
        names = [tensor.name for tensor in call.kernel.tensors[2:-1]]
        alpha = call.numbers.get("alpha", 1)

        def product(left: Tensor, right: Tensor) -> Tensor:
            unscaled = faster_product(left, right, problem.dtype.name, call.kernel.db)
            return unscaled if alpha == 1 else alpha * unscaled

        a_turned, b_turned = (letter == "t" for letter in problem.layout)
        left, right = a.mT if a_turned else a, b.mT if b_turned else b
        gradient, found = steps_backward(
            gradient,
            ctx.activation,
            dict(zip(names, of_steps, strict=True)),
            set(compress(names, wants)),
            (alpha, left, right),
            None if output is None else lambda: output,
        )
        of_a = of_b = None
        if wants_a:
            of_a = product(right, gradient.mT) if a_turned else product(gradient, right.mT)
        if wants_b:
            of_b = product(gradient.mT, left) if b_turned else product(left.mT, gradient)
        return None, of_a, of_b, *map(found.get, names)


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: _LoadedCall, x: Tensor) -> Tensor:
        return call.on(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, gradient.mT


_FUNCTIONS: dict[str, Any] = {"matmul": _Matmul, "transpose": _Transpose}
