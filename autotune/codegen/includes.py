"""Inlines headers, so that a source stands alone and one hash covers all of it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

ENCODING = "utf-8-sig"

COMMENT_OR_LITERAL = re.compile(
    r"""(?P<literal> \b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]*)\([\s\S]*?(?:\)(?P=delimiter)"|\Z)
                   | "" | "(?:\\[\s\S]|[^"\\\n])+"? | '(?:\\.|[^'\\\n])' )
      | //(?:.*\\\n)*.* | /\*[\s\S]*?(?:\*/|\Z)""",
    re.VERBOSE,
)

_INCLUDE = re.compile(r'\s*#\s*include\s*(?:["<]([^">]+)[">]|(\w+))')
_NAMED_HEADER = re.compile(r'(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+["<]([^">\n]+)[">]')
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*["<]([^">]+)[">]\s*\)')
_INCLUDE_GUARD = re.compile(r"\s*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\s*\n")
_MARKER = re.compile(r"#line (\d+) ")
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)


class _Line(NamedTuple):
    text: str
    header: str
    """The one that it includes, if any."""
    is_conditional: bool
    next_number: int


def read_source(path: Path) -> str:
    return path.read_text(ENCODING, errors="replace")


def inline_headers(text: str, path: Path, directories: Sequence[Path]) -> str:
    """Headers that are neither beside their file nor in `directories` stay `#include`s."""
    done: set[Path] = set()
    guards: dict[Path, str] = {}

    def inline(text: str, path: Path, opened: set[Path], *, is_conditional: bool) -> str:
        text, only_once = _PRAGMA_ONCE.subn("", text.removesuffix("\n"))
        folders = (path.parent, *directories)
        text = _HAS_INCLUDE.sub(lambda test: "1" if _locate(test[1], folders) else test[0], text)
        lines = [line_marker(1, path)]
        # Only the preprocessor knows whether an `#include` under an `#if` was the first.
        needs_guard = only_once and (is_conditional or path in guards)
        if needs_guard:
            guard = guards.setdefault(path, f"INCLUDED_ONCE_{len(guards) + 1}")
            lines[:0] = [f"#ifndef {guard}", f"#define {guard}"]
        if only_once and not is_conditional:
            done.add(path)
        for line in _lines(text):
            header = _locate(line.header, folders) if line.header else None
            if header and header not in done | opened:
                under_if = is_conditional or line.is_conditional
                lines.append(
                    inline(read_source(header), header, opened | {header}, is_conditional=under_if)
                )
            lines.append(line_marker(line.next_number, path) if header else line.text)
        return "\n".join(lines + ["#endif"] * bool(needs_guard)) + "\n"

    return inline(text, path, {path}, is_conditional=False)


@lru_cache(maxsize=64)  # Every variant has the same headers.
def _lines(text: str) -> list[_Line]:
    bare = without_comments(text)
    named = _NAMED_HEADER.findall(bare)
    lines, number, depth = [], 1, -bool(_INCLUDE_GUARD.match(bare))
    for line, code in zip(text.split("\n"), bare.split("\n"), strict=True):
        marker, include = _MARKER.match(code), _INCLUDE.match(code)
        number = int(marker[1]) if marker else number + 1
        depth += bool(re.match(r"\s*#\s*if", code)) - bool(re.match(r"\s*#\s*endif", code))
        header = include[1] or "" if include else ""
        if include and len(meanings := {h for macro, h in named if macro == include[2]}) == 1:
            header = meanings.pop()
        lines.append(_Line(line, header, depth > 0, number))
    return lines


def _locate(name: str, directories: Sequence[Path]) -> Path | None:
    return next((file.resolve() for d in directories if (file := d / name).is_file()), None)


def without_comments(code: str) -> str:
    """Lines keep their numbers."""
    return COMMENT_OR_LITERAL.sub(
        lambda found: found["literal"] or " " + "\n" * found[0].count("\n"), code
    )


def line_marker(number: int, path: Path) -> str:
    name = re.sub(r'["\\\n]', "_", path.name)
    return f'#line {number} "{name}"'


def without_line_markers(source: str) -> str:
    """The source for people to read; the markers only serve the compiler's messages."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^#line .*\n", "", source)).lstrip("\n")
