"""How a user says that a kernel file is launched."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.codegen.flags import folders_apart
from autotune.core.errors import AutotuneError
from autotune.core.plan import Config

MAX_FILE_BYTES = 2**21
ENTRY = re.compile(r"(?P<name>\w+(::\w+)*)\s*(?P<arguments><[\w\s,:*/%+()<>-]*>)?", re.ASCII)


@dataclass(frozen=True)
class KernelOptions:
    file: str | os.PathLike[str] | None = None
    args: str | None = None
    block: str | None = None
    grid: str | None = None
    shared: str | None = None
    entry: str | None = None
    include_dirs: Sequence[str | os.PathLike[str]] = ()
    symbols: Sequence[str] = ()
    flags: Sequence[str] = ()
    """Each is a part of a command line, of any number of words."""
    partials: Sequence[str] = ()

    def flag_words(self) -> list[str]:
        return split_flags("--flags", self.flags)

    def with_all_folders(self) -> "KernelOptions":
        """With those of any `-I` among the flags moved to `include_dirs`."""
        words, folders = folders_apart(self.flag_words())
        include_dirs = [*self.include_dirs, *map(Path, folders)]
        return replace(self, include_dirs=include_dirs, flags=list(map(shlex.quote, words)))


def split_flags(option: str, texts: Sequence[str]) -> list[str]:
    """Into words, as a shell would."""
    try:
        return [word for text in texts for word in shlex.split(str(text))]
    except ValueError as error:
        raise AutotuneError(f"{option}: {str(error).lower()}") from None


def bound_entry(entry: str, values: Config) -> str:
    """With the parameters' values in its template arguments."""
    name, bracket, arguments = entry.partition("<")
    if not bracket:
        return entry
    return name + bracket + re.sub(r"\w+", lambda w: str(values.get(w[0], w[0])), arguments)


def checked_kernel_file(file: str | os.PathLike[str]) -> Path:
    if not os.path.isfile(file):  # noqa: PTH113 - unlike Path's, it takes a name of any length.
        raise AutotuneError(f"there is no kernel file {os.fspath(file):.200}")
    if (path := Path(file).resolve()).stat().st_size > MAX_FILE_BYTES:
        raise AutotuneError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return path
