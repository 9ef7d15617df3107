"""Which names a declaration introduces, at file scope and inside itself."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from autotune.codegen.cuda_file.items import CudaFile, Item, without_directives, words_in

PARAMETERS = ("parameter_declaration", "optional_parameter_declaration")

_ATTRIBUTE = re.compile(r"\b(?:__\w+__|__declspec|alignas|decltype|noexcept|_Pragma)\s*\(\)")
_MACRO_AFTER_KEY = re.compile(r"(?:(?<=\bstruct)|(?<=\bclass)|(?<=\bunion))\s+\w+\s*\(\)")
_ANGLES = re.compile(r"\btemplate\s*<[^<>]*>|<(?<!<<)[^<>;=]*>")
_IN_PARENTHESES = re.compile(r"\(\s*(?:[*&]\s*(?:const\b)?\s*)(\w+)[\s\w\[\]]*\)(?=\s*[(\[])")
_NO_NAMES = re.compile(r"\b(?:final|noexcept|override)\b|=[^,;]*|(?<!:):(?!:)[^;]*|->[^{;]*")
_DECLARED = re.compile(r"((?:\w+\s*::\s*~?)*\w+)\s*(?=[(\[{,;]|$)")
_KEYWORDS = words_in(
    "bool char class const double enum float int long short signed struct union unsigned void"
)
_ALIGN = re.compile(r"\b__align__\s*\((?:[^()]|\([^()]*\))*\)")


@lru_cache(maxsize=4096)
def outline(code: str) -> str:
    """Without directives, attributes, template arguments and whatever is inside brackets."""
    parts, depth = [], 0
    for piece in re.split(r"([(){}\[\]])", _IN_PARENTHESES.sub(r" \1", without_directives(code))):
        depth -= piece in (")", "}", "]")
        parts.append(piece if depth <= 0 else "")
        depth += piece in ("(", "{", "[")
    text, count = _MACRO_AFTER_KEY.sub(" ", _ATTRIBUTE.sub(" ", "".join(parts))), 1
    while count:
        text, count = _ANGLES.subn(" ", text)
    return text


def names_in(code: str) -> set[str]:
    """As they are written: a macro among them stands for names that only its body tells."""
    bare = outline(code)
    names = words_in(" ".join(_DECLARED.findall(_NO_NAMES.sub(" ", bare))))
    if re.match(r"using\b[^=]*$", bare):
        return set(re.findall(r"(\w+)\s*[,;]", bare))
    if re.search(r"\benum\b[^()]*\{", bare):
        names |= set(re.findall(r"[{,]\s*(\w+)", without_directives(code)))
    return names - _KEYWORDS


def declared_names(file: CudaFile, item: Item) -> set[str]:
    """All that it may declare at file scope. A member defined outside its class names both."""
    names = names_in(item.code)
    heading = words_in(outline(item.code))
    for macro in heading & file.macros.keys():
        for call in re.finditer(rf"\b{macro}\s*\(((?:[^()]|\([^()]*\))*)\)(?!\s*\{{)", item.code):
            names |= words_in(call[1]) - _KEYWORDS if macro in names else set()
    for body in file.expansions(names):
        names |= {name for part in re.split(r"(?<=\})", body) for name in names_in(part)}
    return names - file.macros.keys() or names


def can_be_pasted(name: str, pieces: Collection[str]) -> bool:
    """Whether `##` could make this name from such pieces and from numbers."""
    reached = {0}
    for end in range(1, len(name) + 1):
        if any(name[at:end] in pieces or (at and name[at].isdigit()) for at in reached):
            reached.add(end)
    return len(name) in reached


@lru_cache(maxsize=4096)
def syntax_tree(code: str) -> Node:
    """Of one declaration, so that a part that does not parse spoils no other. Offsets are kept."""
    readable = _ALIGN.sub(lambda found: " " * len(found[0]), without_directives(code))
    parser = Parser(Language(tree_sitter_cuda.language()))
    return parser.parse(readable.encode("ascii", "replace")).root_node


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def find(node: Node, *types: str) -> Iterator[Node]:
    """It and its descendants of these types, in order."""
    stack = [node]
    while stack:
        node = stack.pop()
        if node.type in types:
            yield node
        stack.extend(reversed(node.children))


def declared_within(root: Node) -> set[str]:
    """The variables, members, parameters and enumerators in it."""
    names = {
        text_of(next(find(declarator, "identifier", "field_identifier"), None))
        for node in find(root, "declaration", "field_declaration", *PARAMETERS)
        for declarator in node.children_by_field_name("declarator")
    }
    for node in find(root, "enumerator", "type_parameter_declaration"):
        names.update(map(text_of, node.named_children[:1]))
    return names


def local_names(item: Item) -> set[str]:
    """Those that a function declares for all of its body."""
    function = next(find(syntax_tree(item.code), "function_definition"), None)
    if not (is_function(item) and function and (body := function.child_by_field_name("body"))):
        return set()
    outermost = [child for child in body.named_children if child.type == "declaration"]
    parts = (*function.children_by_field_name("declarator"), *outermost)
    return set().union(*map(declared_within, parts)) - set(re.findall(r"::\s*(\w+)", item.code))


def is_function(item: Item) -> bool:
    """Whether it defines one."""
    return bool(re.match(r"(?:[^={]|(?<=operator).=?)*\(\)[^=;]*\{\}", outline(item.code)))
