"""The values of the parameters of a kernel file, where `--set` gives some as expressions."""

import re
from collections.abc import Iterable, Mapping, Sequence

from autotune.codegen.expressions import Expression, parse_list
from autotune.core.errors import AutotuneError
from autotune.core.plan import Config, Scalar

# A value that is no expression goes into C++ as it is, so it must be a name, a type or a number.
_TOKEN = re.compile(r"[A-Za-z_][\w ]*|-?[0-9.]+(e-?[0-9]+)?[fu]?", re.ASCII)


class Constants:
    def __init__(self, space: Mapping[str, Sequence[Scalar]]) -> None:
        self._texts = {
            name: texts
            for name, values in space.items()
            if (texts := [value for value in values if isinstance(value, str)])
        }
        self._names = frozenset(space)
        self._parsed: dict[tuple[str, str], Expression] = {}

    def of(self, config: Config, sizes: Mapping[str, int]) -> dict[str, Scalar]:
        """The config with its expressions worked out. They may use the parameters before them."""
        constants = dict(config)
        waiting = [name for name in self._texts if isinstance(constants.get(name), str)]
        for name, text in [(name, constants.pop(name)) for name in waiting]:
            if _TOKEN.fullmatch(text) and text not in sizes and text not in constants:
                constants[name] = text
            else:
                constants[name] = self._expression(name, text).integer({**sizes, **constants})
        return constants

    def needed_for(self, names: Iterable[str]) -> frozenset[str]:
        """The parameters among these names, and those that their values are worked out from."""
        needed = self._names.intersection(names)
        for name in reversed(self._texts):
            if name in needed:
                needed |= self._names.intersection(re.findall(r"\w+", " ".join(self._texts[name])))
        return needed

    def _expression(self, name: str, text: str) -> Expression:
        if (name, text) not in self._parsed:
            [self._parsed[name, text]] = parse_sizes(f"--set {name}", text, most=1)
        return self._parsed[name, text]


def parse_sizes(option: str, text: str | None, most: int) -> list[Expression]:
    expressions = parse_list(option, text or "")
    if not 1 <= len(expressions) <= most:
        raise AutotuneError(f"{option} takes {'one value' if most == 1 else f'1 to {most} values'}")
    return expressions
