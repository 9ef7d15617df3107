"""Tells whether two installations of autotune would generate and judge the same variants."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from autotune.codegen.catalog import TEMPLATES

PACKAGE = Path(__file__).resolve().parents[2]
_SUFFIXES = (".py", ".j2", ".cu", ".cuh", ".cpp", ".h")


@cache
def fingerprint() -> dict[str, str]:
    """Digests, by what a mismatch means. It is plain data, which any version can read."""
    templates = set(TEMPLATES.rglob("*"))
    # A wheel has these inside the package, and a checkout beside it.
    engine = set(PACKAGE.rglob("*")) - templates - set(PACKAGE.glob("results/*"))
    return {"another version of autotune": _digest(engine), "other templates": _digest(templates)}


def _digest(paths: Iterable[Path]) -> str:
    sources = sorted(path for path in paths if path.suffix in _SUFFIXES)
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
