"""A CUDA file as tree-sitter reads it: what stands at file scope, and which names it declares."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from autotune.includes import without_comments

# Nodes that group file-scope items without being one.
CONDITIONALS = ("preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif", "preproc_elifdef")
PARAMETERS = ("parameter_declaration", "optional_parameter_declaration")
_GROUPS = (*CONDITIONALS, "namespace_definition", "declaration_list", "translation_unit")
_HEADINGS = ("name", "condition", "value")
_NAMES = ("identifier", "type_identifier", "field_identifier", "primitive_type")

_QUALIFIERS = {"__host__", "__device__", "__global__", "__forceinline__", "__restrict__", "inline"}
_OBJECT_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+([^{};\\\n]*)$", re.MULTILINE)
_INNERMOST_CONDITIONAL = re.compile(
    rb"^([ \t]*#[ \t]*if.*\n)((?:(?![ \t]*#[ \t]*(?:if|el|endif)).*\n)*)"
    rb"((?:(?![ \t]*#[ \t]*(?:if|endif)).*\n)*?[ \t]*#[ \t]*endif.*)",
    re.MULTILINE,
)
_ALIGN = rb"\b__align__[ \t]*\((?:[^()\n]|\([^()\n]*\))*\)"
_DIRECTIVE = rb"^[ \t]*#(?:.*\\\n)*.*"


class CudaFile:
    def __init__(self, text: str) -> None:
        self.data = text.encode()
        self._qualifier_macros = _qualifier_macros(text)
        # The grammar trips over `__align__` and macros that stand for qualifiers, so it reads a
        # copy that has spaces there. Offsets stay the same.
        hidden = [_ALIGN, *(rb"\b%s\b" % name.encode() for name in self._qualifier_macros)]
        pattern = re.compile(rb"(%s)|%s" % (_DIRECTIVE, b"|".join(hidden)), re.MULTILINE)
        readable = pattern.sub(lambda found: found[1] or b" " * len(found[0]), self.data)
        readable = _INNERMOST_CONDITIONAL.sub(_first_branch_if_fragment, readable)
        self.root = Parser(Language(tree_sitter_cuda.language())).parse(readable).root_node
        self.items = list(_items(self.root))

    def text(self, node: Node | None) -> str:
        return self.data[node.start_byte : node.end_byte].decode() if node else ""

    def span(self, node: Node) -> tuple[int, int]:
        """Its bytes, with any hidden qualifiers before it and any semicolon after it."""
        before, after = node.prev_sibling, node.next_sibling
        start = before.end_byte if before else node.parent.start_byte if node.parent else 0
        end = after.end_byte if after and after.type == ";" else node.end_byte
        leading = self.data[start : node.start_byte]
        return node.start_byte - len(leading.lstrip()), end

    def words(self, node: Node) -> set[str]:
        """Every name and keyword in it, outside comments and strings."""
        start, end = self.span(node)
        return words_in(self.data[start:end].decode())

    def qualifiers(self, node: Node) -> set[str]:
        """The words that come before a function's body or a variable's value."""
        start, end = self.span(node)
        words = words_in(re.split(r"[{;]", self.data[start:end].decode())[0])
        return words.union(*(self._qualifier_macros.get(word, ()) for word in words))

    def declared_names(self, item: Node) -> set[str]:
        node = unwrap(item)
        names = [declarator_name(d) for d in node.children_by_field_name("declarator")]
        for specifier in (node, node.child_by_field_name("type")):
            if specifier and (specifier == node or specifier.child_by_field_name("body")):
                names.append(specifier.child_by_field_name("name"))
                if specifier.type == "enum_specifier":
                    names += [e.child_by_field_name("name") for e in find(specifier, "enumerator")]
        # A member that is defined outside its class goes where the class does.
        spelled = [self.text(name) for name in names if name]
        return {word for name in spelled for word in re.findall(r"\w+", name.partition("<")[0])}

    def edited(self, edits: Iterable[tuple[int, int, str]]) -> str:
        """With these byte ranges replaced. Each keeps its line breaks and line markers."""
        parts, position = [], 0
        for start, end, replacement in sorted(edits):
            if start >= position:
                skeleton = _skeleton(self.data[start:end])
                parts += [self.data[position:start], replacement.encode(), skeleton]
                position = end
        return b"".join([*parts, self.data[position:]]).decode()

    def kernels(self) -> dict[str, list[Node]]:
        """Each `__global__` function's definitions, by its name with any namespaces."""
        found: dict[str, list[Node]] = {}
        for item in self.items:
            function = unwrap(item)
            is_kernel = function.type == "function_definition" and "__global__" in self.qualifiers(
                item
            )
            if is_kernel and not self._is_disabled(item):
                name = self.text(declarator_name(function)).partition("<")[0]
                found.setdefault("::".join([*self._namespaces(item), name]), []).append(item)
        return found

    def place(self, node: Node) -> str:
        """`file:line` as the user knows it, by way of the `#line` markers."""
        before = self.data[: node.start_byte].decode()
        marker = list(re.finditer(r'(?m)^#line (\d+) "(.*)"\n', before + "\n"))[-1]
        return f"{marker[2]}:{int(marker[1]) + before.count(chr(10), marker.end())}"

    def _is_disabled(self, node: Node) -> bool:
        """Whether it is under `#if 0`."""
        if (parent := node.parent) is None:
            return False
        never = self.text(parent.child_by_field_name("condition")) == "0"
        return (never and node.type not in CONDITIONALS[2:]) or self._is_disabled(parent)

    def _namespaces(self, node: Node) -> list[str]:
        outer = self._namespaces(node.parent) if node.parent else []
        name = node.type == "namespace_definition" and self.text(node.child_by_field_name("name"))
        return [*outer, name] if name else outer


@lru_cache(maxsize=8)
def parse(text: str) -> CudaFile:
    return CudaFile(text)


def words_in(code: str) -> set[str]:
    bare = re.sub(r'"(?:\\.|[^"\\\n])*"', " ", without_comments(code))
    return set(re.findall(r"\b[A-Za-z_]\w*", bare))


def _skeleton(cut: bytes) -> bytes:
    """The lines that code elsewhere depends on: markers, and halves of conditionals."""
    opened, closed = (len(re.findall(rb"(?m)^[ \t]*#[ \t]*" + d, cut)) for d in (b"if", b"endif"))
    kept = rb"#line " if opened == closed else rb"#line |[ \t]*#[ \t]*(?:if|el|endif)"
    return re.sub(rb"(?m)^(?!%s).+" % kept, b"", cut)


def _qualifier_macros(text: str) -> dict[str, set[str]]:
    """Macros such as `HD` for `__host__ __device__`, with the words that they stand for."""
    definitions = _OBJECT_MACRO.findall(without_comments(text))
    macros: dict[str, set[str]] = {}
    for _ in range(3):  # They may be made of each other.
        for name, body in definitions:
            words = set(re.findall(r"\w+", body))
            words = words.union(*(macros.get(word, ()) for word in words))
            if words & _QUALIFIERS:
                macros.setdefault(name, set()).update(words)
    return macros


def _first_branch_if_fragment(conditional: re.Match[bytes]) -> bytes:
    """The grammar needs whole statements in each branch, not a signature or an opening brace."""
    opening, branch, rest = conditional.groups()
    code = without_comments(re.sub(_DIRECTIVE, b"", branch, flags=re.MULTILINE).decode()).strip()
    if code[-1:] in ";}" and code.count("{") == code.count("}"):
        return conditional[0]
    return re.sub(rb".", b" ", opening) + branch + re.sub(rb".", b" ", rest)


def find(node: Node, *types: str) -> Iterator[Node]:
    """It and its descendants of these types, in order."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node.type in types:
            yield node
        stack.extend(reversed(node.children))


def unwrap(item: Node) -> Node:
    """The declaration under any `template <...>` and `extern "C"`."""
    while item.type in ("template_declaration", "linkage_specification") and item.named_children:
        item = item.named_children[-1]
    return item


def declarator_name(node: Node) -> Node | None:
    """The name at the heart of `*const name[4] = ...`."""
    while node.type not in (*_NAMES, "qualified_identifier", "template_function", "operator_name"):
        inner = node.child_by_field_name("declarator")
        if inner is None and node.type in ("parenthesized_declarator", "reference_declarator"):
            inner = node.named_children[-1] if node.named_children else None
        if inner is None:
            return None
        node = inner
    return node


def declared_within(root: Node) -> Iterator[Node]:
    """The names of the variables, members, parameters and enumerators in it."""
    kinds = ("declaration", "field_declaration", *PARAMETERS)
    for node in find(root, *kinds):
        yield from filter(None, map(declarator_name, node.children_by_field_name("declarator")))
    for node in find(root, "enumerator", "type_parameter_declaration"):
        yield from node.named_children[:1]


def _items(group: Node) -> Iterator[Node]:
    headings = [group.child_by_field_name(field) for field in _HEADINGS]
    for node in group.named_children:
        if node in headings:
            continue
        if node.type in _GROUPS:
            yield from _items(node)
        elif node.type == "linkage_specification" and unwrap(node).type == "declaration_list":
            yield from _items(unwrap(node))
        elif node.type != "expression_statement" or node.named_children:
            yield node
