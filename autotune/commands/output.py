"""The file that `-o` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.store.database import is_sqlite


def check_output(output: Path) -> None:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    if output.is_dir() or not output.parent.is_dir():
        raise AutotuneError(f"cannot write {output}: it is a folder, or its folder does not exist")
    if output.is_file():
        with _explaining(output):
            if is_sqlite(output):
                raise AutotuneError(f"{output} is a database; it will not be overwritten")


def write_output(output: Path, text: str) -> None:
    check_output(output)
    with _explaining(output):
        output.write_text(text, encoding="utf-8")


@contextmanager
def _explaining(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AutotuneError(f"cannot write {output}: {error.strerror}") from error
