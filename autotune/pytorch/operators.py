"""The custom operators `torch.ops.autotune.*`, which autograd and `torch.compile` can see."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.errors import AutotuneError
from autotune.pytorch.gain import HOST_US, is_worthwhile
from autotune.pytorch.routes import OPERATOR
from autotune.runtime import calls


def _matmul(a: Tensor, b: Tensor, dtype: str | None, db: str | None) -> Tensor:
    return calls.matmul(a, b, None, dtype, db)


def _linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    dtype: str | None,
    db: str | None,
) -> Tensor:
    return calls.linear(x, weight, bias, activation, dtype, db)


def _transpose(x: Tensor, db: str | None) -> Tensor:
    return calls.transpose(x, None, db)


matmul = torch.library.custom_op("autotune::matmul", _matmul, mutates_args=())
linear = torch.library.custom_op("autotune::linear", _linear, mutates_args=())
transpose = torch.library.custom_op("autotune::transpose", _transpose, mutates_args=())


def _empty_product(like: Tensor, shape: tuple[Any, ...]) -> Tensor:
    return like.new_empty(shape, dtype=torch.int32 if like.dtype == torch.int8 else like.dtype)


def _fake_matmul(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _empty_product(a, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ())))


def _fake_linear(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return _empty_product(x, (*x.shape[:-1], weight.shape[0]))


def faster_product(a: Tensor, b: Tensor, dtype: str | None, db: str | None) -> Tensor:
    """Gradients take PyTorch's own kernel unless a tuned one is known to be faster."""
    sizes = (*a.shape[-2:], b.shape[-1])
    if a.dim() == b.dim() == 2 and all(type(size) is int for size in sizes):
        layout = "".join(
            "n" if x.is_contiguous() else "t" if x.mT.is_contiguous() else "?" for x in (a, b)
        )
        (m, k, n), element = sizes, dtype or str(a.dtype)
        problem = (element, layout, "", m, n, k)
        if "?" not in layout and is_worthwhile(a.device, *problem, HOST_US[OPERATOR], db):
            return matmul(a, b, dtype, db)
    return a @ b


# Each takes the gradient, the output, and a function that computes again what went into the
# activation: the fused kernel did not keep that.
ACTIVATION_BACKWARDS: dict[str, Callable[[Tensor, Tensor, Callable[[], Tensor]], Tensor]] = {
    "relu": lambda gradient, output, _: torch.ops.aten.threshold_backward(gradient, output, 0),
    "gelu": lambda gradient, _, x: torch.ops.aten.gelu_backward(gradient, x(), approximate="tanh"),
}
KEEPS_OUTPUT = {"relu"}
"""The others are given None, so that the output can be freed."""


def activation_backward(
    activation: str | None, gradient: Tensor, output: Tensor, before: Callable[[], Tensor]
) -> Tensor:
    if activation and activation not in ACTIVATION_BACKWARDS:
        raise AutotuneError(f"{activation} has no gradient: apply it outside the kernel")
    return ACTIVATION_BACKWARDS[activation](gradient, output, before) if activation else gradient


def _keep_matmul(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _matmul_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    a, b = ctx.saved_tensors
    left, right = a, b
    if b.dim() == 1:
        right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.dim() == 1:
        left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = faster_product(gradient, right.mT, *ctx.options)
        of_a = of_a.sum_to_size(left.shape).reshape(a.shape)
    if ctx.needs_input_grad[1]:
        of_b = faster_product(left.mT, gradient, *ctx.options)
        of_b = of_b.sum_to_size(right.shape).reshape(b.shape)
    return of_a, of_b, None, None


def _keep_linear(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, weight, bias, ctx.activation, *ctx.options = inputs
    ctx.save_for_backward(x, weight, bias, output if ctx.activation in KEEPS_OUTPUT else None)


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    x, weight, bias, output = ctx.saved_tensors
    gradient = activation_backward(
        ctx.activation, gradient, output, lambda: linear(x, weight, bias, None, *ctx.options)
    )
    rows, inputs = gradient.reshape(-1, weight.shape[0]), x.reshape(-1, weight.shape[1])
    wants_x, wants_weight = ctx.needs_input_grad[:2]
    return (
        faster_product(rows, weight, *ctx.options).reshape(x.shape) if wants_x else None,
        faster_product(rows.mT, inputs, *ctx.options) if wants_weight else None,
        rows.sum(0) if bias is not None and ctx.needs_input_grad[2] else None,
        *(None, None, None),
    )


matmul.register_fake(_fake_matmul)
matmul.register_autograd(_matmul_backward, setup_context=_keep_matmul)
linear.register_fake(_fake_linear)
linear.register_autograd(_linear_backward, setup_context=_keep_linear)
transpose.register_fake(lambda x, db: x.new_empty(x.mT.shape))
transpose.register_autograd(lambda ctx, gradient: (gradient.mT, None))
