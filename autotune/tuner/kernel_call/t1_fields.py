"""The JSON objects of a T1 file. Their keys and keywords are read in any letter case."""

from collections.abc import Collection
from typing import Any

from autotune.codegen.expressions import Expression, parse
from autotune.core.errors import AutotuneError

_REQUIRED: Any = object()
_KINDS = {str: "text", list: "a list", dict: "an object", int: "an integer", float: "a number"}


class T1Object:
    def __init__(self, place: str, fields: object) -> None:
        if not isinstance(fields, dict):
            raise AutotuneError(f"{place or 'a T1 file'} must be a JSON object")
        self.place = place
        self._fields = {key.lower(): value for key, value in fields.items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._fields

    def place_of(self, key: str) -> str:
        return f"{self.place}.{key}".removeprefix(".")

    def get(self, key: str, *kinds: type, default: Any = _REQUIRED) -> Any:
        if key not in self and default is _REQUIRED:
            raise AutotuneError(f"{self.place_of(key)} is missing")
        value = self._fields.get(key.lower(), default)
        if key in self and not isinstance(value, kinds):
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise AutotuneError(f"{self.place_of(key)} must be {wanted}, not {value!r:.40}")
        return value

    def keyword(self, key: str, supported: Collection[str], default: str = _REQUIRED) -> str:
        """Spelled as in `supported`."""
        given = self.get(key, str, default=default)
        for keyword in (*supported, default):
            if isinstance(keyword, str) and keyword.lower() == given.strip().lower():
                return keyword
        listed = ", ".join(supported)
        raise AutotuneError(f"{self.place_of(key)} is {given!r:.40}; supported: {listed}")

    def expression(self, key: str, default: Any = _REQUIRED) -> Expression:
        return _parse(self.place_of(key), self.get(key, str, int, default=default))

    def expressions(self, key: str) -> list[Expression]:
        """Of a list, or of one value alone."""
        given = self.get(key, list, str, int)
        items = given if isinstance(given, list) else [given]
        return [_parse(self.place_of(key), item) for item in items]

    def object(self, key: str) -> "T1Object":
        return T1Object(self.place_of(key), self.get(key, dict))

    def objects(self, key: str) -> list["T1Object"]:
        listed = self.get(key, list, default=[])
        return [T1Object(f"{self.place_of(key)}[{at}]", each) for at, each in enumerate(listed)]


def _parse(place: str, given: object) -> Expression:
    return parse(place, str(given), true_division=True)
