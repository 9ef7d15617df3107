"""How a user says that a kernel file is launched."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.codegen.flags import folders_apart
from autotune.core.errors import AutotuneError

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
        try:
            return [word for text in self.flags for word in shlex.split(text)]
        except ValueError as error:
            raise AutotuneError(f"--flags: {str(error).lower()}") from None

    def with_all_folders(self) -> "KernelOptions":
        """With those of any `-I` among the flags moved to `include_dirs`."""
        words, folders = folders_apart(self.flag_words())
        include_dirs = [*self.include_dirs, *map(Path, folders)]
        return replace(self, include_dirs=include_dirs, flags=list(map(shlex.quote, words)))


def checked_kernel_file(file: str | os.PathLike[str]) -> Path:
    if not os.path.isfile(file):  # noqa: PTH113 - unlike Path's, it takes a name of any length.
        raise AutotuneError(f"there is no kernel file {os.fspath(file):.200}")
    if (path := Path(file).resolve()).stat().st_size > MAX_FILE_BYTES:
        raise AutotuneError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return path
