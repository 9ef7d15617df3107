"""Tells whether two installations of autotune would generate and judge the same variants."""

import hashlib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from autotune.core.errors import AutotuneError

_SUFFIXES = (".py", ".j2", ".cu", ".cuh", ".cpp", ".h")


def fingerprint() -> dict[str, str]:
    """Digests, by what a mismatch means. It is plain data, which any version can read."""
    package, templates = (Path(str(files(name))) for name in ("autotune", "autotune.templates"))
    # A wheel has the templates and results inside the package, and a checkout beside it.
    engine = {*package.rglob("*")} - {*templates.rglob("*"), *package.glob("results/*")}
    return {
        "another version of autotune": _digest(engine),
        "other templates": _digest(templates.rglob("*")),
    }


def check_fingerprint(expected: dict[str, str]) -> None:
    for difference, digest in fingerprint().items():
        if expected.get(difference) != digest:
            raise AutotuneError(f"it has {difference}; install the same on both sides")


def _digest(paths: Iterable[Path]) -> str:
    sources = sorted(path for path in paths if path.suffix in _SUFFIXES)
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
