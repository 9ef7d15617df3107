"""Gives a kernel's parameters their values, however its file had defined them."""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from autotune.includes import without_comments
from autotune.kernel_files.syntax import (
    PARAMETERS,
    CudaFile,
    declared_within,
    find,
    unwrap,
    words_in,
)
from autotune.model.plan import Scalar

_Edit = tuple[int, int, str]
_RUN_TIME = {"threadIdx", "blockIdx", "blockDim", "gridDim"}
_DEFINITIONS = ("preproc_def", "enumerator", "init_declarator", "field_declaration", PARAMETERS[1])


def bind_parameters(file: CudaFile, values: Mapping[str, Scalar]) -> str:
    """The file's own definitions take the new value. Any other use gets a macro."""
    defines, edits = [], list[_Edit]()
    for name, value in sorted(values.items()):
        literal = f"({value})" if str(value).startswith("-") else str(value)
        definitions = list(_definitions(file, name))
        if value == 0 and _is_switch(file, name):
            edits += [(node.start_byte, _end(file, node), "") for node, _ in definitions]
            continue
        for node, identifier in definitions:
            separator = " " if node.type == "preproc_def" else " = "
            edits.append((identifier.end_byte, _end(file, node), separator + literal))
        if _needs_macro(file, name):
            defines.append(f"#define {name} {literal}\n")
            edits += _rename_namesakes(file, name)
    return "".join(defines) + file.edited(edits)


def _definitions(file: CudaFile, name: str) -> Iterator[tuple[Node, Node]]:
    """Each macro, constant, enumerator or template default of this name, and the name in it."""
    for node in find(file.root, *_DEFINITIONS):
        identifier = node.child_by_field_name("name") or node.child_by_field_name("declarator")
        if identifier and file.text(identifier) == name and _is_constant(file, node):
            yield node, identifier


def _is_constant(file: CudaFile, node: Node) -> bool:
    if node.type in ("preproc_def", "enumerator") or node.parent is None:
        return True
    if node.type in PARAMETERS:
        return node.parent.type == "template_parameter_list"
    value = node.child_by_field_name("value") or node.child_by_field_name("default_value")
    declaration = node if node.type == "field_declaration" else node.parent
    constant = file.qualifiers(declaration) & {"const", "constexpr"}
    return bool(value and constant) and not words_in(file.text(value)) & _RUN_TIME


def _end(file: CudaFile, node: Node) -> int:
    return node.start_byte + len(file.text(node).rstrip("\n;").encode())


def _is_switch(file: CudaFile, name: str) -> bool:
    """Whether the file only ever asks if it is defined. Then 0 must mean that it is not."""
    test = rf"(?:#\s*(?:ifn?def|define|undef)\s+|\bdefined\s*\(?\s*){name}\b"
    return name not in words_in(re.sub(test, "", without_comments(file.data.decode())))


def _declares(file: CudaFile, item: Node, name: str) -> bool:
    return any(file.text(declared) == name for declared in declared_within(item))


def _needs_macro(file: CudaFile, name: str) -> bool:
    """Whether something uses the name that C++ does not declare for it."""
    declaring = [item for item in file.items if _declares(file, item, name)]
    if any(unwrap(item).type != "function_definition" for item in declaring):
        return False
    # A macro is expanded inside the functions, and sees their declarations.
    macros = [item for item in file.items if declaring and item.type.startswith("preproc")]
    return name in words_in(file.edited((*file.span(item), "") for item in (*declaring, *macros)))


def _rename_namesakes(file: CudaFile, name: str) -> Iterator[_Edit]:
    """A function's own variable of this name would be broken by the macro."""
    for item in file.items:
        if _declares(file, item, name):
            for use in find(item, "identifier", "type_identifier"):
                if file.text(use) == name:
                    yield use.start_byte, use.end_byte, f"{name}_"
