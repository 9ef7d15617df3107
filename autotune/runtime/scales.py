"""Which form a float8 product has. The shapes of its scales say, and may be PyTorch's symbols."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.core.symbolic import cdiv
from autotune.runtime.linear_arguments import (
    OFFSETS,
    SEQUENCES,
    WEIGHT_SCALE,
    X_SCALE,
    argument_of,
    part_names,
)

FLOAT8, BLOCK = "float8_e4m3", 128
PER_TENSOR, ROWWISE, BLOCKWISE = "", "rowwise", "blockwise"
"""Each form's step."""

Shapes = Mapping[str, Sequence[int]]


def check_scaled(dtypes: Mapping[str, str]) -> None:
    """That the operands which are float8, and no others, come with scales. Not for int4."""
    for name, scale, argument, keyword in (
        ("b", WEIGHT_SCALE, "weight", "weight_scale"),
        ("a", X_SCALE, "x", "x_scale"),
    ):
        is_float8 = dtypes[name] == FLOAT8
        if is_float8 and scale not in dtypes:
            raise AutotuneError(f"a float8 {argument} needs {keyword}")
        if scale in dtypes and not is_float8:
            raise AutotuneError(f"{keyword} is for a {FLOAT8} {argument}, not {dtypes[name]}")
    if WEIGHT_SCALE in dtypes and X_SCALE not in dtypes:
        raise AutotuneError(
            f"with a float8 weight, x must be {FLOAT8}, bfloat16 or float16, not {dtypes['a']}"
        )
    if X_SCALE in dtypes and WEIGHT_SCALE not in dtypes:
        raise AutotuneError(f"a float8 x needs a float8 weight, not {dtypes['b']}")


def scaling_of(shapes: Shapes) -> str:
    """Beside scales for rows, or for several weights, a single number stands for every row."""
    forms, (*rows, k), found = _forms_of_weights(shapes), shapes["a"], tuple(shapes[X_SCALE])
    blocks = (*rows, count_blocks(k))
    for form in _forms(found, tuple(rows), blocks):
        if form in forms:
            return form
    wanted = f"the shape {blocks}, as the weight has block scales"
    if ROWWISE in forms:
        wanted = f"one element, or the shape {tuple(rows)} or {(*rows, 1)}"
    raise AutotuneError(f"x_scale must have {wanted}, not {found}")


def has_block_scales(weight: Any, weight_scale: Any) -> bool:
    """For `linear`'s arguments as they come. The call itself refuses those that fit no form."""
    first, scale = (
        given[0] if isinstance(given, SEQUENCES) and given else given
        for given in (weight, weight_scale)
    )
    shape, found = getattr(first, "shape", ()), tuple(getattr(scale, "shape", ()))
    return len(shape) > 2 or (len(found) == 2 and found not in ((1, 1), (*shape[:1], 1)))


def _forms_of_weights(shapes: Shapes) -> list[str]:
    """Those that the scale of every weight fits."""
    forms = [ROWWISE, BLOCKWISE] if "b2" in shapes else [PER_TENSOR, ROWWISE, BLOCKWISE]
    for name, scale in zip(part_names("b"), part_names(WEIGHT_SCALE), strict=True):
        if name not in shapes:
            break
        (*experts, n, k), found = shapes[name], tuple(shapes[scale])
        blocks, argument = (*experts, count_blocks(n), count_blocks(k)), argument_of(scale, shapes)
        if OFFSETS in shapes:
            if found != blocks:
                raise AutotuneError(f"{argument} must have the shape {blocks}, not {found}")
            return [BLOCKWISE]
        if not (own := _forms(found, (n,), blocks)):
            raise AutotuneError(
                f"{argument} must have one element, the shape {(n,)} or {(n, 1)} for rows, "
                f"or {blocks} for blocks, not {found}"
            )
        if not (forms := [form for form in forms if form in own]):
            raise AutotuneError("weight_scale must have block scales for every weight, or for none")
    return forms


def _forms(scale: tuple[int, ...], rows: tuple[int, ...], blocks: tuple[int, ...]) -> list[str]:
    """Small operands fit several, which then compute the same. The simplest comes first."""
    is_single = math.prod(scale) == 1
    fits = {
        PER_TENSOR: is_single,
        ROWWISE: is_single or scale in (rows, (*rows, 1)),
        BLOCKWISE: scale == blocks,
    }
    return [form for form in fits if fits[form]]


def count_blocks(size: int) -> int:
    return cdiv(size, BLOCK)
