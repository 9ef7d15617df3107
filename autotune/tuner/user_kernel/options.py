"""How a user says that a kernel file is launched."""

import os
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelOptions:
    file: str | os.PathLike[str] | None = None
    args: str | None = None
    block: str | None = None
    grid: str | None = None
    shared: str | None = None
    entry: str | None = None
    include_dirs: Sequence[str | os.PathLike[str]] = ()
