"""A CUDA source as its compiler reads it: without comments and layout."""

import re

_TOKEN = re.compile(
    r"""
      (?P<comment> //[^\n]* | /\*.*?\*/ )
    | \n
    | \#[ \t]*define[ \t]+\w+\(           # With a space before the bracket, it is another macro.
    | (?:u8|[uUL])?R"(?P<tag>[^\s()\\]*)\(.*?\)(?P=tag)"
    | \w*"(?:\\.|[^"\\\n])*"\w*
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
    | \w*'(?:\\.|[^'\\\n])*'
    | \w+
    | <<< | >>> | <<= | >>= | <=> | ->\* | \.\.\. | [-+*/%&|^!=<>]= | ([-+&|<>:\#])\3 | -> | \.\*
    | \S
    """,
    re.VERBOSE | re.DOTALL,
)


def end_of_code(source: str) -> int:
    """Only comments and white space follow this position."""
    code = (match for match in _TOKEN.finditer(source) if not match["comment"] and match[0] != "\n")
    return max((match.end() for match in code), default=0)


def tokens_of(source: str) -> list[str]:
    """A directive ends with a newline, since only there does a line's end count."""
    lines: list[list[str]] = [[]]
    for match in _TOKEN.finditer(source.replace("\\\n", "")):
        if match[0] == "\n":
            lines.append([])
        elif not match["comment"]:
            lines[-1].append(match[0])
    tokens = []
    for line in lines:
        if line[:2] != ["#", "line"]:
            tokens += [*line, "\n"] if line and line[0].startswith("#") else line
    return tokens
