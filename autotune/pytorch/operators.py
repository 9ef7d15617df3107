"""The custom operators `torch.ops.autotune.*`, which autograd and `torch.compile` can see."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autotune.core.errors import AutotuneError
from autotune.pytorch.gain import HOST_US, is_worthwhile
from autotune.pytorch.gradients import (
    Differentiated,
    FusedMatmul,
    needs_pre_activation,
    no_gradient,
    require_plain_weights,
)
from autotune.pytorch.routes import OPERATOR, route_of
from autotune.runtime import calls
from autotune.runtime.arrays import dtype_of
from autotune.runtime.linear_arguments import (
    CONSTANT_TENSORS,
    CONSTANT_WEIGHT,
    PRE_ACTIVATION,
    argument_of,
)
from autotune.runtime.linear_problem import linear_problem


def _matmul(a: Tensor, b: Tensor, dtype: str | None, db: str | None) -> Tensor:
    return calls.matmul(a, b, None, dtype, db)


def launch_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    dtype: str | None,
    db: str | None,
) -> Tensor:
    return calls.linear(*_plain_linear(x, weight, bias), {}, activation, None, dtype, db)


def _plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[list[Tensor], str, str]:
    return ([x, weight], "a b", "") if bias is None else ([x, weight, bias], "a b bias", "+bias")


def _fused_linear(
    tensors: Sequence[Tensor],
    names: str,
    steps: str,
    coefficients: str,
    values: Sequence[float],
    activation: str | None,
    out_dtype: str | None,
    dtype: str | None,
    db: str | None,
) -> list[Tensor]:
    """As `calls.linear`. A schema has no dicts, so the coefficients' names come as words too."""
    numbers = _numbers(coefficients, values)
    outputs = calls.linear(tensors, names, steps, numbers, activation, out_dtype, dtype, db)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def _numbers(coefficients: str, values: Sequence[float]) -> dict[str, float]:
    return dict(zip(coefficients.split(), values, strict=True))


def _transpose(x: Tensor, db: str | None) -> Tensor:
    return calls.transpose(x, None, db)


def _quantize(x: Tensor, blockwise: bool, db: str | None) -> tuple[Tensor, Tensor]:
    return calls.quantize(x, blockwise, db)


quantize = torch.library.custom_op("autotune::quantize", _quantize, mutates_args=())
matmul = torch.library.custom_op("autotune::matmul", _matmul, mutates_args=())
linear = torch.library.custom_op("autotune::linear", launch_linear, mutates_args=())
fused_linear = torch.library.custom_op("autotune::fused_linear", _fused_linear, mutates_args=())
transpose = torch.library.custom_op("autotune::transpose", _transpose, mutates_args=())


def run_linear(
    tensors: Sequence[Any],
    names: str,
    steps: str,
    numbers: Mapping[str, float],
    activation: Any,
    out_dtype: Any,
    dtype: Any,
    db: str | None,
) -> Any:
    """`autotune.linear` where PyTorch watches, with the steps that suit any gradients."""
    words, is_trained = names.split(), False
    for name, tensor in zip(words, tensors, strict=True):
        if not isinstance(tensor, Tensor):
            argument = argument_of(name, words)
            raise AutotuneError(f"{argument} must be a tensor, not a {type(tensor).__name__}")
        if tensor.requires_grad and torch.is_grad_enabled():
            is_trained = True
            require_plain_weights(words)
            if name in CONSTANT_TENSORS:  # The kernel before this one may be the optimiser's.
                steps = steps.replace("+" + CONSTANT_WEIGHT, "")
    is_only_saved = (
        is_trained and needs_pre_activation(activation, words) and PRE_ACTIVATION not in steps
    )
    # A trace is checked against one without gradients, so its backward pass computes it again.
    if is_only_saved := is_only_saved and not torch.jit.is_tracing():
        steps += "+" + PRE_ACTIVATION
    activation, dtype = None if activation is None else str(activation), _dtype_name(dtype)
    options = (activation, _dtype_name(out_dtype), dtype, db)
    if torch.compiler.is_compiling() or route_of(torch, tensors) != OPERATOR:
        coefficients, values = " ".join(numbers), [*numbers.values()]
        outputs = tuple(fused_linear(tensors, names, steps, coefficients, values, *options))
    else:  # Under autograd, an operator that takes a list costs the host some 50 µs more.
        outputs = Differentiated.apply(
            _remembered(names, steps, numbers, activation, dtype, db),
            lambda inputs: calls.linear(inputs, names, steps, numbers, *options),
            *tensors,
        )
    if not isinstance(outputs, tuple):
        return outputs
    if is_only_saved:
        outputs = (outputs[0], *outputs[2:])
    return outputs if len(outputs) > 1 else outputs[0]


def run_quantize(x: Tensor, blockwise: bool, db: str | None) -> tuple[Tensor, Tensor]:
    """`autotune.quantize` where PyTorch watches."""
    if x.requires_grad and torch.is_grad_enabled():
        raise no_gradient("quantising")
    output, scale = quantize(x, blockwise, db)
    return output, scale.movedim(0, -1) if blockwise else scale


def _dtype_name(dtype: Any) -> str | None:
    return None if dtype is None else dtype.__name__ if isinstance(dtype, type) else str(dtype)


def fake_matmul(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ()))
    return a.new_empty(shape, dtype=torch.int32 if a.dtype == torch.int8 else a.dtype)


def _fake_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    dtype: str | None,
    *_: Any,
) -> Tensor:
    given = _plain_linear(x, weight, bias)
    return fake_fused_linear(*given, "", [], activation, None, dtype, None)[0]


def fake_fused_linear(
    tensors: Sequence[Tensor],
    names: str,
    steps: str,
    coefficients: str,
    values: Sequence[float],
    activation: str | None,
    out_dtype: str | None,
    dtype: str | None,
    db: str | None,
) -> list[Tensor]:
    x, given = tensors[0], dict(zip(names.split(), tensors, strict=True))
    shapes = {name: tensor.shape for name, tensor in given.items()}
    dtypes = {name: dtype_of(tensor.dtype) for name, tensor in given.items()}
    problem = linear_problem(
        shapes, dtypes, steps, coefficients.split(), activation, out_dtype, dtype
    )
    outputs = (tensor for tensor in problem.tensors.values() if tensor.is_written)
    return [x.new_empty(t.shape, dtype=getattr(torch, t.dtype.array_name)) for t in outputs]


def _fake_quantize(x: Tensor, blockwise: bool, db: str | None) -> tuple[Tensor, Tensor]:
    output, scale = calls.quantized_shapes(x.shape, dtype_of(x.dtype), blockwise)
    return x.new_empty(output, dtype=torch.float8_e4m3fn), x.new_empty(scale, dtype=torch.float32)


def _map_fused_linear(
    info: Any, axes: Sequence[Any], tensors: Sequence[Tensor], *options: Any
) -> tuple[list[Tensor], list[int]]:
    """Item by item, as `vmap` does by itself for an operator that takes no list."""
    pairs = list(zip(tensors, axes[0], strict=True))
    items = [
        fused_linear([t if axis is None else t.select(axis, item) for t, axis in pairs], *options)
        for item in range(info.batch_size)
    ]
    return [torch.stack(outputs) for outputs in zip(*items, strict=True)], [0] * len(items[0])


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


def _remembered(
    names: str,
    steps: str,
    numbers: Mapping[str, float],
    activation: str | None,
    dtype: str | None,
    db: str | None,
) -> FusedMatmul:
    listed = [step for step in (*steps.split("+"), activation) if step]
    multiply = partial(faster_product, dtype=dtype, db=db)
    return FusedMatmul(names.split(), listed, "nt", numbers, multiply)


def _keep_linear(ctx: Any, inputs: Any, output: Tensor) -> None:
    tensors, names, steps = _plain_linear(*inputs[:3])
    _remembered(names, steps, {}, *inputs[3:]).save(ctx, tensors, [output])


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = ctx.call.backward(ctx, [gradient], ctx.needs_input_grad)
    return *found, *[None] * (len(ctx.needs_input_grad) - len(found))


def _keep_fused_linear(ctx: Any, inputs: Any, output: Sequence[Tensor]) -> None:
    tensors, names, steps, coefficients, values, activation, _, dtype, db = inputs
    call = _remembered(names, steps, _numbers(coefficients, values), activation, dtype, db)
    call.save(ctx, tensors, output)


def _fused_linear_backward(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Any, ...]:
    wants, *of_options = ctx.needs_input_grad
    # PyTorch takes an empty list of values for one of tensors, and wants a list back.
    others: list[Any] = [[] if option == [] else None for option in of_options]
    return ctx.call.backward(ctx, gradients, wants), *others


matmul.register_fake(fake_matmul)
matmul.register_autograd(_matmul_backward, setup_context=_keep_matmul)
linear.register_fake(_fake_linear)  # Saved programs name it, so its schema cannot grow.
linear.register_autograd(_linear_backward, setup_context=_keep_linear)
fused_linear.register_fake(fake_fused_linear)
fused_linear.register_autograd(_fused_linear_backward, setup_context=_keep_fused_linear)
fused_linear.register_vmap(_map_fused_linear)
quantize.register_fake(_fake_quantize)
transpose.register_fake(lambda x, db: x.new_empty(x.mT.shape))
transpose.register_autograd(lambda ctx, gradient: (gradient.mT, None))
