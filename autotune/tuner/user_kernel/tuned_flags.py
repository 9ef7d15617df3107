"""`--flags`: compiler flags, in which a parameter in braces stands for its value."""

import re
from collections.abc import Collection, Mapping, Sequence

from autotune.core.errors import AutotuneError, unknown
from autotune.core.plan import Scalar

_PARAMETER = re.compile(r"\{([A-Za-z_]\w*)\}")


def parameters_of(flags: Sequence[str], known: Collection[str]) -> list[str]:
    names = list(dict.fromkeys(_PARAMETER.findall(" ".join(flags))))
    for name in (name for name in names if name not in known):
        raise AutotuneError(f"--flags: {unknown('parameter', name, known)}")
    return names


def flags_for(flags: Sequence[str], constants: Mapping[str, Scalar]) -> list[str]:
    return [_PARAMETER.sub(lambda name: str(constants[name[1]]), flag) for flag in flags]
