"""Cuts a kernel and what it needs out of a file.

What is cut leaves its line breaks behind, so the compiler's messages point at the user's lines.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from tree_sitter import Node

from autotune.kernel_files.binding import bind_parameters
from autotune.kernel_files.syntax import (
    CONDITIONALS,
    CudaFile,
    declared_within,
    find,
    parse,
    unwrap,
    words_in,
)
from autotune.model.plan import Scalar

_MACROS = ("preproc_def", "preproc_function_def")
_DEVICE_WORDS = {
    "__global__",
    "__device__",
    "__constant__",
    "__shared__",
    "__managed__",
    "constexpr",
}

_HOST_TYPES = {"string", "vector", "map", "unordered_map", "set", "path", "dim3"}

# The system headers that device code uses. Any other is the host's, and need not even exist here.
_PLAIN_HEADERS = re.compile(
    r"c?(assert|float|limits|math|stddef|stdint|stdio|stdlib|string(?=\.h)|inttypes)(\.h)?|cstring"
)
# These are kept if the kernel uses a name that matches; so is `using` of their namespace.
_LIBRARIES = (
    (r"algorithm|array|tuple|type_traits|utility", r"std", "std"),
    (r"cuda_fp16\.h", r".*half.*|__h[a-z]+2?", ""),
    (r"cuda_bf16\.h", r".*bfloat16.*", ""),
    (r"cuda_fp8\.h", r".*fp8.*", ""),
    (r"cuda_pipeline.*", r"__pipeline.*", ""),
    (r"cuComplex\.h", r".*cu(Float|Double)?Complex", ""),
    (r"math_constants\.h", r"CUDART_.*", ""),
    (r"mma\.h", r"wmma", "nvcuda"),
    (
        r"cooperative_groups.*",
        r"cooperative_groups|this_thread_block|this_grid",
        "cooperative_groups",
    ),
    (r"cub/.*", r"cub|(Block|Warp)(Reduce|Scan|Load|Store)", "cub"),
    (r"cuda/.*", r"cuda", "cuda"),
)


def extract_kernel(text: str, entry: str, values: Mapping[str, Scalar]) -> str:
    """`entry` is the kernel as C++ names it, with any template arguments."""
    bound = bind_parameters(parse(needed_by(text, entry)), values)
    return (
        f"#include <stdint.h>\n{bound.rstrip()}\n\n"
        f'#line 1 "after the end of the file"\n'
        f"// Makes the compiler emit the kernel, even if it is static or a template.\n"
        f"void* autotune_entry() {{ return (void*){entry}; }}\n"
    )


@lru_cache(maxsize=8)
def needed_by(text: str, entry: str) -> str:
    """The file without the host's code, other kernels, and whatever only those use."""
    file = parse(text)
    kept, used = _reachable(file, entry)
    kept |= {item for item in file.items if _supports(file, item, kept, used)}
    cut = [item for item in file.items if item not in kept]
    for item in kept:
        methods = (f for f in find(item, "function_definition") if f != unwrap(item))
        cut += [m for m in methods if m.child_by_field_name("body") and not _on_device(file, m)]
    edits = [(*file.span(node), "") for node in cut]
    return re.sub(r"(?m)(?<!\\)[ \t]+$", "", file.edited(edits))


def _reachable(file: CudaFile, entry: str) -> tuple[set[Node], set[str]]:
    """The items that the entry names, those that they name, and so on; and all those names."""
    candidates = {item: file.declared_names(item) for item in file.items if _on_device(file, item)}
    conditions = (
        n.child_by_field_name("condition") or n.child_by_field_name("name")
        for n in find(file.root, *CONDITIONALS)
    )
    used = words_in(entry).union(*(words_in(file.text(condition)) for condition in conditions))
    kept: set[Node] = set()
    pastes_tokens = False
    while fresh := [
        item
        for item, names in candidates.items()
        if item not in kept
        and (
            names & used
            or (pastes_tokens and item.type in _MACROS)
            or (_is_unnamed(item, names) and "__device__" in file.words(item))
        )
    ]:
        for item in fresh:
            kept.add(item)
            used |= file.words(item) - {file.text(name) for name in _locals(item)}
            pastes_tokens |= item.type in _MACROS and "##" in file.text(item)
    return kept, used


def _is_unnamed(item: Node, names: set[str]) -> bool:
    """Operators are used without being named, and what did not parse has no known name."""
    return "operator" in names or item.type == "ERROR"


def _on_device(file: CudaFile, item: Node) -> bool:
    """False for the host's functions and variables, whose names a kernel may well reuse."""
    node, qualifiers = unwrap(item), file.qualifiers(item)
    if node.type not in ("function_definition", "declaration") or qualifiers & _DEVICE_WORDS:
        return True
    is_function = node.type == "function_definition" or any(find(node, "function_declarator"))
    host_type = words_in(file.text(node.child_by_field_name("type"))) & _HOST_TYPES
    return "const" in qualifiers and not is_function and not host_type


def _supports(file: CudaFile, item: Node, kept: set[Node], used: set[str]) -> bool:
    """Whether an item that declares no name of its own belongs with the kept ones."""
    libraries = [row for row in _LIBRARIES if any(re.fullmatch(row[1], name) for name in used)]
    match item.type:
        case "preproc_include":
            header = file.text(item.child_by_field_name("path"))[1:-1]
            patterns = [_PLAIN_HEADERS.pattern, *(pattern for pattern, _, _ in libraries)]
            return any(re.fullmatch(pattern, header) for pattern in patterns)
        case "using_declaration" if "namespace" in file.words(item):
            own = (n.child_by_field_name("name") for n in find(file.root, "namespace_definition"))
            namespaces = {
                "std",
                *map(file.text, own),
                *(namespace for _, _, namespace in libraries),
            }
            return bool(file.words(item) & namespaces)
        case "using_declaration":
            return re.findall(r"\w+", file.text(item))[-1] in used
        case "static_assert_declaration":
            gone = (file.declared_names(other) for other in file.items if other not in kept)
            return not file.words(item) & set().union(*gone)
        case "comment":
            following = item.next_named_sibling
            return following is not None and (
                following in kept
                or (following.type == "comment" and _supports(file, following, kept, used))
            )
    return item.type == "preproc_call"


def _locals(item: Node) -> Iterator[Node]:
    """The names that a function declares for all of its body."""
    function = unwrap(item)
    if function.type == "function_definition" and (body := function.child_by_field_name("body")):
        outermost = [child for child in body.named_children if child.type == "declaration"]
        for node in (*function.children_by_field_name("declarator"), *outermost):
            yield from declared_within(node)
