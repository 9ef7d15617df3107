"""The `__global__` functions of a file, and their parameters as they are spelled."""

import re
from dataclasses import dataclass
from itertools import pairwise

from autotune.codegen.cuda_file.items import CudaFile, Item, without_directives, words_in
from autotune.codegen.cuda_file.names import is_function, outline

_TEMPLATE = re.compile(r"\btemplate\s*(<.*>)[^<>]*?\b(?:__global__|void)\b", re.DOTALL)


@dataclass(frozen=True)
class KernelDefinition:
    item: Item
    template: str
    """Its template parameters, as `<int TILE>`, if it has any."""
    parameters: list[str]
    body: int
    """Where in the file its opening brace is."""


def find_kernels(file: CudaFile) -> dict[str, KernelDefinition]:
    """By their names with any namespaces. Only after preprocessing are all of them plain to see."""
    kernels: dict[str, KernelDefinition] = {}
    for item in (d for d in file.declarations if is_function(d) and not d.is_disabled):
        bare = outline(item.code)
        name = re.search(r"((?:\w+::)*\w+)\s*\(\)[^()]*\{", bare)
        if name and "__global__" in file.with_expansions(bare) and name[1] not in file.macros:
            kernels.setdefault("::".join([*item.namespaces, name[1]]), _definition(item, name[1]))
    return kernels


def _definition(item: Item, name: str) -> KernelDefinition:
    code = without_directives(item.code)
    opening = re.search(rf"\b{name}\s*(<[^{{]*?>)?\s*\(", code)
    assert opening, "the outline has this name before a parenthesis"
    commas, depth, angles = [opening.end() - 1], 0, 0
    for mark in re.compile(r"[()\[\]{},]|(?<![<-])[<>]").finditer(code, opening.end()):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        angles += (mark[0] == "<") - (mark[0] == ">") if depth == 0 else 0
        if depth < 0 or (mark[0] == "," and depth == 0 and angles <= 0):
            commas.append(mark.start())
        if depth < 0:
            break
    spelled = (" ".join(code[a + 1 : b].split()) for a, b in pairwise(commas))
    template = _TEMPLATE.search(code, 0, opening.start())
    return KernelDefinition(
        item,
        " ".join(template[1].split()) if template else "",
        [parameter for parameter in spelled if words_in(parameter) and parameter != "void"],
        item.start + code.index("{", commas[-1]),
    )
