"""Matches `--args` to a kernel's parameters, before any variant is compiled or launched."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.codegen.cuda_file.extraction import extract_kernel
from autotune.codegen.cuda_file.items import CudaFile
from autotune.codegen.cuda_file.kernels import KernelDefinition
from autotune.codegen.expressions import Expression, Value
from autotune.codegen.jinja import fill_template
from autotune.core.device import H100
from autotune.core.errors import AutotuneError
from autotune.core.operation import Tensor
from autotune.core.plan import qualified
from autotune.core.trial import VariantError
from autotune.device.compile_cache import CompileCache
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.protocols import Toolchain

_PROBE = Path(__file__).with_name("probe.cu.j2")
_MARKER = "autotune's list of parameters"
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


def read_parameters(
    file: CudaFile, kernel: KernelDefinition | None, entry: str, expected: int
) -> list[Parameter]:
    """A compiler says what their types are. If none here can, they are not known.

    The kernel's body is left out where we can find it, so that any compiler will do.
    """
    declared = file.edited([(kernel.body, kernel.item.end, "{}")] if kernel else [])
    probe = {"types": list(_TYPES), "marker": _MARKER, "entry": qualified(entry)}
    source = extract_kernel(declared, entry, {}) + fill_template(_PROBE, _PROBE.parent, probe)
    for toolchain in _toolchains():
        with suppress(VariantError):
            _, found, listing = _compiled(toolchain, source).partition(_MARKER.encode() + b"\0")
            if found:
                return _decoded(listing[1 : 1 + listing[0]], kernel.parameters if kernel else [])
    return list(map(Parameter, kernel.parameters if kernel else _numbered(expected)))


def _toolchains() -> Iterator[Toolchain]:
    """The host's starts sooner, and NVRTC knows more of CUDA's types."""
    for find in (HostCompiler.find, lambda: Nvrtc.find(H100.arch)):
        with suppress(AutotuneError):
            yield find()


def _compiled(toolchain: Toolchain, source: str) -> bytes:
    cache, key = CompileCache(), toolchain.cache_key(source, ["autotune_read"])
    if (binary := cache.get(key)) is None:
        binary = toolchain.compile(source, ["autotune_read"])
        with suppress(AutotuneError):  # `source` needs no cache.
            cache.put(key, binary)
    return binary


def _decoded(codes: bytes, spellings: Sequence[str]) -> list[Parameter]:
    if len(spellings) != len(codes):  # As of a parameter pack.
        spellings = _numbered(len(codes))
    types = [(None, 1), *_TYPES.values()]
    return [
        Parameter(spelling, bool(code % 2), *types[code // 2])
        for spelling, code in zip(spellings, codes, strict=True)
    ]


def _numbered(count: int) -> list[str]:
    return [f"parameter {number + 1}" for number in range(count)]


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
