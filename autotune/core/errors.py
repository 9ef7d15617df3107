"""The errors and notices that users are meant to see."""

import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class AutotuneError(Exception):
    """Bad input or a missing prerequisite. The message is one line and names the cause."""


class NoResultError(AutotuneError):
    """The request was sound, but no valid kernel was found or no stored result matches."""


class Notice(UserWarning):
    """A warning in Python, and a plain line on the command line's stderr."""


def notify(text: str) -> None:
    warnings.warn(text, Notice, stacklevel=2)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known name, if one is near."""
    by_spelling = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), by_spelling, n=1)
    return f"; did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> AutotuneError:
    choices = list(dict.fromkeys(known))
    listed = ", ".join(choices) or "none"
    return AutotuneError(f"unknown {kind} {name!r} (known: {listed}){suggestion(name, choices)}")


def place_of(error: BaseException, path: Path) -> str:
    """`path`, with the last of its lines that the error passed through, if it passed any."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return f"{path}:{lines[-1]}" if lines else str(path)


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Puts the file and line, if there is one, in front of any complaint."""
    try:
        yield
    except AutotuneError as error:
        if not place:
            raise
        raise AutotuneError(f"{place}: {error}") from None
