"""`nn.Linear` layers that choose, at each call, between a tuned kernel and PyTorch's own."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_static_value

from autotune.core.errors import AutotuneError
from autotune.core.problem import parse_shape
from autotune.pytorch import operators
from autotune.pytorch.gain import HOST_US, dtype_name, is_worthwhile
from autotune.pytorch.routes import DIRECT, OPERATOR, TRANSFORMED, route_of
from autotune.runtime.kernel_cache import generation, shared_cache
from autotune.runtime.targets import gpu_at


def _winning_dtype(device: torch.device, stored: torch.dtype, *problem: Any) -> str:
    """The dtype of a tuned kernel that is worth taking, or else nothing."""
    dtype = dtype_name(stored)
    return dtype if is_worthwhile(device, dtype, *problem) else ""


torch.compiler.assume_constant_result(_winning_dtype)


class TunedLinear(nn.Linear):  # type: ignore[misc]
    """The same parameters and state; only `forward` differs."""

    graphs: bool
    db: str | None
    hopeless: set[int]
    """The sizes of input for which PyTorch's kernel has been chosen: asking takes microseconds.
    Saved models hold these attributes, and this class by its module and name."""
    hopeless_with: tuple[object, ...] = ()
    """The type, device and results that those choices were made for."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not torch.compiler.is_compiling():
            if (now := (x.dtype, x.device, generation())) != self.hopeless_with:
                self.hopeless, self.hopeless_with = set(), now
            if x.numel() in self.hopeless:
                return nn.functional.linear(x, weight, bias)
        route = route_of(torch, (x, weight, bias))
        if route != TRANSFORMED and _is_plain(x, weight):
            (n, k), host_us = weight.shape, 0.0 if self.graphs else HOST_US[route]
            problem = ("nt", "" if bias is None else "bias", x.numel() // k, n, k)
            if dtype := _winning_dtype(x.device, x.dtype, *problem, host_us, self.db):
                linear = operators.linear if route == OPERATOR else operators.launch_linear
                return linear(x, weight, bias, None, dtype, self.db)
            if route == DIRECT:
                self.hopeless.add(x.numel())
        return nn.functional.linear(x, weight, bias)


def _is_plain(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() and not has_static_value(x.numel()):
        return False
    is_dense = x.is_contiguous() and weight.is_contiguous()
    return bool(is_dense and x.dtype == weight.dtype and not torch.is_autocast_enabled())


def replace_in(model: Any, graphs: bool, db: str | None) -> list[str]:
    if not isinstance(model, nn.Module):
        raise AutotuneError(
            f"replace_linears takes a torch.nn.Module, not a {type(model).__name__}"
        )
    replaced = []
    for name, layer in model.named_modules():
        if type(layer) not in (nn.Linear, TunedLinear):
            continue
        # Hooks such as accelerate's give a layer a `forward` of its own, which calls a kept one.
        kept = [key for key, value in vars(layer).items() if _is_linears_forward(value, layer)]
        is_reached = kept or "forward" not in vars(layer)
        if is_reached and _may_gain(layer, 0.0 if graphs else HOST_US[DIRECT], db):
            vars(layer).update(dict.fromkeys(kept, MethodType(TunedLinear.forward, layer)))
            layer.__class__ = TunedLinear  # This keeps its hooks, and every reference to it.
            layer.graphs, layer.db, layer.hopeless = graphs, db, set()
            replaced.append(name)
    return replaced


def _is_linears_forward(value: Any, layer: nn.Linear) -> bool:
    is_own = isinstance(value, MethodType) and value.__self__ is layer
    return is_own and value.__func__ in (nn.Linear.forward, TunedLinear.forward)


def _may_gain(layer: nn.Linear, host_us: float, db: str | None) -> bool:
    """For one row, or any number that has been tuned. Other layers are spared even the asking."""
    weight = layer.weight
    if not weight.is_cuda or type(weight) is not nn.Parameter:
        return False
    stored = shared_cache("matmul", db).stored_problems(gpu_at((weight.device.index, 0)).device)
    kind = (dtype_name(weight.dtype), "nt", "" if layer.bias is None else "bias")
    rows = sorted({1, *(parse_shape(key.shape)[0] for key in stored)})
    n, k = weight.shape
    return any(is_worthwhile(weight.device, *kind, m, n, k, host_us, db) for m in rows)
