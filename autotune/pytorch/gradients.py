"""The gradients of a matmul's fused steps."""

from collections.abc import Callable, Container, Mapping
from functools import cache

import torch
from torch import Tensor

from autotune.core.errors import AutotuneError

_ATEN = torch.ops.aten
ACTIVATION_BACKWARDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, x: _ATEN.threshold_backward(gradient, x, 0),
    "gelu": lambda gradient, x: _ATEN.gelu_backward(gradient, x, approximate="tanh"),
    "gelu_erf": _ATEN.gelu_backward,
    # ATen's silu_backward has no second derivative.
    "silu": lambda gradient, x: gradient * (s := x.sigmoid()) * (1 + x * (1 - s)),
}
"""Each takes the gradient, and what went into the activation."""
STEP_TENSORS = ("bias", "row_scale", "column_scale", "residual")


def keeps_output(activation: str | None, tensors: Container[str]) -> bool:
    """ReLU's output is positive where its input was, which spares computing that again."""
    return activation == "relu" and "residual" not in tensors


def steps_backward(
    gradient: Tensor,
    activation: str | None,
    tensors: Mapping[str, Tensor],
    wanted: Container[str],
    factors: tuple[float, Tensor, Tensor],
    before_activation: Callable[[], Tensor] | None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The gradient of the product, and those of the `wanted` tensors.

    The fused kernel kept neither the product nor the activation's input. The first is computed
    again from alpha and the two matrices, and the second from that unless a function gives it.
    """
    found = {"residual": gradient}
    scales = {
        name: tensor[..., None] if name == "row_scale" else tensor
        for name, tensor in tensors.items()
        if name.endswith("_scale")
    }

    @cache
    def product() -> Tensor:
        alpha, left, right = factors
        if left.dtype is torch.float16 and (scales or alpha != 1):  # Unscaled, it may overflow.
            left, right = left.float(), right.float()
        return left @ right if alpha == 1 else alpha * (left @ right)

    def scaled(x: Tensor, but: str = "") -> Tensor:
        for name, scale in scales.items():
            x = x if name == but else x * scale
        return x

    if activation:
        if activation not in ACTIVATION_BACKWARDS:
            raise AutotuneError(f"{activation} has no gradient: apply it outside the kernel")
        x = before_activation() if before_activation else scaled(product()) + tensors.get("bias", 0)
        gradient = ACTIVATION_BACKWARDS[activation](gradient, x.to(gradient.dtype))
    if "bias" in wanted:
        found["bias"] = gradient.sum_to_size(tensors["bias"].shape)
    for name in (name for name in scales if name in wanted):
        terms = scaled(gradient.to(scales[name].dtype) * product(), but=name)
        found[name] = terms.sum_to_size(scales[name].shape).reshape(tensors[name].shape)
    return scaled(gradient).to(gradient.dtype), {n: g for n, g in found.items() if n in wanted}
