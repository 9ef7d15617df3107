"""Whether PyTorch must see a call. A plain launch is invisible to its autograd and tracers."""

import sys
from collections.abc import Sequence
from typing import Any

from autotune.core.errors import AutotuneError

DIRECT, OPERATOR, TRANSFORMED = "direct", "operator", "transformed"
"""Nothing watches; autograd or the compiler does; a tracer, a transform or a subclass does."""


def is_watched_by_torch(arrays: Sequence[Any]) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(arrays[0], torch.Tensor):
        return False
    route = route_of(torch, arrays)
    if route == TRANSFORMED and torch.autograd.forward_ad._current_level >= 0:
        raise AutotuneError("tuned kernels have no forward-mode derivatives")
    return route != DIRECT


def is_under_autocast(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch._C._is_any_autocast_enabled() and isinstance(array, torch.Tensor))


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
