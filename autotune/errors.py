"""The errors that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class AutotuneError(Exception):
    """Bad input or a missing prerequisite. The message is one line and names the cause."""


class NoResultError(AutotuneError):
    """The request was sound, but no valid kernel was found or no stored result matches."""


def unknown(kind: str, name: str, known: Iterable[str]) -> AutotuneError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = list(dict.fromkeys(known))
    nearest = get_close_matches(name, choices, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return AutotuneError(f"unknown {kind} {name!r}; {hint}known: {', '.join(choices) or 'none'}")
