"""`linear` under autocast, which multiplies in a narrower type, as `F.linear` does."""

from collections.abc import Sequence
from typing import Any

import torch

from autotune.runtime.linear_arguments import (
    CONSTANT_TENSORS,
    CONSTANT_WEIGHT,
    WEIGHT_SCALE,
    X_SCALE,
    part_names,
)

_OPERANDS = ("a", *part_names("b"), "norm_weight")
_LIKE_THE_OUTPUT = (*part_names("bias"), "residual")
_CAST = (torch.float32, torch.bfloat16, torch.float16)


def cast_input(x: Any) -> Any:
    """One that is about to be quantised."""
    device = x.device.type
    is_cast = torch.is_autocast_enabled(device) and x.dtype is torch.float32
    return x.to(torch.get_autocast_dtype(device)) if is_cast else x


def cast_arguments(
    arrays: Sequence[Any], names: str, steps: str, out_dtype: Any
) -> tuple[list[Any], str, Any]:
    """The same three, once cast. As in a sum of PyTorch's, a float32 residual widens the output."""
    given, device = dict(zip(names.split(), arrays, strict=True)), arrays[0].device.type
    if not (torch.is_autocast_enabled(device) and (arrays[0].dtype in _CAST or X_SCALE in given)):
        return list(arrays), steps, out_dtype
    narrow = torch.get_autocast_dtype(device)
    if WEIGHT_SCALE in given:  # A quantised weight decides the type itself.
        narrow = (
            torch.bfloat16 if X_SCALE in given else getattr(given[WEIGHT_SCALE], "dtype", narrow)
        )
    if out_dtype is None and getattr(given.get("residual"), "dtype", None) is torch.float32:
        out_dtype = torch.float32
    result = torch.float32 if str(out_dtype).endswith("float32") else narrow
    cast = []
    for name, array in given.items():
        wanted = narrow if name in _OPERANDS else result if name in _LIKE_THE_OUTPUT else None
        if wanted and getattr(array, "dtype", None) in _CAST and array.dtype is not wanted:
            array = array.to(wanted)
            if name in CONSTANT_TENSORS:
                steps = steps.replace("+" + CONSTANT_WEIGHT, "")
        cast.append(array)
    return cast, steps, out_dtype
