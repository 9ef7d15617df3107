"""`linear`'s arguments, under the names that a matmul has for its steps and their inputs."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.runtime.int4 import GROUP_SIZES, Int4Weight

MOST_WEIGHTS = 4
CONSTANT_WEIGHT, PRE_ACTIVATION, RMS_NORM = "constant_weight", "pre_activation", "rms_norm"
X_SCALE, WEIGHT_SCALE, ZERO_POINT, OFFSETS = "a_scale", "b_scale", "b_zero", "offsets"
INT4, GROUPED = "int4", "grouped_matmul"
SEQUENCES = (tuple, list)
_OF_SEVERAL_ARRAYS = (*SEQUENCES, Int4Weight)
_KEYWORDS = {"a": "x", "b": "weight", "c": "out", X_SCALE: "x_scale", WEIGHT_SCALE: "weight_scale"}
_INT4_FIELDS = {WEIGHT_SCALE: "scale", ZERO_POINT: "zero_point"}

Named = tuple[list[Any], str, str, dict[str, float]]
"""The arrays, their names as words, the steps after a `+` each, and the coefficients."""


def part_names(name: str) -> list[str]:
    """Of a tensor that has a part for each weight: `b`, `b2`, `b3` and `b4`."""
    return [name, *(f"{name}{number}" for number in range(2, MOST_WEIGHTS + 1))]


_PARTS = {
    name: part_names(name) for name in ("b", "bias", "column_scale", WEIGHT_SCALE, ZERO_POINT)
}
CONSTANT_TENSORS = (*_PARTS["b"], *_PARTS[WEIGHT_SCALE], *_PARTS[ZERO_POINT], "norm_weight")
"""Those that the step `constant_weight` lets a kernel read before earlier kernels have ended."""


def name_arguments(
    x: Any,
    weight: Any,
    bias: Any = None,
    norm_weight: Any = None,
    eps: Any = None,
    row_scale: Any = None,
    column_scale: Any = None,
    residual: Any = None,
    out: Any = None,
    pre_activation: bool = False,
    constant_weight: bool = False,
    weight_scale: Any = None,
    x_scale: Any = None,
) -> Named:
    """Every call runs this, so an argument that is absent costs only its test.

    Text is quicker to extend and to hash than a dict or a tuple.
    """
    arrays, names, steps, numbers = [x, weight], "a b", "", {}
    if bias is not None:
        arrays.append(bias)
        names, steps = "a b bias", "+bias"
    if column_scale is not None:
        arrays.append(column_scale)
        names, steps = names + " column_scale", steps + "+column_scale"
    if weight_scale is not None:
        arrays.append(weight_scale)
        names += " b_scale"
    if isinstance(weight, _OF_SEVERAL_ARRAYS):
        arrays, names, steps = _divided(arrays, names, steps)
    if x_scale is not None:
        arrays.append(x_scale)
        names += " a_scale"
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


def with_offsets(named: Named, offsets: Any) -> Named:
    """They make the call a grouped matmul."""
    arrays, names, steps, numbers = named
    if "b2" in names.split() or INT4 in steps:
        raise AutotuneError("grouped_linear takes one weight, an array of [experts, out, in]")
    return [*arrays, offsets], f"{names} {OFFSETS}", steps, numbers


def argument_of(name: str, names: Collection[str]) -> str:
    """What the caller of `linear` knows one of these tensors as: `weight[1]` for `b2`."""
    for whole, parts in _PARTS.items():
        if name in parts:
            index = f"[{parts.index(name)}]" if parts[1] in names else ""
            if whole in _INT4_FIELDS and X_SCALE not in names:
                return f"weight{index}.{_INT4_FIELDS[whole]}"
            return _KEYWORDS.get(whole, whole) + index
    return _KEYWORDS.get(name, name)


def _divided(arrays: Sequence[Any], names: str, steps: str) -> tuple[list[Any], str, str]:
    """Each weight, and its part of each vector along the columns, under a name of its own."""
    given = dict(zip(names.split(), arrays, strict=True))
    weights = given["b"] = _listed(given["b"])
    found = {"a": given.pop("a")}
    if not 1 <= len(weights) <= MOST_WEIGHTS:
        raise AutotuneError(f"weight takes 1 to {MOST_WEIGHTS} matrices, not {len(weights)}")
    if WEIGHT_SCALE in given and len(_listed(given[WEIGHT_SCALE])) != len(weights):
        raise AutotuneError(f"weight_scale needs an array for each of the {len(weights)} weights")
    for name, array in given.items():
        found |= divide(name, array, weights)
    if any(isinstance(weight, Int4Weight) for weight in weights):
        if WEIGHT_SCALE in given:
            raise AutotuneError("an Int4Weight holds its own scales: leave out weight_scale")
        steps += _int4_steps(weights)
        found |= divide("b", [weight.packed for weight in weights], weights)
        found |= divide(WEIGHT_SCALE, [weight.scale for weight in weights], weights)
        if weights[0].zero_point is not None:
            found |= divide(ZERO_POINT, [weight.zero_point for weight in weights], weights)
    return [*found.values()], " ".join(found), steps


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, SEQUENCES) else [given]


def _int4_steps(weights: Sequence[Any]) -> str:
    forms = [_int4_form(weight) if isinstance(weight, Int4Weight) else "" for weight in weights]
    if any(form != forms[0] for form in forms):
        raise AutotuneError(
            "if one weight is int4, all must be, with the same group size, and with zero points "
            "for all or for none"
        )
    return forms[0]


def _int4_form(weight: Int4Weight) -> str:
    """Under `torch.compile` the weight's own group size may be a symbol, which has no text."""
    [size] = [size for size in GROUP_SIZES if size == weight.group_size]
    return f"+{INT4}_{size}" + ("" if weight.zero_point is None else "+zero_points")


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
