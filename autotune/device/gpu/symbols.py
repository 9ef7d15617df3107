"""Finds an entry among the mangled names of a binary's kernels."""

import re
from collections.abc import Sequence

from autotune.core.plan import qualified
from autotune.core.trial import Status, VariantError

_MARKER = "autotune_marker"
_SPECIALISATION = re.compile(r"\btemplate\s*<\s*>")
# Their numbers count from the start of the whole name, so they shift inside a marker's.
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]*_")


def with_markers(source: str, entries: Sequence[str]) -> str:
    """A template's specialisations are always emitted. A marker's name spells the one meant."""
    templates = [qualified(entry) for entry in entries if "<" in entry]
    if not (templates and _SPECIALISATION.search(source)):
        return source
    uses = (
        f"void* {_MARKER}_{index}() {{ return (void*){_MARKER}<{entry}>; }}\n"
        for index, entry in enumerate(templates)
    )
    return f"{source}\ntemplate <auto> __global__ void {_MARKER}() {{}}\n{''.join(uses)}"


def find_symbol(entry: str, symbols: Sequence[str]) -> str:
    """C++ spells `ns::name<...>` as `_ZN2ns4name...`."""
    parts = entry.partition("<")[0].strip().split("::")
    name = "".join(f"{len(part)}{re.escape(part)}" for part in parts)
    mangled = re.compile(f"_Z(N?L?|.*_GLOBAL__N_.*){name}")
    markers = [_BACK_REFERENCE.sub("", symbol) for symbol in symbols if _MARKER in symbol]
    found = [s for s in symbols if _MARKER not in s and (s == entry or mangled.match(s))]
    if len(found) > 1 and markers:
        found = [s for s in found if any(_BACK_REFERENCE.sub("", s) in m for m in markers)]
    if len(found) != 1:
        raise VariantError(
            Status.COMPILE_ERROR, f"the source has {len(found)} kernels named {entry}"
        )
    return found[0]
