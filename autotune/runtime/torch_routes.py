"""Whether PyTorch must see a call. A plain launch is invisible to its autograd and tracers."""

from collections.abc import Sequence
from typing import Any

DIRECT, OPERATOR, TRANSFORMED = "direct", "operator", "transformed"
"""Nothing watches; autograd or the compiler does; a tracer, a transform or a subclass does."""


def route_of(torch: Any, arrays: Sequence[Any]) -> str:
    if torch.compiler.is_compiling():
        return OPERATOR
    core = torch._C
    if (
        core._len_torch_dispatch_stack()
        or core._are_functorch_transforms_active()
        or core._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return TRANSFORMED
    route, plain = DIRECT, torch.Tensor
    for array in arrays:
        if array is None:
            continue
        if type(array) is not plain and type(array) is not torch.nn.Parameter:
            if isinstance(array, plain):
                return TRANSFORMED
        elif array.requires_grad and torch.is_grad_enabled():
            route = OPERATOR
    return route
