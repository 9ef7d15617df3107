"""What each of a call's arrays is to the kernel: how it lies, and whether it must be copied."""

import math
from collections.abc import Mapping
from dataclasses import replace

from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.core.problem import Kind
from autotune.core.strides import Strides
from autotune.runtime.arrays import View
from autotune.runtime.call_spec import Operand
from autotune.runtime.linear_problem import stored_dtype


def weight_operands(weights: Mapping[str, View], *, may_turn: bool) -> tuple[str, list[Operand]]:
    """Their letter in the layout. All must lie alike, or be copied until they do."""
    if all(weight.is_dense() for weight in weights.values()):
        return "t", [Operand(name, w.shape, w.dtype) for name, w in weights.items()]
    if may_turn and all(weight.swapped().is_dense() for weight in weights.values()):
        return "n", [Operand(name, w.shape, w.dtype) for name, w in weights.items()]
    experts = weights["b"].shape[:-2]
    as_n = may_turn and all(w.swapped().as_matrices(experts) for w in weights.values())
    as_n = as_n and not all(w.as_matrices(experts) for w in weights.values())
    operands = []
    for name, weight in weights.items():
        operand = Operand(name, weight.shape, weight.dtype)
        if as_n or not weight.is_dense():
            strides = (weight.swapped() if as_n else weight).as_matrices(experts)
            operand = replace(
                operand, is_copied=True, strides=strides, transposes=1 if as_n else None
            )
        operands.append(operand)
    return "t", operands


def step_operand(tensor: Tensor, view: View | None, has_strides: bool) -> Operand:
    """For an output or a step's input. Its leading axes are the rows of one matrix."""
    access = tensor.is_read, tensor.is_written
    operand = Operand(
        tensor.name, tensor.extents, stored_dtype(tensor), *access, may_be=tensor.may_be
    )
    if view is None or view.is_dense():
        return operand
    return replace(operand, is_copied=True, strides=view.as_matrices(None) if has_strides else None)


def scale_operand(tensor: Tensor, view: View, *, is_last_axis_first: bool) -> Operand:
    """For a float8 scale, in any of the shapes that `scaling_of` takes."""
    lying = view.last_axis_first() if is_last_axis_first else view
    operand = Operand(tensor.name, lying.shape, view.dtype, is_last_axis_first=is_last_axis_first)
    if math.prod(view.shape) != tensor.count:  # One number, which is repeated for every row.
        return replace(operand, shape=(tensor.count, *view.shape[1:]), is_copied=True)
    return replace(operand, is_copied=not lying.is_dense())


def check_dtype(argument: str, view: View | None, tensor: Tensor, kind: Kind) -> None:
    if view and view.dtype != (wanted := stored_dtype(tensor)):
        raise AutotuneError(f"{argument} must be {wanted} for {kind}, not {view.dtype}")


def matrix_operand(
    name: str, view: View, batch: tuple[int, ...] | None, preferred: str, copy: tuple[int, ...]
) -> tuple[str, Operand]:
    """`a` or `b`, and its letter in the layout. `batch` is as for `View.as_matrices`."""
    forms = {letter: view if letter == "n" else view.swapped() for letter in preferred}
    is_broadcast = batch is not None and math.prod(view.shape[:-2]) != math.prod(batch)
    for letter, form in forms.items():
        if form.is_dense() and not is_broadcast:
            return letter, Operand(name, view.shape, view.dtype)
    found = {letter: at for letter, form in forms.items() if (at := form.as_matrices(batch))}
    letter = "n" if "n" in found else next(iter(found), "n")
    copied = Operand(name, copy, view.dtype, is_copied=True, strides=found.get(letter))
    return "n", copied if letter == "n" else replace(copied, transposes="ab".index(name))


def output_operand(
    name: str, shape: tuple[int, ...], dtype: str, out: View | None, strides: Strides | None = None
) -> Operand:
    operand = Operand(name, shape, dtype, is_read=False, is_written=True)
    if out is None or out.is_dense():
        return operand
    return replace(operand, is_copied=True, strides=strides)
