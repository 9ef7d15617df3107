"""`matmul`, `linear` and `transpose`: which problem their arguments describe."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.codegen.catalog import built_in_operations, is_family_file
from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.core.problem import Kind
from autotune.core.strides import Strides
from autotune.runtime.arrays import View
from autotune.runtime.call_spec import CallSpec, Operand
from autotune.runtime.kernel_cache import shared_cache
from autotune.runtime.linear_arguments import argument_of, part_names
from autotune.runtime.linear_problem import linear_problem, require_inputs, stored_dtype
from autotune.runtime.linear_steps import name_step_inputs
from autotune.runtime.prepared_call import Call, prepare

_SAME_BITS = {"bool": "int8", **{f"uint{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}}

Db = str | os.PathLike[str] | None


def matmul(a: Any, b: Any, out: Any, dtype: str | None, db: Db, stream: Any = None) -> Any:
    arrays = a, b, out
    return prepare(_describe_matmul, (dtype, db), arrays).run(arrays, stream, {})


def prepare_matmul(a_and_b: Sequence[Any], dtype: str | None, db: Db) -> Call:
    return prepare(_describe_matmul, (None, dtype, db), a_and_b)


def linear(
    arrays: Sequence[Any],
    names: str,
    steps: str,
    numbers: Mapping[str, float],
    activation: str | None,
    out_dtype: Any,
    dtype: str | None,
    db: Db,
    stream: Any = None,
    origin: str = "matmul",
) -> Any:
    call = prepare_linear(arrays, names, steps, numbers, activation, out_dtype, dtype, db, origin)
    return call.run(arrays, stream, numbers)


def prepare_linear(
    arrays: Sequence[Any],
    names: str,
    steps: str,
    numbers: Mapping[str, float],
    activation: str | None,
    out_dtype: Any,
    dtype: str | None,
    db: Db,
    origin: str = "matmul",
) -> Call:
    """It begins with what `name_arguments` gives. The weights and the types imply further steps."""
    coefficients = tuple(numbers) if numbers else ()
    options = (names, steps, coefficients, activation, out_dtype, dtype, db, origin)
    return prepare(_describe_linear, options, arrays)


def linear_with_steps(
    file: str,
    inputs: Mapping[str, Any],
    weight: Any,
    named: tuple[list[Any], str, str, dict[str, float]],
    activation: str | None,
    out_dtype: Any,
    dtype: str | None,
    db: Db,
    stream: Any,
) -> Any:
    """`named` is what `name_arguments` gives."""
    if not is_family_file(file):
        raise AutotuneError(f"step_file must be a Python file that defines a Step, not {file!r}")
    (arrays, names, steps, numbers), tunable = named, shared_cache(file, db).tunable
    more, own_steps, own_numbers = name_step_inputs(tunable, inputs, arrays[0], weight, activation)
    whole = [*arrays, *more.values()], " ".join([names, *more]), steps + own_steps
    return linear(*whole, numbers | own_numbers, activation, out_dtype, dtype, db, stream, file)


def transpose(x: Any, out: Any, db: Db, stream: Any = None) -> Any:
    arrays = x, out
    return prepare(_describe_transpose, (db,), arrays).run(arrays, stream, {})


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
    operation, (*shape, items) = built_in_operations()["matmul"], (max(1, size) for size in sizes)
    problem = operation.problem(shape, dtype or a.dtype, a_letter + b_letter, items)
    tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
    require_inputs(problem, operation.signature(problem), ("a", "b"))
    for name, view in (("a", a), ("b", b), ("c", out)):
        _check_dtype(name, view, tensors[name], problem.kind)
    output = _output("c", result, stored_dtype(tensors["c"]), out, of_c)
    return CallSpec(shared_cache("matmul", db), problem.kind, sizes, [of_a, of_b, output])


def _describe_linear(*arguments: Any) -> CallSpec:
    *given, text, steps, coefficients, activation, out_dtype, dtype, db, origin = arguments
    names, cache = text.split(), shared_cache(origin, db)
    operation = cache.tunable.operation
    views: dict[str, View] = dict(zip(names, given, strict=True))
    if absent := [name for name, view in views.items() if view is None]:
        raise AutotuneError(f"{argument_of(absent[0], names)} must be an array, not None")
    x, out = views["a"], views.get("c")
    if out_dtype is None and out and out.dtype == "float32" and x.dtype in ("float16", "bfloat16"):
        out_dtype = out.dtype
    shapes = {name: view.shape for name, view in views.items()}
    kind, sizes, tensors = linear_problem(
        shapes, steps, coefficients, activation, out_dtype, dtype or x.dtype, operation
    )

    is_matrix = len(x.shape) == 2
    x_letter, of_x = _matrices(
        "a", x, () if is_matrix else None, "nt" if is_matrix else "n", x.shape
    )
    letter, of_weights = _weights({name: views[name] for name in part_names("b") if name in views})
    matrices, operands = {o.name: o for o in (of_x, *of_weights)}, []
    for name in (*views, *(name for name in tensors if name not in views)):
        view, tensor, argument = views.get(name), tensors[name], argument_of(name, names)
        if view and tensor.is_read and view.shape != tensor.shape:
            raise AutotuneError(
                f"the {argument} must have the shape {tensor.shape}, not {view.shape}"
            )
        _check_dtype(argument, view, tensor, kind)
        operand = matrices.get(name) or _operand(tensor, view, name in operation.strided)
        operands.append(replace(operand, argument=argument))
    kind = kind._replace(layout=x_letter + letter)
    return CallSpec(cache, kind, sizes, operands)


def _weights(weights: Mapping[str, View]) -> tuple[str, list[Operand]]:
    """Their letter in the layout. All must lie alike, or be copied until they do."""
    if all(weight.is_dense() for weight in weights.values()):
        return "t", [Operand(name, w.shape, w.dtype) for name, w in weights.items()]
    if all(weight.swapped().is_dense() for weight in weights.values()):
        return "n", [Operand(name, w.shape, w.dtype) for name, w in weights.items()]
    as_n = all(w.swapped().as_matrices(()) for w in weights.values())
    as_n = as_n and not all(w.as_matrices(()) for w in weights.values())
    operands = []
    for name, weight in weights.items():
        operand = Operand(name, weight.shape, weight.dtype)
        if as_n or not weight.is_dense():
            strides = (weight.swapped() if as_n else weight).as_matrices(())
            operand = replace(
                operand, is_copied=True, strides=strides, transposes=1 if as_n else None
            )
        operands.append(operand)
    return "t", operands


def _operand(tensor: Tensor, view: View | None, has_strides: bool) -> Operand:
    """For an output or a step's input. Its leading axes are the rows of one matrix."""
    access = tensor.is_read, tensor.is_written
    operand = Operand(
        tensor.name, tensor.extents, stored_dtype(tensor), *access, may_be=tensor.may_be
    )
    if view is None or view.is_dense():
        return operand
    return replace(operand, is_copied=True, strides=view.as_matrices(None) if has_strides else None)


def _check_dtype(argument: str, view: View | None, tensor: Tensor, kind: Kind) -> None:
    if view and view.dtype != (wanted := stored_dtype(tensor)):
        raise AutotuneError(f"{argument} must be {wanted} for {kind}, not {view.dtype}")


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


def _output(
    name: str, shape: tuple[int, ...], dtype: str, out: View | None, strides: Strides | None = None
) -> Operand:
    operand = Operand(name, shape, dtype, is_read=False, is_written=True)
    if out is None or out.is_dense():
        return operand
    return replace(operand, is_copied=True, strides=strides)
