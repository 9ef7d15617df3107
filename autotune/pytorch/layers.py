"""`nn.Linear` layers that choose, at each call, between a tuned kernel and PyTorch's own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_static_value

from autotune.errors import AutotuneError
from autotune.model.problem import parse_shape
from autotune.pytorch import operators
from autotune.pytorch.judging import HOST_US, is_worthwhile
from autotune.runtime import operands
from autotune.runtime.invocation import invoke
from autotune.runtime.shelf import shared_shelves

_NO_NUMBERS: dict[str, float] = {}


def _verdict(*problem: Any) -> bool:
    return is_worthwhile(*problem)


_verdict_while_compiling = torch.compiler.assume_constant_result(_verdict)


class TunedLinear(nn.Linear):  # type: ignore[misc]
    """The same parameters and state; only `forward` differs."""

    graphs: bool
    db: str | None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, compiling = self.weight, self.bias, torch.compiler.is_compiling()
        (n, k), elements = weight.shape, x.numel()
        is_plain = x.dtype == weight.dtype and x.is_contiguous() and weight.is_contiguous()
        if (
            is_plain
            and not torch.is_autocast_enabled()
            and (not compiling or has_static_value(elements))
        ):
            watched = compiling or (
                torch.is_grad_enabled()
                and (
                    x.requires_grad or weight.requires_grad or getattr(bias, "requires_grad", False)
                )
            )
            route = "graph" if self.graphs else "operator" if watched else "direct"
            dtype = _dtype(weight)
            problem = (dtype, "nt", "" if bias is None else "bias", elements // k, n, k)
            judge = _verdict_while_compiling if compiling else is_worthwhile
            if judge(x.device, *problem, HOST_US[route], self.db):
                if watched:
                    return operators.linear(x, weight, bias, None, dtype, self.db)
                arrays, options = (x, weight, bias, None), (None, dtype, self.db)
                return invoke(operands.describe_linear, options, arrays, None, _NO_NUMBERS)
        return nn.functional.linear(x, weight, bias)


def _dtype(weight: Tensor) -> str:
    """Where PyTorch may round float32 to tf32, so may we; otherwise we would be the slower."""
    if weight.dtype == torch.float32 and torch._C._get_cublas_allow_tf32():
        return "tf32"
    return str(weight.dtype)


def replace_in(model: Any, graphs: bool, db: str | None) -> list[str]:
    if not isinstance(model, nn.Module):
        raise AutotuneError(
            f"replace_linears takes a torch.nn.Module, not a {type(model).__name__}"
        )
    replaced = []
    for name, layer in model.named_modules():
        if type(layer) in (nn.Linear, TunedLinear) and _may_gain(layer, db):
            layer.__class__ = TunedLinear  # This keeps its hooks, and every reference to it.
            layer.graphs, layer.db = graphs, db
            replaced.append(name)
    return replaced


def _may_gain(layer: nn.Linear, db: str | None) -> bool:
    """For any number of rows that has been tuned. Other layers are spared even the asking."""
    weight = layer.weight
    if not weight.is_cuda or type(weight) is not nn.Parameter:
        return False
    shelf = shared_shelves("matmul", db).at((weight.device.index, 0))
    kind = (_dtype(weight), "nt", "" if layer.bias is None else "bias")
    rows = {parse_shape(key.shape)[0] for key in shelf.stored_problems()}
    return any(is_worthwhile(weight.device, *kind, m, *weight.shape, 0.0, db) for m in rows)
