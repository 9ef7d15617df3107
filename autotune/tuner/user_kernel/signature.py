"""Matches `--args` to a kernel's parameters, before any variant is compiled or launched."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.codegen.cuda_file.extraction import extract_kernel
from autotune.codegen.cuda_file.items import CudaFile
from autotune.codegen.cuda_file.kernels import KernelDefinition
from autotune.codegen.expressions import Expression, Value
from autotune.codegen.jinja import fill_template
from autotune.core.device import H100
from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.core.plan import Argument, Struct, qualified
from autotune.core.trial import VariantError
from autotune.device.compile_cache import CompileCache
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.protocols import Toolchain

_PROBE = Path(__file__).with_name("probe.cu.j2")
_STRUCT_PROBE = _PROBE.with_name("struct_probe.cu.j2")
_MARKER, _STRUCT_MARKER = "autotune's list of parameters", "autotune's list of members"
_MEMBER = struct.Struct("<BHH")  # Its type's code, its offset and its width.
# For each dtype, its C++ types, and the names that its vectors start with.
_SPELLINGS = {
    "float32": ("float", "float"),
    "float64": ("double", "double"),
    "int8": ("char,signed char,unsigned char", "char uchar"),
    "int16": ("short,unsigned short", "short ushort"),
    "int32": ("int,unsigned", "int uint"),
    "int64": ("long,unsigned long,long long,unsigned long long", "longlong"),
    "float16": ("__half", ""),
    "bfloat16": ("__nv_bfloat16", ""),
}
_TYPES = {
    spelling: (dtype, members)
    for dtype, (scalars, vectors) in _SPELLINGS.items()
    for members in (1, 2, 3, 4)
    for spelling in (
        [f"{v}{members}" for v in vectors.split()] if members > 1 else scalars.split(",")
    )
}


@dataclass(frozen=True)
class Parameter:
    spelling: str
    is_pointer: bool = False
    dtype: str | None = None
    """None where the type is not one that we know. A vector's is that of its members."""
    members: int = 1
    """Above 1 for a vector such as `int2`."""
    fields: Sequence["Field"] = ()
    """For a struct that `--args` spells out, its innermost members in order."""


@dataclass(frozen=True)
class Field:
    type: Parameter
    offset: int
    width: int


def read_parameters(
    file: CudaFile, kernel: KernelDefinition | None, entry: str, args: Sequence[Expression]
) -> list[Parameter]:
    """A compiler says what their types are. If none here can, they are not known.

    The kernel's body is left out where we can find it, so that any compiler will do.
    """
    declared = file.edited([(kernel.body, kernel.item.end, "{}")] if kernel else [])
    probe = {"types": list(_TYPES), "marker": _MARKER, "entry": qualified(entry)}
    source = extract_kernel(declared, entry, {}) + fill_template(_PROBE, _PROBE.parent, probe)
    if listing := _listing(source, "autotune_read", _MARKER):
        parameters = _decoded(listing[1 : 1 + listing[0]], kernel.parameters if kernel else [])
    else:
        parameters = list(map(Parameter, kernel.parameters if kernel else _numbered(len(args))))
    if len(parameters) != len(args):
        return parameters
    return [
        _with_fields(parameter, index, given, source, entry) if given.members else parameter
        for index, (parameter, given) in enumerate(zip(parameters, args, strict=True))
    ]


def _with_fields(
    parameter: Parameter, index: int, given: Expression, source: str, entry: str
) -> Parameter:
    """Structured bindings reach the members without their names, and only if the counts match."""
    bindings, leaves = list[tuple[str, list[str]]](), list[str]()

    def bind(name: str, expression: Expression) -> None:
        if inner := [f"{name}_{place}" for place in range(len(expression.members))]:
            bindings.append((name, inner))
        else:
            leaves.append(name)
        for inner_name, member in zip(inner, expression.members, strict=True):
            bind(inner_name, member)

    bind("member", given)
    probe = {"index": index, "entry": qualified(entry), "struct_marker": _STRUCT_MARKER}
    probe |= {"bindings": bindings, "leaves": leaves}
    source += fill_template(_STRUCT_PROBE, _PROBE.parent, probe)
    if not (listing := _listing(source, "autotune_place", _STRUCT_MARKER)):
        raise AutotuneError(
            f"--args: {given} does not match `{parameter.spelling}`; "
            "a plain struct takes one value for each member, and braces for one inside it"
        )
    fields = [
        Field(_typed(parameter.spelling, code), offset, width)
        for code, offset, width in _MEMBER.iter_unpack(listing[: _MEMBER.size * len(leaves)])
    ]
    return replace(parameter, fields=fields)


def _listing(source: str, entry: str, marker: str) -> bytes:
    """What follows the marker in the first binary that any compiler makes."""
    for toolchain in _toolchains():
        with suppress(VariantError):
            if listing := _compiled(toolchain, source, entry).partition(marker.encode() + b"\0")[2]:
                return listing
    return b""


def _toolchains() -> Iterator[Toolchain]:
    """The host's starts sooner, and NVRTC knows more of CUDA's types."""
    for find in (HostCompiler.find, lambda: Nvrtc.find(H100.arch)):
        with suppress(AutotuneError):
            yield find()


def _compiled(toolchain: Toolchain, source: str, entry: str) -> bytes:
    cache, key = CompileCache(), toolchain.cache_key(source, [entry])
    if (binary := cache.get(key)) is None:
        binary = toolchain.compile(source, [entry])
        with suppress(AutotuneError):  # `source` needs no cache.
            cache.put(key, binary)
    return binary


def _decoded(codes: bytes, spellings: Sequence[str]) -> list[Parameter]:
    if len(spellings) != len(codes):  # As of a parameter pack.
        spellings = _numbered(len(codes))
    return list(map(_typed, spellings, codes))


def _typed(spelling: str, code: int) -> Parameter:
    return Parameter(spelling, bool(code % 2), *[(None, 1), *_TYPES.values()][code // 2])


def _numbered(count: int) -> list[str]:
    return [f"parameter {number + 1}" for number in range(count)]


def fit_arguments(
    name: str,
    parameters: Sequence[Parameter],
    expressions: Sequence[Expression],
    scope: Mapping[str, Value],
    tensors: Mapping[str, Tensor],
    coefficients: Mapping[str, float],
    buffers: Mapping[str, str],
) -> list[Argument]:
    """The arguments' values, as their parameters take them. `buffers` stand in for tensors.

    A coefficient is passed whole and keeps its name, so that a program can give it another value.
    """
    if len(parameters) != len(expressions):
        raise AutotuneError(
            f"--args lists {len(expressions)} arguments, but {name} takes {len(parameters)}: "
            + ", ".join(parameter.spelling for parameter in parameters)
        )

    def fit(parameter: Parameter, expression: Expression, place: str = "there") -> Value:
        coefficient = coefficients.get(str(expression))
        value = expression.value(scope) if coefficient is None else coefficient
        converted = parameter.dtype in ("float32", "float64") and isinstance(value, int)
        misfit = _misfit(parameter, value, tensors)
        if misfit := "an integer" if converted and coefficient is not None else misfit:
            raise AutotuneError(
                f"--args: {expression} is {misfit}, but {name} takes `{parameter.spelling}` {place}"
            )
        if coefficient is not None:
            value = str(expression)
        if isinstance(value, str):
            return buffers.get(value, value)
        return float(value) if converted and isinstance(value, int) else value

    def fit_struct(parameter: Parameter, expression: Expression) -> Struct:
        placed = []
        for field, member in zip(parameter.fields, _leaves(expression), strict=True):
            value = fit(field.type, member, f"with {_in_words(field)} there")
            values = value if isinstance(value, tuple) else [value]
            if (width := field.width // len(values)) not in (1, 2, 4, 8):
                raise AutotuneError(f"--args: {expression} needs braces where it has {member}")
            placed += [(it, field.offset + at * width, width) for at, it in enumerate(values)]
        return Struct(*zip(*placed, strict=True))

    return [
        fit_struct(parameter, expression) if expression.members else fit(parameter, expression)
        for parameter, expression in zip(parameters, expressions, strict=True)
    ]


def _leaves(expression: Expression) -> list[Expression]:
    return [leaf for member in expression.members for leaf in _leaves(member)] or [expression]


def _in_words(field: Field) -> str:
    kind = field.type
    if kind.is_pointer:
        return f"a pointer to {kind.dtype}" if kind.dtype else "a pointer"
    vector = f"{kind.members} of " * (kind.members > 1)
    return f"a member of {vector}{kind.dtype or f'{field.width} bytes'}"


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
