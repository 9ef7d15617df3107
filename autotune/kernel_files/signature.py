"""Matches `--args` to a kernel's parameters, before anything is compiled or launched."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from autotune.errors import AutotuneError
from autotune.kernel_files.expressions import Expression, Value
from autotune.kernel_files.syntax import PARAMETERS, CudaFile, declarator_name, find, unwrap
from autotune.model.operation import Tensor
from autotune.model.plan import Scalar

_NOISE = {"const", "volatile", "signed", "unsigned", "struct", "std", "__restrict__", "__restrict"}
# Vectors such as float4 count as their members' type.
_DTYPES = {
    "float32": r"float[234]?",
    "float64": r"double[234]?",
    "float16": r"(__)?half2?",
    "bfloat16": r"(__)?nv_bfloat162?",
    "int8": r"u?char[234]?|u?int8_t",
    "int16": r"u?short[234]?|short int|u?int16_t",
    "int32": r"|u?int[234]?|dim3|u?int32_t",
    "int64": r"u?long[234]?|long( long)?( int)?|u?longlong[234]|u?int64_t|s?size_t|ptrdiff_t",
}


@dataclass(frozen=True)
class Parameter:
    spelling: str
    is_pointer: bool
    dtype: str | None
    """None where the type is not one that we know, or depends on the preprocessor."""
    members: int
    """Above 1 for a vector such as `int2`."""


def read_parameters(
    file: CudaFile, kernel: Node, entry: str, values: Mapping[str, Scalar]
) -> list[Parameter]:
    aliases = _type_aliases(file) | {name: str(value) for name, value in values.items()}
    if template := kernel.child_by_field_name("parameters"):
        given = entry.partition("<")[2].rpartition(">")[0].split(",")
        for parameter, argument in zip(template.named_children, given, strict=False):
            if "type_parameter" in parameter.type and parameter.named_children:
                aliases[file.text(parameter.named_children[0])] = argument

    parameters = []
    for listed in list(find(unwrap(kernel), "parameter_list"))[:1]:
        for node in (child for child in listed.named_children if child.type in PARAMETERS):
            spelling = " ".join(file.text(node).split())
            resolved = _resolve(
                _type_of(file, node, node.child_by_field_name("declarator")), aliases
            )
            base = " ".join(word for word in re.findall(r"\w+", resolved) if word not in _NOISE)
            dtype = next((name for name, kind in _DTYPES.items() if re.fullmatch(kind, base)), None)
            members = int(base[-1]) if dtype and re.search(r"[a-z][234]$", base) else 1
            if spelling != "void":
                parameters.append(Parameter(spelling, "*" in resolved, dtype, members))
    return parameters


def fit_arguments(
    name: str,
    parameters: Sequence[Parameter],
    expressions: Sequence[Expression],
    scope: Mapping[str, Value],
    tensors: Mapping[str, Tensor],
    coefficients: Mapping[str, float],
) -> list[Value]:
    """The arguments' values, as their parameters take them.

    A coefficient is passed whole and keeps its name, so that a program can give it another value.
    """
    if len(parameters) != len(expressions):
        raise AutotuneError(
            f"--args lists {len(expressions)} arguments, but {name} takes {len(parameters)}: "
            + ", ".join(parameter.spelling for parameter in parameters)
        )
    arguments: list[Value] = []
    for parameter, expression in zip(parameters, expressions, strict=True):
        coefficient = coefficients.get(str(expression))
        value = expression.value(scope) if coefficient is None else coefficient
        converted = parameter.dtype in ("float32", "float64") and isinstance(value, int)
        misfit = _misfit(parameter, value, tensors)
        if misfit := "an integer" if converted and coefficient is not None else misfit:
            raise AutotuneError(
                f"--args: {expression} is {misfit}, but {name} takes `{parameter.spelling}` there"
            )
        if coefficient is not None:
            value = str(expression)
        arguments.append(float(value) if converted and isinstance(value, int) else value)
    return arguments


def _misfit(parameter: Parameter, value: Value, tensors: Mapping[str, Tensor]) -> str | None:
    """What the value is, if the parameter cannot take it."""
    known, integral = parameter.dtype is not None, "int" in (parameter.dtype or "int")
    if isinstance(value, str):
        if value not in tensors:
            return "neither a tensor nor a number"
        dtype = tensors[value].dtype.stored_as or tensors[value].dtype.name
        fits = not known or (parameter.is_pointer and parameter.dtype == dtype)
        return None if fits else f"a tensor of {dtype}"
    members = len(value) if isinstance(value, tuple) else 1
    fits = not parameter.is_pointer and (not known or parameter.members == members)
    if isinstance(value, tuple):
        return None if fits and integral else f"a vector of {members} integers"
    if isinstance(value, float):
        return None if fits and not (known and integral) else "a floating-point number"
    return (
        None if fits and (integral or parameter.dtype in ("float32", "float64")) else "an integer"
    )


def _type_of(file: CudaFile, node: Node, declarator: Node | None) -> str:
    kinds = [f"{a}{kind}_declarator" for a in ("", "abstract_") for kind in ("pointer", "array")]
    indirect = declarator is not None and any(find(declarator, *kinds))
    spelling = file.text(node.child_by_field_name("type"))
    return ("Unknown" if "{" in spelling else spelling) + "*" * indirect


def _type_aliases(file: CudaFile) -> dict[str, str]:
    """Typedefs, aliases and macros that have just one meaning."""
    meanings: dict[str, set[str]] = {}
    for node in find(file.root, "type_definition"):
        for declarator in node.children_by_field_name("declarator"):
            name = file.text(declarator_name(declarator))
            meanings.setdefault(name, set()).add(_type_of(file, node, declarator))
    for node in find(file.root, "alias_declaration", "preproc_def"):
        meaning = file.text(node.child_by_field_name("type") or node.child_by_field_name("value"))
        name = file.text(node.child_by_field_name("name"))
        meanings.setdefault(name, set()).add(re.split(r"//|/\*", meaning)[0])
    return {name: texts.pop() for name, texts in meanings.items() if len(texts) == 1}


def _resolve(spelling: str, aliases: Mapping[str, str]) -> str:
    def expand(word: re.Match[str]) -> str:
        if word[0] not in aliases:
            return word[0]
        others = {name: text for name, text in aliases.items() if name != word[0]}
        return _resolve(aliases[word[0]], others)

    return re.sub(r"\w+", expand, spelling)
