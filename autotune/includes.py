"""Inlines headers, so that a source stands alone and one hash covers all of it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

ENCODING = "utf-8-sig"

_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_MARKER = re.compile(r"#line (\d+) ")
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\\n])*")|//.*|/\*[\s\S]*?\*/')


def read_source(path: Path) -> str:
    return path.read_text(ENCODING, errors="replace")


def inline_headers(text: str, path: Path, directories: Sequence[Path]) -> str:
    """Headers that are neither beside their file nor in `directories` stay `#include`s."""
    done: set[Path] = set()

    def inline(text: str, path: Path, opened: set[Path]) -> str:
        text, only_once = _PRAGMA_ONCE.subn("", text.removesuffix("\n"))
        if only_once:
            done.add(path)
        lines = [line_marker(1, path)]
        for line, name, next_number in _lines(text):
            header = _locate(name, (path.parent, *directories)) if name else None
            if header and header not in done | opened:
                lines.append(inline(read_source(header), header, opened | {header}))
            lines.append(line_marker(next_number, path) if header else line)
        return "\n".join(lines) + "\n"

    return inline(text, path, {path})


@lru_cache(maxsize=64)  # Every variant has the same headers.
def _lines(text: str) -> list[tuple[str, str, int]]:
    """Each line, the header that it includes if any, and the number of the line after it."""
    lines, number = [], 1
    for line, code in zip(text.split("\n"), without_comments(text).split("\n"), strict=True):
        marker, include = _MARKER.match(code), _INCLUDE.match(code)
        number = int(marker[1]) if marker else number + 1
        lines.append((line, include[1] if include else "", number))
    return lines


def _locate(name: str, directories: Sequence[Path]) -> Path | None:
    return next((file.resolve() for d in directories if (file := d / name).is_file()), None)


def without_comments(code: str) -> str:
    """Lines keep their numbers."""
    return _COMMENT_OR_STRING.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), code)


def line_marker(number: int, path: Path) -> str:
    name = re.sub(r'["\\\n]', "_", path.name)
    return f'#line {number} "{name}"'


def without_line_markers(source: str) -> str:
    """The source for people to read; the markers only serve the compiler's messages."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^#line .*\n", "", source)).lstrip("\n")
