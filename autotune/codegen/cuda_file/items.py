"""Splits a CUDA file into its directives and its declarations at file scope.

The file is not preprocessed yet, so no grammar fits it. Only brackets and semicolons are read.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter

from autotune.codegen.includes import COMMENT_OR_LITERAL

Edit = tuple[int, int, str]
CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif")

_DIRECTIVE = re.compile(r"(?m)^[ \t]*(?P<all>#[ \t]*(?P<keyword>\w*)(?P<rest>(?:.*\\\n)*.*))")
_TOKEN = re.compile(rf"{_DIRECTIVE.pattern}|\w+|\S")
_DEFINITION = re.compile(r"\s*(\w*)(?:\([^)]*\))?(.*)", re.DOTALL)
_SCOPE = re.compile(r'(?:inline\s+)?namespace\b(?P<name>[\w\s:]*)\{|extern\s*" *"\s*\{')
_TYPE_HEAD = re.compile(r"\btypedef\b|\b(?:struct|class|union|enum)\b[^()]*$")
_ACCESS_LABEL = re.compile(r"(?:public|protected|private)\s*:")
_MARKER = re.compile(r'(?m)^#line (\d+) "(.*)"\n')
_NEVER = ("if", "0")
_CONTINUATION = re.compile(r"\s*(?:[;,{(.=)]|catch\b)")


@dataclass(frozen=True, eq=False)
class Item:
    start: int
    end: int
    code: str
    """With spaces for comments and for what is inside quotes. Of a directive, its operands."""
    directive: str = ""
    """As `define`, or empty for a declaration."""
    namespaces: tuple[str, ...] = ()
    is_disabled: bool = False
    """Whether it is under `#if 0`."""

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\b[A-Za-z_]\w*", self.code))

    @cached_property
    def macro(self) -> tuple[str, str]:
        """The name and the body of a `#define`."""
        found = _DEFINITION.match(self.code.replace("\\\n", "  "))
        assert found
        return found[1], found[2].strip()


class CudaFile:
    def __init__(self, text: str) -> None:
        self.text, self.code = text, masked(text)
        self.directives = [
            Item(*found.span("all"), found["rest"], found["keyword"] or "null")
            for found in _DIRECTIVE.finditer(self.code)
        ]
        self.macros: dict[str, list[str]] = {}
        """Each macro's bodies, whichever branch defines them."""
        for name, body in (item.macro for item in self.directed("define")):
            self.macros.setdefault(name, []).append(body)
        self.unmatched: int | None = None
        """Where a declaration begins whose brackets do not match, if one does."""
        self.declarations = list(self.split(0, len(text)))

    def directed(self, *keywords: str) -> list[Item]:
        return [item for item in self.directives if item.directive in keywords]

    def directives_in(self, item: Item) -> list[Item]:
        first, end = (
            bisect_left(self.directives, at, key=attrgetter("start"))
            for at in (item.start, item.end)
        )
        return self.directives[first:end]

    def expansions(self, words: Iterable[str]) -> list[str]:
        """The body of every macro that these words may expand to, however indirectly."""
        waiting, bodies = list(words), dict[str, list[str]]()
        while waiting:
            if (word := waiting.pop()) in self.macros and word not in bodies:
                bodies[word] = self.macros[word]
                waiting += re.findall(r"\w+", " ".join(bodies[word]))
        return [body for listed in bodies.values() for body in listed]

    def with_expansions(self, code: str) -> set[str]:
        """Its words, and those of the macros among them."""
        return words_in(" ".join([code, *self.expansions(words_in(code))]))

    def split(self, position: int, end: int) -> Iterator[Item]:
        """The declarations in the file, or in a class's body."""
        scopes: list[tuple[str, ...]] = [()]
        opened: list[tuple[int, int, bool]] = []  # Each open `#if`: place, depth, whether `#if 0`.
        start, depth, is_complete = None, 0, False
        while token := _TOKEN.search(self.code, position, end):
            position, keyword = token.end(), token["keyword"]
            if keyword is None and start is None:
                if scope := _SCOPE.match(self.code, token.start()):
                    scopes.append((*scopes[-1], *re.findall(r"\w+", scope["name"] or "")))
                    position = scope.end()
                elif label := _ACCESS_LABEL.match(self.code, token.start()):
                    position = label.end()
                elif token[0] == "}" and len(scopes) > 1:
                    scopes.pop()
                else:
                    start = token.start()
            if keyword in CONDITIONALS[:3]:
                opened.append((token.start(), depth, (keyword, token["rest"].strip()) == _NEVER))
            elif keyword in CONDITIONALS and opened:
                place, first_depth, is_dead = opened.pop()
                if keyword != "endif":
                    opened.append((place, first_depth, False))
                if keyword != "endif" or is_dead:  # Each branch starts where the first did.
                    depth = first_depth
                if is_dead and start is not None and start > place:  # It need not be C++.
                    start, is_complete = None, False
            elif keyword is None and start is not None:
                braces = self._braces_of(token[0], depth) if token[0] in self.macros else 0
                depth += braces + (token[0] in "({[") - (token[0] in ")}]")
                is_complete = depth == 0 and (braces < 0 or self._ends(start, token))
            if start is not None and is_complete and not (opened and opened[-1][0] > start):
                is_disabled = any(is_dead for _, _, is_dead in opened)
                yield Item(start, position, self.code[start:position], "", scopes[-1], is_disabled)
                start, is_complete = None, False
        if depth and end == len(self.text):
            self.unmatched = start

    def _braces_of(self, macro: str, depth: int) -> int:
        """How many blocks it opens, or less than 0 if it closes some. Namespaces do not count."""
        bodies = _SCOPE.sub("", " ".join(self.expansions([macro])))
        return max(bodies.count("{") - bodies.count("}"), -depth)

    def _ends(self, start: int, token: re.Match[str]) -> bool:
        """Whether a token outside all brackets is the last of the declaration."""
        if token[0] == ";" or _CONTINUATION.match(self.code, token.end()):
            return token[0] == ";"
        if token[0] == "}":
            return not _TYPE_HEAD.search(self.code[start : token.end()].partition("{")[0])
        call = re.fullmatch(r"(\w+)(\s*\(.*\))?", self.code[start : token.end()], re.DOTALL)
        return call is not None and self._is_whole(call[1])

    def _is_whole(self, macro: str, within: frozenset[str] = frozenset()) -> bool:
        """Whether a macro stands for whole declarations, or opens or closes a namespace."""
        for body in [] if macro in within else self.macros.get(macro, []):
            last = re.search(r"(\w*)\s*(?:\([^()]*\))?$", body)
            if body.endswith((";", "{", "}")) or (
                last and self._is_whole(last[1], within | {macro})
            ):
                return True
        return False

    def edited(self, edits: Iterable[Edit]) -> str:
        """With these ranges replaced. Each leaves its line breaks behind."""
        parts, position = [], 0
        for start, end, replacement in sorted(edits):
            if start >= position:
                breaks = "\n" * self.text.count("\n", start, end)
                parts += [self.text[position:start], replacement, breaks]
                position = end
        return "".join([*parts, self.text[position:]])

    def place(self, position: int) -> tuple[str, int]:
        """The file and the line as the user knows them, by way of the `#line` markers."""
        *_, marker = _MARKER.finditer(self.text, 0, position)
        return marker[2], int(marker[1]) + self.text.count("\n", marker.end(), position)

    def resuming(self, position: int) -> str:
        """To follow added lines, so that the text at this position keeps its line number."""
        name, number = self.place(position)
        return f'\n#line {number} "{name}"\n'


@lru_cache(maxsize=8)
def parse(text: str) -> CudaFile:
    return CudaFile(text)


def masked(text: str) -> str:
    """Of the same length, with spaces for comments and for what is inside quotes."""

    def blank(found: re.Match[str]) -> str:
        return f'"{" " * (len(found[0]) - 2)}"' if found["literal"] else " " * len(found[0])

    return COMMENT_OR_LITERAL.sub(blank, text)


def without_directives(code: str) -> str:
    """Of the same length."""
    return _DIRECTIVE.sub(lambda found: " " * len(found[0]), code)


def words_in(code: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", code))
