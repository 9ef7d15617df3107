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
from autotune.runtime.int4 import PER_WORD
from autotune.runtime.linear_arguments import (
    GROUPED,
    INT4,
    OFFSETS,
    X_SCALE,
    argument_of,
    part_names,
)
from autotune.runtime.scales import BLOCK, check_scaled, scaling_of

_ROWS, _EXPERTS = Expr("m"), Expr("batch")


class LinearProblem(NamedTuple):
    kind: Kind
    """For dense arrays."""
    sizes: tuple[int, int, int, int]
    """M, N, K and the batch, which is the experts of a grouped matmul."""
    tensors: Mapping[str, Tensor]
    """In the operation's order, with the leading axes of `x` in place of M."""


def linear_problem(
    shapes: Mapping[str, Sequence[int]],
    dtypes: Mapping[str, str],
    steps: str,
    coefficients: Collection[str],
    activation: str | None,
    out_dtype: Any,
    dtype: str | None,
    operation: Operation | None = None,
) -> LinearProblem:
    """For the tensors and coefficients given, by name. Sizes may be PyTorch's symbols.

    An `operation` is the matmul with a user's steps.
    """
    operation = operation or built_in_operations()[GROUPED if OFFSETS in shapes else "matmul"]
    activations, names = operation.activations, [*shapes, *coefficients]
    if activation is not None and not (isinstance(activation, str) and activation in activations):
        raise unknown("activation", str(activation), activations)
    is_int4 = any(step.startswith(f"{INT4}_") for step in steps.split("+"))
    if not is_int4:
        check_scaled(dtypes)
    elif X_SCALE in shapes:
        raise AutotuneError("an Int4Weight takes a 16-bit x: leave out x_scale")
    widths = _expert_width(shapes) if OFFSETS in shapes else _widths(shapes, is_int4)
    (*rows, k), experts = shapes["a"], shapes["b"][:-2]
    scaling = scaling_of(shapes) if X_SCALE in shapes else ""
    if activation and activations[activation].is_gated:
        _check_gate(activation, widths)
    # The proportions of several weights are part of the problem's kind, so they cannot be symbols.
    shares = [int(width) for width in widths] if len(widths) > 1 else []
    weights = "_".join(map(str, ["weights", *shares])) if shares else ""
    epilogue, n = "+".join([weights, scaling, steps, activation or ""]), sum(shares or widths)
    problem = operation.problem(
        (1, sum(shares) or 2, BLOCK), dtype or dtypes["a"], "nt", 1, epilogue
    )
    problem = _with_result(operation, problem, out_dtype)

    # With an open batch, even a single expert has its axis.
    opened = replace(problem, shape=(_ROWS, n, k), batch=_EXPERTS if experts else 1)
    signature = operation.signature(opened)
    require_inputs(problem, signature, names)
    tensors = {t.name: replace(t, shape=_filled(t.shape, rows, experts)) for t in signature.tensors}
    if unused := [name for name in names if name not in (*tensors, *signature.coefficients)]:
        raise AutotuneError(f"{problem.kind} takes no {unused[0]}")
    kind = problem.kind._replace(batched=bool(math.prod(experts) > 1))
    return LinearProblem(kind, (math.prod(rows), n, k, math.prod(experts)), tensors)


def require_inputs(problem: Problem, signature: Signature, names: Collection[str]) -> None:
    inputs = [*(t.name for t in signature.tensors if t.is_read), *signature.coefficients]
    if missing := [name for name in inputs if name not in names]:
        raise AutotuneError(
            f"{problem.kind} also needs {' and '.join(missing)}; `autotune.load` takes those"
        )


def stored_dtype(tensor: Tensor) -> str:
    return tensor.dtype.stored_as or tensor.dtype.name


def _filled(shape: Sequence[Any], rows: Sequence[int], experts: Sequence[int]) -> tuple[int, ...]:
    axes = (rows if size is _ROWS else experts if size is _EXPERTS else [size] for size in shape)
    return tuple(size for sizes in axes for size in sizes)


def _expert_width(shapes: Mapping[str, Sequence[int]]) -> list[int]:
    x, weight = tuple(shapes["a"]), tuple(shapes["b"])
    if (len(x), len(weight)) != (2, 3) or x[1] != weight[2] or not weight[0]:
        raise AutotuneError(
            "grouped_linear takes x as [rows, in] and weight as [experts, out, in], "
            f"not {x} and {weight}"
        )
    return [weight[1]]


def _widths(shapes: Mapping[str, Sequence[int]], is_int4: bool) -> list[int]:
    """Each weight's outputs."""
    x, weights = tuple(shapes["a"]), {n: tuple(shapes[n]) for n in part_names("b") if n in shapes}
    for name, stored in weights.items():
        argument = argument_of(name, shapes)
        shape = (*stored[:-1], stored[-1] * PER_WORD) if is_int4 else stored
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
