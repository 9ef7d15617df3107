"""Makes the source of one variant from a user's file, which may be a whole program.

The host's code and the other kernels are blanked, as only nvcc could compile them, and slowly.
Every conditional stays, for the preprocessor to decide. So do the line numbers.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from autotune.codegen.cuda_file import system_headers
from autotune.codegen.cuda_file.items import CONDITIONALS, CudaFile, Edit, Item, parse, words_in
from autotune.codegen.cuda_file.names import declared_names, is_function, outline
from autotune.codegen.cuda_file.parameters import bind_parameters
from autotune.codegen.cuda_file.reachability import reachable, runs_on_device
from autotune.codegen.includes import COMMENT_OR_LITERAL
from autotune.core.plan import ENTRY_POINT, Scalar, qualified

_USING_NAMESPACE = re.compile(r"using\s+namespace\s+(?:::)?\s*([\w:]+)\s*;")


def extract_kernel(
    text: str, entry: str, values: Mapping[str, Scalar], kept: Iterable[str] = ()
) -> str:
    """`entry` is the kernel as C++ names it, with any template arguments. `kept` names more."""
    roots = roots_of(" ".join([entry, *kept]), values)
    bound = bind_parameters(parse(needed_by(text, roots)), values)
    return (
        f"#include <stdint.h>\n{bound.rstrip()}\n\n"
        f'#line 1 "the entry point"\n'
        f"// Makes the compiler emit the kernel, even if it is static or a template.\n"
        f"{ENTRY_POINT}{qualified(entry)}; }}\n"
    )


def roots_of(entry: str, values: Mapping[str, Scalar]) -> frozenset[str]:
    """The words that a variant uses beside those in its file."""
    return frozenset(words_in(" ".join([entry, *map(str, values.values())])))


@lru_cache(maxsize=8)
def needed_by(text: str, roots: frozenset[str]) -> str:
    """The file without the host's code, other kernels, and whatever only those use."""
    file = parse(text)
    if file.unmatched is not None:  # Perhaps only until it is preprocessed.
        return text
    edits, namespaces = _using_directives(file)
    kept, used = reachable(file, roots | namespaces)
    edits += _idle_comments(file, kept)
    kept |= {item for item in file.declarations if _USING_NAMESPACE.match(item.code)}
    kept |= set(_assertions(file, used))
    includes = [
        include
        for include in file.directed("include")
        if system_headers.is_needed(system_headers.header_of(file, include), used)
    ]
    # A system header may read any macro that comes before it.
    kept |= {d for d in file.directed("define") if includes and d.start < includes[-1].start}
    kept.update(includes)
    cut = [i for i in (*file.directed("define", "include"), *file.declarations) if i not in kept]
    cut += [method for item in kept for method in _host_methods(file, item)]
    edits += [edit for item in cut for edit in _blanked(file, item, kept)]
    return re.sub(r"(?m)(?<![\\ \t])[ \t]+$", "", file.edited(edits))


def _blanked(file: CudaFile, item: Item, kept: set[Item]) -> Iterator[Edit]:
    """But for the directives in it that the rest of the file depends on."""
    inner = [] if item.directive else file.directives_in(item)
    lasting = [d for d in inner if d in kept or d.directive in ("line", "undef")]
    if any(d.directive != "line" for d in lasting) or not _is_self_contained(inner):
        lasting += [d for d in inner if d.directive in CONDITIONALS]
    position = item.start
    for directive in sorted(lasting, key=lambda directive: directive.start):
        yield position, directive.start, ""
        position = directive.end
    yield position, max(position, item.end), ""


def _is_self_contained(directives: list[Item]) -> bool:
    """Whether every conditional that they touch begins and ends among them."""
    depth = 0
    for keyword in (d.directive for d in directives if d.directive in CONDITIONALS):
        if depth == 0 and not keyword.startswith("if"):
            return False
        depth += keyword.startswith("if") - (keyword == "endif")
    return depth == 0


def _host_methods(file: CudaFile, item: Item) -> Iterator[Item]:
    if not item.directive and re.search(r"\b(struct|class|union)\b[^(=]*\{", outline(item.code)):
        body = item.start + item.code.index("{") + 1, item.start + item.code.rindex("}")
        for member in file.split(*body):
            if not is_function(member):
                yield from _host_methods(file, member)
            elif not runs_on_device(file, member):
                yield member


def _assertions(file: CudaFile, used: set[str]) -> Iterator[Item]:
    """The `static_assert`s at file scope that name nothing of the host's."""
    assertions = [item for item in file.declarations if item.code.startswith("static_assert")]
    if assertions:
        declared = (declared_names(file, item) for item in file.declarations)
        gone = set(file.macros).union(*declared) - used - {"static_assert"}
        yield from (item for item in assertions if not item.words & gone)


def _using_directives(file: CudaFile) -> tuple[list[Edit], set[str]]:
    """Edits for those whose namespace may not exist, and the namespaces of the ones that stay."""
    own = set(re.findall(r"\bnamespace\s+(\w+)\s*=", file.code))
    own |= {name for item in file.declarations for name in item.namespaces}
    edits, namespaces = list[Edit](), set()
    for item in file.declarations:
        if (using := _USING_NAMESPACE.match(item.code)) and using[1] != "std":
            outermost = using[1].partition("::")[0]
            if outermost in own:
                namespaces.add(outermost)
            elif header := system_headers.header_declaring(file, outermost):
                namespaces.add(outermost)
                guarded = system_headers.if_present(header, file.text[item.start : item.end])
                edits.append((item.start, item.end, f"\n{guarded}{file.resuming(item.start)}"))
            else:
                edits.append((item.start, item.end, ""))
    return edits, namespaces


def _idle_comments(file: CudaFile, kept: set[Item]) -> Iterator[Edit]:
    """Those between items, unless a kept item is next."""
    items = sorted([*file.declarations, *file.directives], key=lambda item: item.start)
    starts, position = {item.start for item in kept}, 0
    for item in [*items, Item(len(file.text), len(file.text), "")]:
        for found in COMMENT_OR_LITERAL.finditer(file.text, position, max(position, item.start)):
            is_last = not file.code[found.end() : item.start].strip()
            if not (found["literal"] or (is_last and item.start in starts)):
                yield *found.span(), ""
        position = max(position, item.end)
