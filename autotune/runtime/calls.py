"""The calls that run kernels: which problem their arguments describe."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.codegen.catalog import built_in_operations, is_family_file
from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.runtime.arrays import View, library_of
from autotune.runtime.call_spec import CallSpec, Operand
from autotune.runtime.kernel_cache import shared_cache
from autotune.runtime.linear_arguments import (
    GROUPED,
    OFFSETS,
    WEIGHT_SCALE,
    X_SCALE,
    Named,
    argument_of,
    part_names,
)
from autotune.runtime.linear_problem import linear_problem, require_inputs, stored_dtype
from autotune.runtime.linear_steps import name_step_inputs
from autotune.runtime.operands import (
    check_dtype,
    matrix_operand,
    output_operand,
    scale_operand,
    step_operand,
    weight_operands,
)
from autotune.runtime.prepared_call import Call, prepare
from autotune.runtime.scales import BLOCKWISE, FLOAT8, count_blocks

_16_BITS = ("bfloat16", "float16")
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
    named: Named,
    activation: str | None,
    out_dtype: Any,
    dtype: str | None,
    db: Db,
    stream: Any,
) -> Any:
    if not is_family_file(file):
        raise AutotuneError(f"step_file must be a Python file that defines a Step, not {file!r}")
    (arrays, names, steps, numbers), tunable = named, shared_cache(file, db).tunable
    more, own_steps, own_numbers = name_step_inputs(tunable, inputs, arrays[0], weight, activation)
    whole = [*arrays, *more.values()], " ".join([names, *more]), steps + own_steps
    return linear(*whole, numbers | own_numbers, activation, out_dtype, dtype, db, stream, file)


def transpose(x: Any, out: Any, db: Db, stream: Any = None) -> Any:
    arrays = x, out
    return prepare(_describe_transpose, (db,), arrays).run(arrays, stream, {})


def quantize(x: Any, blockwise: bool, db: Db, stream: Any = None) -> tuple[Any, Any]:
    """The scale is dense, so block scales have their blocks in front."""
    output, scale = prepare(_describe_quantize, (blockwise, db), [x]).run([x], stream, {})
    return output, scale


def quantize_for_caller(
    x: Any, blockwise: bool, db: Db, stream: Any, *, is_temporary: bool
) -> tuple[Any, Any]:
    """The scale has the axes of `x`."""
    library = library_of(x)
    if is_temporary:
        library.check_temporary("call autotune.quantize yourself, and keep its results")
    output, scale = quantize(x, blockwise, db, stream)
    return output, library.move_axis(scale, 0, -1) if blockwise else scale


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
    a_letter, of_a = matrix_operand("a", left, stacked, "n" if stacks else "nt", (*batch, m, k))
    b_letter, of_b = matrix_operand(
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
        check_dtype(name, view, tensors[name], problem.kind)
    output = output_operand("c", result, stored_dtype(tensors["c"]), out, of_c)
    return CallSpec(shared_cache("matmul", db), problem.kind, sizes, [of_a, of_b, output])


def _describe_linear(*arguments: Any) -> CallSpec:
    *given, text, steps, coefficients, activation, out_dtype, dtype, db, origin = arguments
    names = text.split()
    cache = shared_cache(GROUPED if OFFSETS in names else origin, db)
    operation = cache.tunable.operation
    views: dict[str, View] = dict(zip(names, given, strict=True))
    if absent := [name for name, view in views.items() if view is None]:
        raise AutotuneError(f"{argument_of(absent[0], names)} must be an array, not None")
    x, out = views["a"], views.get("c")
    if out_dtype is None and out and out.dtype == "float32" and x.dtype in (*_16_BITS, FLOAT8):
        out_dtype = out.dtype
    shapes = {name: view.shape for name, view in views.items()}
    dtypes = {name: view.dtype for name, view in views.items()}
    kind, sizes, tensors = linear_problem(
        shapes, dtypes, steps, coefficients, activation, out_dtype, dtype, operation
    )

    is_blockwise = BLOCKWISE in kind.epilogue.split("+")
    is_only_nt = is_blockwise or (WEIGHT_SCALE in views and X_SCALE not in views)  # As is int4.
    is_matrix = len(x.shape) == 2
    letters = "nt" if is_matrix and not (is_only_nt or OFFSETS in views) else "n"
    x_letter, of_x = matrix_operand("a", x, () if is_matrix else None, letters, x.shape)
    weights = {name: views[name] for name in part_names("b") if name in views}
    letter, of_weights = weight_operands(weights, may_turn=not is_only_nt)
    of_scales = [
        scale_operand(tensors[name], view, is_last_axis_first=is_blockwise and name == X_SCALE)
        for name, view in views.items()
        if x.dtype == FLOAT8 and name in (X_SCALE, *part_names(WEIGHT_SCALE))
    ]
    described, operands = {o.name: o for o in (of_x, *of_weights, *of_scales)}, []
    for name in (*views, *(name for name in tensors if name not in views)):
        view, tensor, argument = views.get(name), tensors[name], argument_of(name, names)
        if view and tensor.is_read and name not in described and view.shape != tensor.shape:
            raise AutotuneError(
                f"the {argument} must have the shape {tensor.shape}, not {view.shape}"
            )
        check_dtype(argument, view, tensor, kind)
        operand = described.get(name) or step_operand(tensor, view, name in operation.strided)
        operands.append(replace(operand, argument=argument))
    kind = kind._replace(layout=x_letter + letter)
    return CallSpec(cache, kind, sizes, operands)


def _describe_transpose(x: View | None, out: View | None, db: Db) -> CallSpec:
    if not x or len(x.shape) < 2:
        raise AutotuneError("transpose takes an array of at least two dimensions")
    if out and out.dtype != x.dtype:
        raise AutotuneError(f"the output must be {x.dtype}, not {out.dtype}")
    dtype, sizes = _SAME_BITS.get(x.dtype, x.dtype), (*x.shape[-2:], math.prod(x.shape[:-2]))
    operands = [
        Operand("input", x.shape, dtype, is_copied=not x.is_dense()),
        output_operand("output", x.swapped().shape, dtype, out),
    ]
    *shape, batch = (max(1, size) for size in sizes)
    problem = built_in_operations()["transpose"].problem(shape, dtype, batch=batch)
    return CallSpec(shared_cache("transpose", db), problem.kind, sizes, operands)


def _describe_quantize(x: View | None, blockwise: bool, db: Db) -> CallSpec:
    if not x:
        raise AutotuneError("x must be an array, not None")
    shapes, cache = quantized_shapes(x.shape, x.dtype, blockwise), shared_cache("quantize", db)
    (*rows, k), operation = x.shape, cache.tunable.operation
    if not k and all(shapes[1]):
        raise AutotuneError(f"cannot quantise the shape {x.shape}: an empty row has no scale")
    problem = operation.problem((1, 1), x.dtype, epilogue=BLOCKWISE if blockwise else "")
    operands = [
        step_operand(Tensor("input", x.shape, problem.dtype), x, "input" in operation.strided),
        output_operand("output", shapes[0], FLOAT8, None),
        output_operand("scale", shapes[1], "float32", None),
    ]
    return CallSpec(cache, problem.kind, (math.prod(rows), k, 1), operands)


def quantized_shapes(
    shape: Sequence[int], dtype: str, blockwise: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the two results of `quantize`. Sizes may be PyTorch's symbols."""
    if dtype not in _16_BITS or not shape:
        raise AutotuneError(
            f"quantize takes {' or '.join(_16_BITS)} of [..., in], not {dtype} of {tuple(shape)}"
        )
    *rows, k = shape
    return tuple(shape), (count_blocks(k), *rows) if blockwise else (*rows, 1)


def _as_row(vectors: View) -> View:
    return _as_column(vectors).swapped()


def _as_column(vectors: View) -> View:
    return replace(vectors, shape=(*vectors.shape, 1), strides=(*vectors.strides, 0))
