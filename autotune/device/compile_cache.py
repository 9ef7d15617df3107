"""Compiled binaries on disk. Writes are atomic, so any number of runs may share it."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from autotune.core.errors import AutotuneError

MAX_BYTES = 2**30
_SUFFIX = ".binary"
_HEADER_SUFFIX = ".gch"  # GCC knows a precompiled header by it.
_SECONDS = "seconds to compile "


def cache_directory() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("AUTOTUNE_CACHE") or user_cache / "autotune")


class CompileCache:
    def __init__(self) -> None:
        self.directory = cache_directory()

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            os.utime(path)  # Marks it as recently used.
            digest, binary = stored[:32], stored[32:]
            # A power cut can leave a short file behind, and a good variant would take the blame.
            if hashlib.sha256(binary).digest() == digest:
                return binary
        return None

    def put(self, key: str, binary: bytes) -> None:
        self._store(self._path(key), hashlib.sha256(binary).digest() + binary)

    def keep_source(self, name: Path, text: str) -> Path:
        """For a source that has no file of its own. Its name must change with its text."""
        if not (path := self.directory.resolve() / "sources" / name).is_file():
            self._store(path, text.encode())
        return path

    def seconds(self, key: str) -> float | None:
        """How long that binary took to compile, if that is known."""
        noted = self.get(_SECONDS + key)
        return float(noted) if noted else None

    def note_seconds(self, key: str, seconds: float) -> None:
        """In an entry of its own, so that other releases can share the binary's."""
        self.put(_SECONDS + key, repr(seconds).encode())

    def precompiled_header(self, key: str, build: Callable[[], bytes]) -> Path:
        """Builds it if it is absent. The compiler reads the file itself, so it has no digest."""
        path = self._path(key).with_suffix(_HEADER_SUFFIX)
        try:
            os.utime(path)
        except FileNotFoundError:
            self._write(path, build)
        return path

    def trim(self, max_bytes: int = MAX_BYTES) -> None:
        """Drops the least recently used binaries until the rest fit."""
        with contextlib.suppress(OSError):  # Another run may be trimming too.
            ours = [p for p in self.directory.iterdir() if p.suffix in (_SUFFIX, _HEADER_SUFFIX)]
            entries = [(path.stat(), path) for path in ours]
            kept = 0
            for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                kept += stat.st_size
                if kept > max_bytes:
                    path.unlink()

    def _store(self, path: Path, contents: bytes) -> None:
        try:
            self._write(path, lambda: contents)
        except OSError as error:
            raise AutotuneError(
                f"cannot write to the compile cache {self.directory}: {error.strerror}; "
                "AUTOTUNE_CACHE moves it"
            ) from error

    def _write(self, path: Path, contents: Callable[[], bytes]) -> None:
        """Asks for the contents only once it is known that they can be kept."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.directory, suffix=_SUFFIX, delete=False) as file:
            file.write(contents())
        Path(file.name).replace(path)

    def _path(self, key: str) -> Path:
        return self.directory / f"{hashlib.sha256(key.encode()).hexdigest()}{_SUFFIX}"
