"""`matmul`, `linear` and `transpose`: which problem their arguments describe."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.codegen.catalog import built_in_operations
from autotune.core.errors import AutotuneError, unknown
from autotune.runtime.arrays import View
from autotune.runtime.kernel_cache import shared_cache
from autotune.runtime.prepared_call import CallSpec, Operand, invoke

_SAME_BITS = {"bool": "int8", **{f"uint{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}}

Db = str | os.PathLike[str] | None


def matmul(a: Any, b: Any, out: Any, dtype: str | None, db: Db, stream: Any = None) -> Any:
    return invoke(_describe_matmul, (dtype, db), (a, b, out), stream)


def linear(
    x: Any,
    weight: Any,
    bias: Any,
    activation: str | None,
    dtype: str | None,
    db: Db,
    stream: Any = None,
) -> Any:
    return invoke(_describe_linear, (activation, dtype, db), (x, weight, bias, None), stream)


def transpose(x: Any, out: Any, db: Db, stream: Any = None) -> Any:
    return invoke(_describe_transpose, (db,), (x, out), stream)


def _describe_matmul(
    a: View | None, b: View | None, out: View | None, dtype: str | None, db: Db
) -> CallSpec:
    """As in NumPy, vectors are matrices of one row or column, and batches broadcast."""
    if not (a and b and a.shape and b.shape):
        raise AutotuneError("matmul takes two arrays of at least one dimension")
    left = a if len(a.shape) > 1 else replace(a, shape=(1, *a.shape), strides=(0, *a.strides))
    right = b if len(b.shape) > 1 else replace(b, shape=(*b.shape, 1), strides=(*b.strides, 0))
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
    a_letter = _letter(left, items, "n" if stacks else "nt")
    b_letter = _letter(right, 1 if stacks else items, "tn" if n == 1 else "nt")
    b_copy = b.shape if stacks or len(b.shape) == 1 else (*batch, k, n)
    operands = [
        _input("a", a, None if a_letter else (*batch, m, k)),
        _input("b", b, None if b_letter else b_copy),
    ]
    sizes = (items * m, n, k, 1) if stacks else (m, n, k, items)
    return _product(
        operands, out, result, sizes, (a_letter or "n") + (b_letter or "n"), "", dtype, db
    )


def _describe_linear(
    x: View | None,
    weight: View | None,
    bias: View | None,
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
    if bias and bias.shape != (n,):
        raise AutotuneError(f"the bias must have the shape {(n,)}, not {bias.shape}")
    x_letter = _letter(x, 1, "nt") if len(x.shape) == 2 else "n" if x.is_dense() else None
    weight_letter = _letter(weight.swapped(), 1, "tn")
    operands = [
        _input("a", x, None if x_letter else x.shape),
        _input("b", weight, None if weight_letter else weight.shape),
        _input("bias", bias, None if bias.is_dense() else bias.shape) if bias else None,
    ]
    epilogue = "+".join(filter(None, ("bias" if bias else None, activation)))
    sizes, layout = (math.prod(x.shape[:-1]), n, k, 1), (x_letter or "n") + (weight_letter or "t")
    return _product(operands, out, (*x.shape[:-1], n), sizes, layout, epilogue, dtype, db)


def _describe_transpose(x: View | None, out: View | None, db: Db) -> CallSpec:
    if not x or len(x.shape) < 2:
        raise AutotuneError("transpose takes an array of at least two dimensions")
    if out and out.dtype != x.dtype:
        raise AutotuneError(f"the output must be {x.dtype}, not {out.dtype}")
    dtype, sizes = _SAME_BITS.get(x.dtype, x.dtype), (*x.shape[-2:], math.prod(x.shape[:-2]))
    operands = [
        replace(_input("input", x, None if x.is_dense() else x.shape), dtype=dtype),
        Operand("output", x.swapped().shape, dtype, is_written=True),
    ]
    *shape, batch = (max(1, size) for size in sizes)
    problem = built_in_operations()["transpose"].problem(shape, dtype, batch=batch)
    return CallSpec(shared_cache("transpose", db), problem.kind, sizes, operands)


def _letter(matrices: View, items: int, preferred: str) -> str | None:
    """How the kernels can read these as they are, if they can."""
    if math.prod(matrices.shape[:-2]) != items:
        return None
    forms = {"n": matrices, "t": matrices.swapped()}
    return next((letter for letter in preferred if forms[letter].is_dense()), None)


def _input(name: str, view: View, copy: tuple[int, ...] | None) -> Operand:
    return Operand(name, copy or view.shape, view.dtype, is_copied=copy is not None)


def _product(
    inputs: Sequence[Operand | None],
    out: View | None,
    result: tuple[int, ...],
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
    output = Operand("c", result, wanted["c"], is_written=True)
    return CallSpec(shared_cache("matmul", db), problem.kind, sizes, [*inputs, output])
