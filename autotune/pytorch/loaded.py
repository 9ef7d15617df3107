"""Kernels from `load`, where PyTorch is watching: they are differentiated, or else refused."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from autotune.core.errors import AutotuneError
from autotune.pytorch.gradients import Differentiated, FusedMatmul, require_gradients
from autotune.pytorch.operators import faster_product
from autotune.runtime.linear_arguments import CONSTANT_TENSORS, CONSTANT_WEIGHT
from autotune.runtime.loaded import LoadedKernel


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
    if problem.op not in ("matmul", "transpose") or problem.dtype.name == "float8_e4m3":
        raise AutotuneError(f"{problem} has no gradient: {remedy}")
    given = {t.name: (t, x) for t, x in zip(kernel.tensors, arrays, strict=True) if x is not None}
    if "beta" in problem.steps or any(tensor.is_written for tensor, _ in given.values()):
        raise AutotuneError(f"a kernel that writes into a given tensor has no gradient: {remedy}")
    require_gradients(problem.steps, remedy)
    constants = (x for name, (_, x) in given.items() if name in CONSTANT_TENSORS)
    if CONSTANT_WEIGHT in problem.steps and any(
        getattr(x, "requires_grad", False) for x in constants
    ):
        raise AutotuneError(
            f"a weight that is trained is not constant: load the kernel without {CONSTANT_WEIGHT}, "
            "or call it under torch.no_grad()"
        )
    # A single number may come without its axes.
    shapes = [tensor.extents for tensor in kernel.tensors if not tensor.is_written]
    inputs = [
        x.reshape(shape) if isinstance(x, Tensor) and not x.dim() and math.prod(shape) == 1 else x
        for x, shape in zip(arrays, shapes, strict=False)
    ]

    def launch(inputs: Sequence[Tensor]) -> Any:
        return kernel.launch([*inputs, *[None] * (len(arrays) - len(inputs))], stream, numbers)

    if problem.op == "transpose":
        return _Transpose.apply(launch, *inputs)
    names = [tensor.name for tensor in kernel.tensors if tensor.is_read]
    multiply = partial(faster_product, dtype=problem.dtype.name, db=kernel.db)
    call = FusedMatmul(names, problem.steps, problem.layout, numbers, multiply)
    return Differentiated.apply(call, launch, *inputs)


run = torch.compiler.disable(_run)


def _has_no_memory(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, launch: Callable[..., Tensor], x: Tensor) -> Tensor:
        return launch([x])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, gradient.mT
