"""Rewrites what C++ has no counterpart to. It reads preprocessed text, so no macro hides any."""

import re

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_ATTRIBUTES = rf"(?:\s*(?:__attribute__|alignas)\s*{_PARENTHESES})*"
_DYNAMIC_SHARED = re.compile(
    rf"\b(?:extern(?P<volatile>\s+volatile)?{_ATTRIBUTES}\s*__shared__ \w+|__shared__ \w+\s+extern)"
    rf"{_ATTRIBUTES}\s*(?P<type>[^;\[]+?)\s*\b(?P<name>\w+)\s*\[\s*\](?P<inner>(?:\[[^\]]+\])*)"
)
_STATIC_SHARED = re.compile(r"\b(?:static\s+)?__shared__ (\w+)(?:\s+static\b)?")
_LAUNCH_LIMIT = re.compile(r"\bcuda_on_cpu_(launch_bounds|cluster_dims)\s*\(")
_LINE_MARKER = re.compile(r"\n#.*")


def rewrite(text: str) -> str:
    """`__shared__` is followed by the storage class that stands for it."""
    text = _DYNAMIC_SHARED.sub(
        r"auto& \g<name> = "
        r"reinterpret_cast<\g<type>\g<volatile>(*const&)\g<inner>>(cuda_on_cpu::dynamic_shared)",
        text,
    )
    return _checking_launch_limits(_STATIC_SHARED.sub(r"\1", text))


def _checking_launch_limits(text: str) -> str:
    """Each limit that a kernel declares becomes a call at the start of its body."""
    while limit := _LAUNCH_LIMIT.search(text):
        end = _closing(text, limit.end())
        arguments = _LINE_MARKER.sub("", text[limit.end() - 1 : end]).replace("\n", " ")
        if (body := _body(text, end)) is not None:
            text = f"{text[:body]} cuda_on_cpu::{limit[1]}{arguments};{text[body:]}"
        text = text[: limit.start()] + "\n" * text.count("\n", limit.start(), end) + text[end:]
    return text


def _body(text: str, position: int) -> int | None:
    """Where the function that is being declared here begins, even if it is defined further on."""
    name = ""
    while mark := re.compile(r"(\w*)\s*\(|[{;]").search(text, position):
        position = mark.end()
        if mark[0] == "{":
            return position
        if mark[0] != ";":
            name, position = mark[1], _closing(text, position)
        elif later := re.compile(rf"\b{name}\s*{_PARENTHESES}\s*\{{").search(text, position):
            return later.end()
        else:
            break
    return None


def _closing(text: str, position: int) -> int:
    """The end of the parenthesis that is open here."""
    depth = 1
    for mark in re.compile("[()]").finditer(text, position):
        depth += 1 if mark[0] == "(" else -1
        if depth == 0:
            return mark.end()
    return len(text)
