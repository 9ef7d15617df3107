"""`matmul`, `linear` and `transpose`: which problem their arguments describe."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.codegen.catalog import built_in_operations
from autotune.core.errors import AutotuneError, unknown
from autotune.core.strides import Strides
from autotune.runtime.arrays import View
from autotune.runtime.call_spec import CallSpec, Operand
from autotune.runtime.kernel_cache import shared_cache
from autotune.runtime.prepared_call import invoke

_SAME_BITS = {"bool": "int8", **{f"uint{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}}

Db = str | os.PathLike[str] | None


def matmul(a: Any, b: Any, out: Any, dtype: str | None, db: Db, stream: Any = None) -> Any:
    return invoke(_describe_matmul, (dtype, db), (a, b, out), stream)


def linear(
    arrays: Sequence[Any], activation: str | None, dtype: str | None, db: Db, stream: Any = None
) -> Any:
    """`arrays` are x, weight, bias, row_scale, column_scale, residual and out."""
    return invoke(_describe_linear, (activation, dtype, db), arrays, stream)


def transpose(x: Any, out: Any, db: Db, stream: Any = None) -> Any:
    return invoke(_describe_transpose, (db,), (x, out), stream)


def _describe_matmul(
    a: View | None, b: View | None, out: View | None, dtype: str | None, db: Db
) -> CallSpec:
    """As in NumPy, vectors are matrices of one row or column, and batches broadcast."""
    if not (a and b and a.shape and b.shape):
        raise AutotuneError("matmul takes two arrays of at least one dimension")
    left = a if len(a.shape) > 1 else _as_row(a)
    right = b if len(b.shape) > 1 else _as_column(b)
    (m, k), (terms, n) = left.shape[-2:], right.shape[-2:]
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        terms = -1
    if terms != k:
        raise AutotuneError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    result = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))

    items = math.prod(batch)
    stacks = items > 1 and math.prod(right.shape[:-2]) == 1  # Then A's items are just more rows.
    stacked = None if stacks else batch
    b_copy = b.shape if stacks or len(b.shape) == 1 else (*batch, k, n)
    a_letter, of_a = _matrices("a", left, stacked, "n" if stacks else "nt", (*batch, m, k))
    b_letter, of_b = _matrices(
        "b", right, () if stacks else batch, "tn" if n == 1 else "nt", b_copy
    )
    of_c = None
    if out and out.shape == result:
        matrices = out if len(b.shape) > 1 else _as_column(out)
        of_c = (matrices if len(a.shape) > 1 else _as_row(matrices)).as_matrices(stacked)
    sizes = (items * m, n, k, 1) if stacks else (m, n, k, items)
    return _product([of_a, of_b], out, result, of_c, sizes, a_letter + b_letter, "", dtype, db)


def _describe_linear(
    x: View | None,
    weight: View | None,
    bias: View | None,
    row_scale: View | None,
    column_scale: View | None,
    residual: View | None,
    out: View | None,
    activation: str | None,
    dtype: str | None,
    db: Db,
) -> CallSpec:
    if not (x and weight) or len(weight.shape) != 2 or x.shape[-1:] != weight.shape[1:]:
        shapes = " and ".join(str(view and view.shape) for view in (x, weight))
        raise AutotuneError(f"linear takes x as [..., in] and weight as [out, in], not {shapes}")
    activations = built_in_operations()["matmul"].activations
    if activation is not None and activation not in activations:
        raise unknown("activation", str(activation), activations)
    if activation and (needed := activations[activation].inputs):
        raise AutotuneError(
            f"{activation} also needs {' and '.join(needed)}; `autotune.load` takes those"
        )
    n, k = weight.shape
    result, is_matrix = (*x.shape[:-1], n), len(x.shape) == 2
    x_letter, of_x = _matrices(
        "a", x, () if is_matrix else None, "nt" if is_matrix else "n", x.shape
    )
    weight_letter, of_weight = _matrices("b", weight.swapped(), (), "tn", weight.shape, "t")
    of_steps = [
        _step_tensor("bias", bias, (n,)),
        _step_tensor("row_scale", row_scale, x.shape[:-1]),
        _step_tensor("column_scale", column_scale, (n,)),
        _step_tensor("residual", residual, result, is_like_output=True),
    ]
    epilogue = "+".join([*(o.name for o in of_steps if o), activation or ""])
    sizes, layout = (math.prod(x.shape[:-1]), n, k, 1), x_letter + weight_letter
    of_c = out.as_matrices(None) if out and out.shape == result else None
    operands = [of_x, of_weight, *of_steps]
    return _product(operands, out, result, of_c, sizes, layout, epilogue, dtype, db)


def _step_tensor(
    name: str, view: View | None, shape: tuple[int, ...], *, is_like_output: bool = False
) -> Operand | None:
    if view is None:
        return None
    if view.shape != shape:
        raise AutotuneError(f"the {name} must have the shape {shape}, not {view.shape}")
    operand = Operand(name, shape, view.dtype, is_copied=not view.is_dense())
    if not is_like_output:
        return operand
    strides = view.as_matrices(None) if operand.is_copied else None
    return replace(operand, strides=strides, may_be="c")


def _describe_transpose(x: View | None, out: View | None, db: Db) -> CallSpec:
    if not x or len(x.shape) < 2:
        raise AutotuneError("transpose takes an array of at least two dimensions")
    if out and out.dtype != x.dtype:
        raise AutotuneError(f"the output must be {x.dtype}, not {out.dtype}")
    dtype, sizes = _SAME_BITS.get(x.dtype, x.dtype), (*x.shape[-2:], math.prod(x.shape[:-2]))
    operands = [
        Operand("input", x.shape, dtype, is_copied=not x.is_dense()),
        _output("output", x.swapped().shape, dtype, out),
    ]
    *shape, batch = (max(1, size) for size in sizes)
    problem = built_in_operations()["transpose"].problem(shape, dtype, batch=batch)
    return CallSpec(shared_cache("transpose", db), problem.kind, sizes, operands)


def _as_row(vectors: View) -> View:
    return _as_column(vectors).swapped()


def _as_column(vectors: View) -> View:
    return replace(vectors, shape=(*vectors.shape, 1), strides=(*vectors.strides, 0))


def _matrices(
    name: str,
    view: View,
    batch: tuple[int, ...] | None,
    preferred: str,
    copy: tuple[int, ...],
    copy_letter: str = "n",
) -> tuple[str, Operand]:
    """An input and its letter in the layout. `batch` is as for `View.as_matrices`."""
    forms = {letter: view if letter == "n" else view.swapped() for letter in preferred}
    is_broadcast = batch is not None and math.prod(view.shape[:-2]) != math.prod(batch)
    for letter, form in forms.items():
        if form.is_dense() and not is_broadcast:
            return letter, Operand(name, view.shape, view.dtype)
    found = {letter: at for letter, form in forms.items() if (at := form.as_matrices(batch))}
    letter = copy_letter if copy_letter in found else next(iter(found), copy_letter)
    copied = Operand(name, copy, view.dtype, is_copied=True, strides=found.get(letter))
    return copy_letter, replace(copied, is_transposed=letter != copy_letter)


def _output(
    name: str, shape: tuple[int, ...], dtype: str, out: View | None, strides: Strides | None = None
) -> Operand:
    operand = Operand(name, shape, dtype, is_read=False, is_written=True)
    if out is None or out.is_dense():
        return operand
    return replace(operand, is_copied=True, strides=strides)


def _product(
    inputs: Sequence[Operand | None],
    out: View | None,
    result: tuple[int, ...],
    out_strides: Strides | None,
    sizes: tuple[int, int, int, int],
    layout: str,
    epilogue: str,
    dtype: str | None,
    db: Db,
) -> CallSpec:
    given = {operand.name: operand.dtype for operand in inputs if operand}
    operation, (*shape, batch) = built_in_operations()["matmul"], (max(1, size) for size in sizes)
    problem = operation.problem(shape, dtype or given["a"], layout, batch, epilogue)
    wanted = {t.name: t.dtype.stored_as or t.dtype.name for t in operation.tensors(problem)}
    if missing := sorted(wanted.keys() - given.keys() - {"c"}):
        raise AutotuneError(
            f"{problem.dtype.name} also needs {' and '.join(missing)}; `autotune.load` takes those"
        )
    for name, found in (given | ({"c": out.dtype} if out else {})).items():
        if found != wanted[name]:
            raise AutotuneError(f"{name} must be {wanted[name]} for {problem.kind}, not {found}")
    output = _output("c", result, wanted["c"], out, out_strides)
    return CallSpec(shared_cache("matmul", db), problem.kind, sizes, [*inputs, output])
