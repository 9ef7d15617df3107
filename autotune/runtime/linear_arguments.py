"""`linear`'s arguments, under the names that a matmul has for its steps and their inputs."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

from autotune.core.errors import AutotuneError

MOST_WEIGHTS = 4
CONSTANT_WEIGHT, PRE_ACTIVATION, RMS_NORM = "constant_weight", "pre_activation", "rms_norm"
SEQUENCES = (tuple, list)
_KEYWORDS = {"a": "x", "b": "weight", "c": "out"}


def part_names(name: str) -> list[str]:
    """Of a tensor that has a part for each weight: `b`, `b2`, `b3` and `b4`."""
    return [name, *(f"{name}{number}" for number in range(2, MOST_WEIGHTS + 1))]


_PARTS = {name: part_names(name) for name in ("b", "bias", "column_scale")}
CONSTANT_TENSORS = (*_PARTS["b"], "norm_weight")
"""Those that the step `constant_weight` lets a kernel read before earlier kernels have ended."""


def name_arguments(
    x: Any,
    weight: Any,
    bias: Any,
    norm_weight: Any,
    eps: Any,
    row_scale: Any,
    column_scale: Any,
    residual: Any,
    out: Any,
    pre_activation: bool,
    constant_weight: bool,
) -> tuple[list[Any], str, str, dict[str, float]]:
    """The arrays, their names as words, the steps after a `+` each, and the coefficients.

    Every call runs this, so an argument that is absent costs only its test. Text is quicker to
    extend and to hash than a dict or a tuple.
    """
    arrays, names, steps, numbers = [x, weight], "a b", "", {}
    if bias is not None:
        arrays.append(bias)
        names, steps = "a b bias", "+bias"
    if column_scale is not None:
        arrays.append(column_scale)
        names, steps = names + " column_scale", steps + "+column_scale"
    if isinstance(weight, SEQUENCES):
        arrays, names = _divided(arrays, names)
    if norm_weight is not None or eps is not None:
        numbers["eps"] = _checked_eps(eps, norm_weight)
        arrays.append(norm_weight)
        names, steps = names + " norm_weight", steps + "+rms_norm"
    if row_scale is not None:
        arrays.append(row_scale)
        names, steps = names + " row_scale", steps + "+row_scale"
    if residual is not None:
        arrays.append(residual)
        names, steps = names + " residual", steps + "+residual"
    if out is not None:
        arrays.append(out)
        names += " c"
    if pre_activation:
        steps += "+" + PRE_ACTIVATION
    if constant_weight:
        steps += "+" + CONSTANT_WEIGHT
    return arrays, names, steps, numbers


def argument_of(name: str, names: Collection[str]) -> str:
    """What the caller of `linear` knows one of these tensors as: `weight[1]` for `b2`."""
    for whole, parts in _PARTS.items():
        if name in parts and parts[1] in names:
            return f"{_KEYWORDS.get(whole, whole)}[{parts.index(name)}]"
    return _KEYWORDS.get(name, name)


def _divided(arrays: Sequence[Any], names: str) -> tuple[list[Any], str]:
    """Each weight, and its part of each vector along the columns, under a name of its own."""
    found, weights = {"a": arrays[0]}, arrays[1]
    if not 1 <= len(weights) <= MOST_WEIGHTS:
        raise AutotuneError(f"weight takes 1 to {MOST_WEIGHTS} matrices, not {len(weights)}")
    for name, given in zip(names.split()[1:], arrays[1:], strict=True):
        found |= divide(name, given, weights)
    return [*found.values()], " ".join(found)


def divide(name: str, given: Any, weights: Sequence[Any]) -> dict[str, Any]:
    """The part for each weight, by name, of a vector or of a sequence of parts."""
    parts = given
    if not isinstance(given, SEQUENCES):
        parts = _sliced(name, given, weights) if len(weights) > 1 else [given]
    if len(parts) != len(weights):
        raise AutotuneError(
            f"{name} needs a vector for each of the {len(weights)} weights, not {len(parts)}"
        )
    return dict(zip(_PARTS.get(name) or part_names(name), parts, strict=False))


def as_coefficient(name: str, value: Any, kind: type[float]) -> float:
    """`kind` is `int` for a product of integers."""
    is_whole = isinstance(value, Integral) and -(2**31) <= int(value) < 2**31
    if not (is_whole if kind is int else isinstance(value, Real)):
        wanted = "a 32-bit integer" if kind is int else "a number"
        raise AutotuneError(f"{name} must be {wanted}, not {value!r}")
    return kind(value)


def as_eps(eps: Any) -> float:
    if not (isinstance(eps, (float, Real)) and 0 <= float(eps) < math.inf):
        raise AutotuneError(f"eps must be a finite number, 0 or more, not {eps!r}")
    return float(eps)


def _sliced(name: str, vector: Any, weights: Sequence[Any]) -> list[Any]:
    start, parts = 0, []
    try:
        for weight in weights:
            parts.append(vector[start : start + weight.shape[0]])
            start += weight.shape[0]
        shape = tuple(vector.shape)
    except (AttributeError, IndexError, TypeError):
        raise AutotuneError(f"cannot slice {name}: give a vector for each weight") from None
    if shape != (start,):
        raise AutotuneError(f"the {name} must have the shape {(start,)}, not {shape}")
    return parts


def _checked_eps(eps: Any, norm_weight: Any) -> float:
    if norm_weight is None:
        raise AutotuneError("eps is for the norm, so it needs norm_weight")
    if eps is None:
        raise AutotuneError("norm_weight needs eps, which has no default")
    return as_eps(eps)
