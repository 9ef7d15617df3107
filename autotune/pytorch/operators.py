"""The custom operators `torch.ops.autotune.*`, which autograd and `torch.compile` can see."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from autotune.pytorch.gain import HOST_US, is_worthwhile
from autotune.pytorch.gradients import STEP_TENSORS, keeps_output, steps_backward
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
    return _fused_linear(x, weight, bias, None, None, None, activation, dtype, db)


def _fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    row_scale: Tensor | None,
    column_scale: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    dtype: str | None,
    db: str | None,
) -> Tensor:
    arrays = (x, weight, bias, row_scale, column_scale, residual, None)
    return calls.linear(arrays, activation, dtype, db)


def _transpose(x: Tensor, db: str | None) -> Tensor:
    return calls.transpose(x, None, db)


matmul = torch.library.custom_op("autotune::matmul", _matmul, mutates_args=())
linear = torch.library.custom_op("autotune::linear", _linear, mutates_args=())
fused_linear = torch.library.custom_op("autotune::fused_linear", _fused_linear, mutates_args=())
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


def _keep_fused_linear(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, weight, *of_steps, ctx.activation, dtype, db = inputs
    given = {n: t for n, t in zip(STEP_TENSORS, of_steps, strict=False) if t is not None}
    kept = output if keeps_output(ctx.activation, given) else None
    ctx.options, ctx.count = (dtype, db), len(of_steps)
    ctx.save_for_backward(x, weight, kept, *(given.get(name) for name in STEP_TENSORS[:-1]))


def _fused_linear_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    x, weight, output, *saved = ctx.saved_tensors
    names, (wants_x, wants_weight, *wants) = STEP_TENSORS[: ctx.count], ctx.needs_input_grad

    def before_activation() -> Tensor:
        if output is not None:
            return output
        return fused_linear(x, weight, *saved, None, None, *ctx.options)

    gradient, found = steps_backward(
        gradient,
        ctx.activation,
        {name: t for name, t in zip(names, saved, strict=False) if t is not None},
        set(compress(names, wants)),
        (1, x, weight.mT),
        before_activation,
    )
    rows, inputs = gradient.reshape(-1, weight.shape[0]), x.reshape(-1, weight.shape[1])
    return (
        faster_product(rows, weight, *ctx.options).reshape(x.shape) if wants_x else None,
        faster_product(rows.mT, inputs, *ctx.options) if wants_weight else None,
        *map(found.get, names),
        *(None, None, None),
    )


matmul.register_fake(_fake_matmul)
matmul.register_autograd(_matmul_backward, setup_context=_keep_matmul)
for operator in (linear, fused_linear):  # The first keeps the schema that saved programs name.
    operator.register_fake(_fake_linear)
    operator.register_autograd(_fused_linear_backward, setup_context=_keep_fused_linear)
transpose.register_fake(lambda x, db: x.new_empty(x.mT.shape))
transpose.register_autograd(lambda ctx, gradient: (gradient.mT, None))
