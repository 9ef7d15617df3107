"""A user's program may include libraries of the host's that only nvcc could compile."""

import re
from collections.abc import Callable
from functools import cache

from autotune.core.trial import VariantError

_OPTIONAL = re.compile(r"(?m)^#if __has_include\((.+)\)$")


def compile_without_refused_headers(build: Callable[[str], bytes], source: str) -> bytes:
    """After a failure, tries again without each optional header that does not compile by itself."""
    try:
        return build(source)
    except VariantError:
        refused = [h for h in dict.fromkeys(_OPTIONAL.findall(source)) if not _accepts(build, h)]
        if not refused:
            raise
    try:
        return build(_OPTIONAL.sub(lambda test: "#if 0" if test[1] in refused else test[0], source))
    except VariantError as failure:
        note = f"Left out, as this compiler cannot find or compile them: {', '.join(refused)}"
        raise VariantError(failure.status, f"{failure.message}\n{note}") from None


@cache
def _accepts(build: Callable[[str], bytes], header: str) -> bool:
    try:
        build(f"#include {header}\n")
    except VariantError:
        return False
    return True
