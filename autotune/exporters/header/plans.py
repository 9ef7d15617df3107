"""A plan as the body of a C++ function: the third reader of a plan, beside the two runners."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from autotune.core.operation import Tensor
from autotune.core.plan import (
    Argument,
    CopyToSymbol,
    Launch,
    Memset,
    Plan,
    Struct,
    TensorMap,
    address,
    members,
)
from autotune.core.symbolic import Expr, Size
from autotune.exporters.header.formulas import Formulas
from autotune.exporters.header.names import identifiers, plain

SM_COUNT = Expr("@sm_count")  # No dimension can have this name.
_LINE_LENGTH = 96


def print_plan(
    plan: Plan,
    estimate: Size | None,
    names: Mapping[str, str],
    tensors: Sequence[Tensor],
    namespace: str,
) -> list[str]:
    """`names` spells the tensors, dimensions and coefficients; `namespace` holds the kernels."""
    spelled = identifiers([*names, *plan.workspaces])
    symbols = {address(name).op: "0" for name in plan.workspaces}  # We align those ourselves.
    symbols |= {address(t.name).op: f"address({spelled[t.name]})" for t in tensors}
    symbols[SM_COUNT.op] = "sm_count"
    guards = {str(guard.condition): guard for guard in plan.guards}.values()
    conditions = [guard.condition for guard in guards]
    formulas = Formulas(
        [*conditions, *_sizes(plan), 0 if estimate is None else estimate], symbols | spelled
    )
    nbytes = {t.name: math.prod(t.shape, start=t.dtype.size) for t in tensors} | dict(
        plan.workspaces
    )
    lines: list[str] = []

    def add(*statement: str) -> None:
        lines.extend(line for text in formulas.take_definitions() for line in _folded(text))
        lines.extend(statement)

    def argument(value: Argument) -> str:
        match value:
            case str():
                return spelled[value]
            case TensorMap():
                shape, box = (
                    ", ".join(map(formulas.text, part)) for part in (value.shape, value.box)
                )
                rounds = ", ROUNDED_TO_TF32" * value.rounds_to_tf32
                described = f"{value.element_bytes}, {{{shape}}}, {{{box}}}, {value.swizzle_bytes}"
                text = f"tensor_map({spelled[value.buffer]}, {described}{rounds})"
                strides = ", ".join(map(formulas.text, value.strides or ()))
                return f"{text}.strided({{{strides}}})" if strides else text
            case bytes():
                return f"Parameter<{len(value)}>{{{{{', '.join(map(str, value))}}}}}"
            case Struct():
                placed = zip(value.offsets, value.widths, map(argument, value.members), strict=True)
                fields = (f"field<{at:d}, {width:d}>({text})" for at, width, text in placed)
                return f"members({', '.join(fields)})"
            case float():
                return str(value).replace("inf", "HUGE_VAL").replace("nan", "double(NAN)")
            case int() | Expr():
                return formulas.text(value)
        return f"members({', '.join(map(argument, value))})"

    def step(item: Launch | Memset | CopyToSymbol) -> list[str]:
        if isinstance(item, CopyToSymbol):
            size = formulas.text(nbytes[item.buffer])
            return [f"steps.copy_to({namespace}::{item.symbol}, {spelled[item.buffer]}, {size});"]
        if isinstance(item, Memset):
            size = formulas.text(nbytes[item.buffer])
            return [f"steps.set_bytes({spelled[item.buffer]}, {item.byte}, {size});"]
        grid, block = (
            f"{{{', '.join(map(formulas.text, part))}}}" for part in (item.grid, item.block)
        )
        start = "STARTS_EARLY" if item.starts_early else "STARTS_IN_TURN"
        parts = [f"{namespace}::{item.entry}", grid, block, formulas.text(item.shared), start]
        return _wrapped("steps.launch(", [*parts, *map(argument, item.args)])

    for guard in guards:
        add(f"if (!({formulas.text(guard.condition)})) return false;  // {plain(guard.reason)}")
    for name, size in plan.workspaces.items():
        add(f"void* {spelled[name]} = steps.reserve({formulas.text(size)});")
    for item in plan.steps:
        add(*step(item))
    if estimate is not None:
        add(*_folded(f"steps.estimate = {formulas.text(estimate)};"))
    return [*lines, "return true;"]


def _sizes(plan: Plan) -> Iterator[Any]:
    yield from plan.workspaces.values()
    for step in (step for step in plan.steps if isinstance(step, Launch)):
        yield from (*step.grid, *step.block, step.shared)
        for member in (member for argument in step.args for member in members(argument)):
            if isinstance(member, TensorMap):
                yield from (*member.shape, *member.box, *(member.strides or ()))
            else:
                yield member


def _folded(statement: str) -> list[str]:
    return textwrap.wrap(statement, _LINE_LENGTH, subsequent_indent="    ", break_on_hyphens=False)


def _wrapped(opening: str, arguments: Sequence[str]) -> list[str]:
    lines = [opening + arguments[0]]
    for argument in arguments[1:]:
        if len(lines[-1]) + len(argument) < _LINE_LENGTH:
            lines[-1] += f", {argument}"
        else:
            lines[-1:] = [lines[-1] + ",", " " * len(opening) + argument]
    return [*lines[:-1], lines[-1] + ");"]
