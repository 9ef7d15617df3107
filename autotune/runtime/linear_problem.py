"""The matmul that a call of `linear` asks for, and the shapes and types of all its tensors."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autotune.codegen.catalog import built_in_operations
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, unknown
from autotune.core.operation import Operation, Signature, Tensor
from autotune.core.problem import Kind, Problem
from autotune.core.symbolic import Expr
from autotune.runtime.linear_arguments import argument_of, part_names

_ROWS = Expr("m")


class LinearProblem(NamedTuple):
    kind: Kind
    """For dense arrays."""
    sizes: tuple[int, int, int, int]
    """M, N, K and the batch."""
    tensors: Mapping[str, Tensor]
    """In the operation's order, with the leading axes of `x` in place of M."""


def linear_problem(
    shapes: Mapping[str, Sequence[int]],
    steps: str,
    coefficients: Collection[str],
    activation: str | None,
    out_dtype: Any,
    dtype: str,
    operation: Operation | None = None,
) -> LinearProblem:
    """For the tensors and coefficients given, by name. Sizes may be PyTorch's symbols.

    An `operation` is the matmul with a user's steps.
    """
    operation, names = operation or built_in_operations()["matmul"], [*shapes, *coefficients]
    activations = operation.activations
    if activation is not None and not (isinstance(activation, str) and activation in activations):
        raise unknown("activation", str(activation), activations)
    widths, (*rows, k) = _widths(shapes), shapes["a"]
    if activation and activations[activation].is_gated:
        _check_gate(activation, widths)
    # The proportions of several weights are part of the problem's kind, so they cannot be symbols.
    shares = [int(width) for width in widths] if len(widths) > 1 else []
    weights = "_".join(map(str, ["weights", *shares])) if shares else ""
    epilogue, n = "+".join([weights, steps, activation or ""]), sum(shares or widths)
    problem = operation.problem((1, sum(shares) or 2, 1), dtype, "nt", 1, epilogue)
    problem = _with_result(operation, problem, out_dtype)

    signature = operation.signature(replace(problem, shape=(_ROWS, n, k)))
    require_inputs(problem, signature, names)
    tensors = {
        t.name: replace(t, shape=(*rows, *t.shape[1:]) if t.shape[0] is _ROWS else tuple(t.shape))
        for t in signature.tensors
    }
    if unused := [name for name in names if name not in (*tensors, *signature.coefficients)]:
        raise AutotuneError(f"{problem.kind} takes no {unused[0]}")
    return LinearProblem(problem.kind, (math.prod(rows), n, k, 1), tensors)


def require_inputs(problem: Problem, signature: Signature, names: Collection[str]) -> None:
    inputs = [*(t.name for t in signature.tensors if t.is_read), *signature.coefficients]
    if missing := [name for name in inputs if name not in names]:
        raise AutotuneError(
            f"{problem.kind} also needs {' and '.join(missing)}; `autotune.load` takes those"
        )


def stored_dtype(tensor: Tensor) -> str:
    return tensor.dtype.stored_as or tensor.dtype.name


def _widths(shapes: Mapping[str, Sequence[int]]) -> list[int]:
    """Each weight's outputs."""
    x, weights = tuple(shapes["a"]), {n: tuple(shapes[n]) for n in part_names("b") if n in shapes}
    for name, shape in weights.items():
        argument = argument_of(name, shapes)
        if len(shape) != 2 or x[-1:] != shape[1:]:
            raise AutotuneError(
                f"linear takes x as [..., in] and {argument} as [out, in], not {x} and {shape}"
            )
        if len(weights) > 1 and not shape[0]:
            raise AutotuneError(f"{argument} is empty: leave it out")
    return [shape[0] for shape in weights.values()]


def _check_gate(activation: str, widths: Sequence[int]) -> None:
    if sum(widths) % 2 or (len(widths) > 1 and list(widths) != [widths[0]] * 2):
        raise AutotuneError(
            f"{activation} takes a weight with an even number of rows, or (gate, up) with the same "
            f"number, not {' and '.join(map(str, widths))}"
        )


def _with_result(operation: Operation, problem: Problem, out_dtype: Any) -> Problem:
    if out_dtype is None:
        return problem
    usual = next(stored_dtype(t) for t in operation.tensors(problem) if t.name == "c")
    allowed = [usual, "float32"] if usual in ("float16", "bfloat16") else [usual]
    try:
        wanted = parse_dtype(out_dtype).name
    except AutotuneError:
        wanted = str(out_dtype)
    if wanted not in allowed:
        raise AutotuneError(
            f"out_dtype must be {' or '.join(allowed)} for {problem.dtype.name}, not {wanted}"
        )
    steps = problem.steps if wanted == usual else [*problem.steps, "float32_output"]
    return replace(problem, epilogue=operation.spell_epilogue(steps))
