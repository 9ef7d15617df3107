"""Finds the declarations and macros that a kernel may need, in any branch of any `#if`.

Keeping too much costs little, and keeping too little changes the kernel: what is in doubt is kept.
"""

import re
from collections.abc import Iterable

from autotune.codegen.cuda_file.items import CONDITIONALS, CudaFile, Item, words_in
from autotune.codegen.cuda_file.names import (
    can_be_pasted,
    declared_names,
    is_function,
    local_names,
    outline,
)

# The last is for libraries' own qualifiers, such as CUTLASS_HOST_DEVICE.
_ON_DEVICE = re.compile(
    r"\b(?:__(?:global|device|constant|shared|managed)__|constexpr|consteval|[A-Z0-9_]*DEVICE\w*)\b"
)
_TYPE = re.compile(
    r"\b(?:typedef|using|namespace|concept)\b|\b(?:struct|class|union|enum)\b[^(]*[{;]"
)
_HOST_TYPES = {"string", "vector", "map", "unordered_map", "set", "path", "dim3"}
_INSTANTIATION = re.compile(r"\btemplate\s+(?!<)[^;{]*\b__global__\b")
_DECLARES_NOTHING = re.compile(r"using\s+namespace\b|static_assert\b")
_SPECIALIZATION = re.compile(r"template\s*<[^{]*>\s*(?:struct|class)\s+([\w:]+)\s*(<[^{]*>)")


def reachable(
    file: CudaFile, roots: Iterable[str], *, guessing: bool = True
) -> tuple[set[Item], set[str]]:
    """The items that these words name, those that they name, and so on; and all those words.

    Operators are used without being named. With `guessing`, so is whatever has no name in sight.
    """
    names = {
        item: declared_names(file, item) for item in file.declarations if _may_be_kept(file, item)
    }
    primaries = {
        name for item in names if not _SPECIALIZATION.match(item.code) for name in names[item]
    }
    for item in names:
        # A library's template is used by the library, for the types that the kernel gives it.
        if (special := _SPECIALIZATION.match(item.code)) and not names[item] & primaries:
            names[item] |= words_in(special[2]) & primaries
    names |= {item: {item.macro[0]} for item in file.directed("define")}
    inner = {directive for item in file.declarations for directive in file.directives_in(item)}
    pragmas = set(file.directed("pragma")) - inner
    computed = (item for item in file.directed("include") if "<" not in item.code)
    used = set(roots).union(
        *(d.words for d in (*file.directed(*CONDITIONALS), *pragmas, *computed))
    )

    kept, pastes = set[Item](), False
    fresh = [
        item
        for item in names
        if not item.directive
        and (_is_operator(file, item) or (guessing and _hides_its_name(file, item, names[item])))
    ]
    while True:
        for item in fresh:
            kept.add(item)
            used |= item.words - (set() if item.directive else local_names(item))
            pastes |= "##" in item.code
        fresh = [
            item
            for item in names.keys() - kept
            if names[item] & used or (pastes and any(can_be_pasted(n, used) for n in names[item]))
        ]
        if not fresh:
            return kept, used


def runs_on_device(file: CudaFile, item: Item) -> bool:
    """Whether it has a qualifier of the device's, perhaps by way of a macro."""
    return bool(_ON_DEVICE.search(_heading(file, item)))


def _heading(file: CudaFile, item: Item) -> str:
    bare = re.sub(r"(?<![=!<>])=[^;{(]*", " ", outline(item.code))
    return " ".join([bare, *(outline(f"; {body}") for body in file.expansions(words_in(bare)))])


def _may_be_kept(file: CudaFile, item: Item) -> bool:
    """False for the host's functions and variables, whose names a kernel may well reuse."""
    heading = _heading(file, item)
    if _INSTANTIATION.search(heading) or _DECLARES_NOTHING.match(item.code):
        return False
    if _ON_DEVICE.search(heading) or _TYPE.search(heading) or _is_lone_macro(file, item, heading):
        return True
    if "(" in outline(item.code).partition("=")[0]:  # As `declval`, a template may be only named.
        is_constant = re.match(r"[\w\s]*\bconst\b[\w\s]*\(\s*[-\d]", item.code)
        return bool(is_constant) or (item.code.startswith("template") and not is_function(item))
    return "const" in words_in(heading) and not words_in(heading) & _HOST_TYPES


def _is_lone_macro(file: CudaFile, item: Item, heading: str) -> bool:
    """One that opens or closes a namespace."""
    return not item.code.endswith((";", "}")) and heading.count("{") != heading.count("}")


def _is_operator(file: CudaFile, item: Item) -> bool:
    return "operator" in words_in(_heading(file, item)) and runs_on_device(file, item)


def _hides_its_name(file: CudaFile, item: Item, names: set[str]) -> bool:
    heading = _heading(file, item)
    return "##" in heading or _is_lone_macro(file, item, heading) or not names - file.macros.keys()
