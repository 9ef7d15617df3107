"""Finds an entry among the mangled names of a binary's kernels and variables."""

import re
from collections.abc import Sequence

from autotune.core.plan import qualified, split_entries
from autotune.core.trial import Status, VariantError

_MARKER = "autotune_marker"
_SPECIALISATION = re.compile(r"\btemplate\s*<\s*>")
# Their numbers count from the start of the whole name, so they shift inside a marker's.
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]*_")


def with_markers(source: str, entries: Sequence[str]) -> str:
    """A template's specialisations are always emitted. A marker's name spells the one meant."""
    kernels, variables = split_entries(entries)
    if variables:  # A static one would otherwise be dropped, or taken for zeros.
        addresses = ", ".join(f"&{qualified(variable)}" for variable in variables)
        source += (
            '\n#line 1 "the variables to fill"\n'
            f"__device__ volatile void* autotune_variables[] = {{{addresses}}};\n"
        )
    templates = [qualified(entry) for entry in kernels if "<" in entry]
    if not (templates and _SPECIALISATION.search(source)):
        return source
    uses = (
        f"void* {_MARKER}_{index}() {{ return (void*){_MARKER}<{entry}>; }}\n"
        for index, entry in enumerate(templates)
    )
    return f"{source}\ntemplate <auto> __global__ void {_MARKER}() {{}}\n{''.join(uses)}"


def find_symbol(entry: str, symbols: Sequence[str]) -> str:
    """C++ spells `ns::name<...>` as `_ZN2ns4name...`."""
    parts = entry.partition("<")[0].strip().split("::")
    name = "".join(f"{len(part)}{re.escape(part)}" for part in parts)
    mangled = re.compile(f"_Z(N?L?|.*_GLOBAL__N_.*){name}")
    markers = [_BACK_REFERENCE.sub("", symbol) for symbol in symbols if _MARKER in symbol]
    found = [s for s in symbols if _MARKER not in s and (s == entry or mangled.match(s))]
    if len(found) > 1 and markers:
        found = [s for s in found if any(_BACK_REFERENCE.sub("", s) in m for m in markers)]
    if len(found) != 1:
        raise VariantError(
            Status.COMPILE_ERROR, f"the source has {len(found)} kernels named {entry}"
        )
    return found[0]


def variable_symbols(variable: str, cubin: bytes) -> list[str]:
    """What it may be called in the binary, likeliest first. At file scope it keeps its name."""
    wanted = variable.split("::")
    mangled = {s.decode(): _scopes(s.decode()) for s in re.findall(rb"(?<=\0)_Z\w+(?=\0)", cubin)}
    exact = [symbol for symbol, scopes in mangled.items() if scopes == wanted]
    # A `using namespace` may have found it, or `extern "C"` left its namespace out.
    inner = [symbol for symbol, scopes in mangled.items() if scopes[-len(wanted) :] == wanted]
    return list(dict.fromkeys([*exact, variable, *inner, wanted[-1]]))


def _scopes(symbol: str) -> list[str]:
    """A variable's namespaces and name, without those that the compiler makes up."""
    names, rest = [], symbol.removeprefix("_Z").removeprefix("N")
    while length := re.match(r"L?([0-9]+)", rest):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    is_variable = rest in ("", "E")  # A function's goes on with its parameters.
    return [n for n in names if is_variable and not n.startswith(("_INTERNAL_", "_GLOBAL__N_"))]
