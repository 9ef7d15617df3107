"""Inlines headers, so that a source stands alone and one hash covers all of it."""

import re
from collections.abc import Sequence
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
        lines, number = [line_marker(1, path)], 1
        for line, code in zip(text.split("\n"), without_comments(text).split("\n"), strict=True):
            marker, include = _MARKER.match(code), _INCLUDE.match(code)
            number = int(marker[1]) if marker else number + 1
            candidates = [d / include[1] for d in (path.parent, *directories)] if include else []
            header = next((file.resolve() for file in candidates if file.is_file()), None)
            if header and header not in done | opened:
                lines.append(inline(read_source(header), header, opened | {header}))
            lines.append(line_marker(number, path) if header else line)
        return "\n".join(lines) + "\n"

    return inline(text, path, {path})


def without_comments(code: str) -> str:
    """Lines keep their numbers."""
    return _COMMENT_OR_STRING.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), code)


def line_marker(number: int, path: Path) -> str:
    name = re.sub(r'["\\\n]', "_", path.name)
    return f'#line {number} "{name}"'


def without_line_markers(source: str) -> str:
    """The source for people to read; the markers only serve the compiler's messages."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^#line .*\n", "", source)).lstrip("\n")
