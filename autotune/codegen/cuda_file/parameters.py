"""Gives a kernel's parameters their values, as `nvcc -D` does, and where that would be an error."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from tree_sitter import Node

from autotune.codegen.cuda_file import system_headers
from autotune.codegen.cuda_file.items import (
    CONDITIONALS,
    CudaFile,
    Edit,
    Item,
    without_directives,
    words_in,
)
from autotune.codegen.cuda_file.names import (
    PARAMETERS,
    can_be_pasted,
    declared_within,
    find,
    is_function,
    syntax_tree,
    text_of,
)
from autotune.core.plan import Scalar

_RUN_TIME = {"threadIdx", "blockIdx", "blockDim", "gridDim"}
_DEFINITIONS = ("enumerator", "init_declarator", "field_declaration", PARAMETERS[1])


def bind_parameters(file: CudaFile, values: Mapping[str, Scalar]) -> str:
    """The file's own definitions take the new value. Any other use gets a macro."""
    added, macros, edits = dict[str, str](), dict[str, str](), list[Edit]()
    for name, value in sorted(values.items()):
        literal = f"({value})" if str(value).startswith("-") else str(value)
        defines = [item for item in file.directed("define") if item.macro[0] == name]
        if value == 0 and _is_switch(file, name):
            edits += [(item.start, item.end, "") for item in defines]
            continue
        for item in defines:
            end_of_name = item.end - len(item.code.lstrip()) + len(name)
            edits.append((end_of_name, item.end, f" {literal}"))
        edits += [(start, end, f" = {literal}") for start, end in _initializers(file, name)]
        if _needs_macro(file, name):
            added[name] = literal
            edits += _rename_namesakes(file, name)
        if defines or name in added:
            macros[name] = literal
    edits += unroll_pragmas(file, macros)
    return file.edited([*edits, *_macros_around_headers(file, added)])


def _initializers(file: CudaFile, name: str) -> Iterator[tuple[int, int]]:
    """What follows the name in each constant, enumerator or template default of this name."""
    for item in _declaring(file, name):
        for node in find(syntax_tree(item.code), *_DEFINITIONS):
            named = node.child_by_field_name("name") or node.child_by_field_name("declarator")
            if named and text_of(named) == name and _is_constant(node):
                end = node.start_byte + len(text_of(node).rstrip("\n;"))
                yield item.start + named.end_byte, item.start + end


def _is_constant(node: Node) -> bool:
    if node.type == "enumerator" or node.parent is None:
        return True
    if node.type in PARAMETERS:
        return node.parent.type == "template_parameter_list"
    value = node.child_by_field_name("value") or node.child_by_field_name("default_value")
    declaration = node if node.type == "field_declaration" else node.parent
    constant = words_in(text_of(declaration).partition("=")[0]) & {"const", "constexpr"}
    return bool(value and constant) and not words_in(text_of(value)) & _RUN_TIME


def _is_switch(file: CudaFile, name: str) -> bool:
    """Whether the file only ever asks if it is defined. Then 0 must mean that it is not."""
    test = rf"(?:#\s*(?:(?:el)?ifn?def|define|undef)\s+|\bdefined\s*\(?\s*){name}\b"
    return name not in words_in(re.sub(test, "", file.code)) and not _may_be_pasted(file, name)


def _may_be_pasted(file: CudaFile, name: str) -> bool:
    return "##" in file.code and can_be_pasted(name, words_in(file.code) - {name})


def _declaring(file: CudaFile, name: str) -> list[Item]:
    return [it for it in file.declarations if name in it.words and name in _declared_in(it.code)]


@lru_cache(maxsize=1024)  # Every variant asks again, for each parameter.
def _declared_in(code: str) -> frozenset[str]:
    return frozenset(declared_within(syntax_tree(code)))


def _needs_macro(file: CudaFile, name: str) -> bool:
    """Whether something uses the name that C++ does not declare for it."""
    declaring = _declaring(file, name)
    around = {item: _sole_condition(file, item) for item in declaring}
    # `#ifndef TILE` around a default is no use of it.
    defaults = {test for test in around.values() if test and test.directive == "ifndef"}
    tests = (item.code for item in file.directed(*CONDITIONALS) if item not in defaults)
    if name in file.with_expansions(" ".join(tests)) or _may_be_pasted(file, name):
        return True
    if any(not is_function(item) and around[item] in {None, *defaults} for item in declaring):
        return False
    # A macro is expanded inside the functions, and sees their declarations.
    others = [*file.declarations, *([] if declaring else file.directives)]
    return any(name in item.words for item in others if item not in declaring)


def _sole_condition(file: CudaFile, item: Item) -> Item | None:
    """The `#if` that it stands in, if that has no other branch."""
    for before, after in pairwise(file.directed(*CONDITIONALS)):
        is_whole = before.directive.startswith("if") and after.directive == "endif"
        if is_whole and before.start < item.start and item.end < after.start:
            return before
    return None


def _rename_namesakes(file: CudaFile, name: str) -> Iterator[Edit]:
    """A variable or a member of this name would be broken by the macro."""
    declaring = _declaring(file, name)
    for item in (item for item in file.declarations if declaring and name in item.words):
        qualifier = "" if item in declaring else r"(?:(?<=\.)|(?<=::)|(?<=->))"
        for use in re.finditer(rf"{qualifier}\b{name}\b", without_directives(item.code)):
            yield item.start + use.start(), item.start + use.end(), f"{name}_"


def unroll_pragmas(file: CudaFile, macros: Mapping[str, str]) -> Iterator[Edit]:
    """nvcc expands no macro in a pragma. A count of 0 leaves the choice to the compiler."""
    for item in file.directed("pragma"):
        if re.match(r"\s*unroll\b", item.code) and item.words & macros.keys():
            bound = re.sub(r"\w+", lambda word: macros.get(word[0], word[0]), item.code).rstrip()
            is_zero = re.fullmatch(r"\s*unroll[\s(]+0[\s)]*", bound)
            yield item.start, item.end, "" if is_zero else f"#pragma{bound}"


def _macros_around_headers(file: CudaFile, macros: Mapping[str, str]) -> Iterator[Edit]:
    """A library may use a parameter's name for something else, so its headers do not see ours.

    They are also made optional here: one that is missing is taken to be the host's.
    """
    defines = "".join(f"#define {name} {literal}\n" for name, literal in macros.items())
    undefs = "".join(f"#undef {name}\n" for name in macros)
    others = (d for d in file.directives if d.directive not in ("include", "line"))
    first_use = min((item.start for item in (*file.declarations, *others)), default=0)
    headers = {item: system_headers.header_of(file, item) for item in file.directed("include")}
    libraries = [item for item, header in headers.items() if not system_headers.is_basic(header)]
    leading = [item for item in libraries if item.start < first_use]
    if not leading:
        yield 0, 0, defines
    for item in libraries:
        before = "" if item in leading else undefs
        after = defines if item not in leading[:-1] else ""
        guarded = system_headers.if_present(headers[item], f"#include {headers[item]}")
        lines = f"{before}{guarded}\n{after}".rstrip()
        yield item.start, item.end, lines + file.resuming(item.start)
