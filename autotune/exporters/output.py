"""The file that `-o` names. It is replaced in one step, so a failure leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from autotune.core.errors import AutotuneError
from autotune.store.database import is_sqlite


def check_output(output: Path) -> None:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    with _as_user_errors(output):
        if output.is_dir() or not output.parent.is_dir():
            raise AutotuneError(
                f"cannot write {output}: it is a folder, or its folder does not exist"
            )
        if _is_stream(output):
            return
        if output.exists() and is_sqlite(output):
            raise AutotuneError(f"{output} is a database; it will not be overwritten")
        for path in (output, _target(output).parent):
            if path.exists() and not os.access(path, os.W_OK):
                raise AutotuneError(f"cannot write {output}: {path} is read-only")


def write_output(output: Path, pieces: Iterable[str]) -> None:
    check_output(output)
    with _as_user_errors(output):
        if _is_stream(output):
            with output.open("w", encoding="utf-8") as stream:
                stream.writelines(pieces)
        else:
            _replace(_target(output), pieces)


def _replace(target: Path, pieces: Iterable[str]) -> None:
    partial = target.with_name(f".autotune-{secrets.token_hex(8)}.tmp")
    try:
        with partial.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())  # NFS may report a full disk only now.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _target(output: Path) -> Path:
    """A symbolic link stays, and the file that it points to is replaced."""
    return Path(os.path.realpath(output))


def _is_stream(output: Path) -> bool:
    """A pipe, a device, or a descriptor that is already open, such as /dev/stdout."""
    is_descriptor = str(output.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    return output.exists() and (is_descriptor or not output.is_file())


@contextmanager
def _as_user_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AutotuneError(f"cannot write {output}: {error.strerror}") from error
