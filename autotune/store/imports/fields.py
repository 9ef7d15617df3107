"""Reads a record's fields alike, whether they are JSON's values or a CSV's cells."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from autotune.core.errors import AutotuneError

T = TypeVar("T")


class Fields:
    """Null, an empty cell and an absent field all mean that there is no value."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._record = record

    def has(self, name: str) -> bool:
        return self._record.get(name) not in (None, "")

    def require(self, *names: str) -> None:
        for name in names:
            if not self.has(name):
                raise AutotuneError(f"{name} has no value")

    def text(self, name: str) -> str:
        return self._read(name, "text", _text) or ""

    def number(self, name: str) -> float | None:
        return self._read(name, "a plain number of 0 or more, as 1234.5", _number)

    def positive(self, name: str) -> float | None:
        if (number := self.number(name)) == 0:
            raise AutotuneError(f"{name} must be above 0")
        return number

    def count(self, name: str) -> int | None:
        return self._read(name, "a whole number", _count)

    def flag(self, name: str) -> bool:
        flags = {"true": True, "1": True, "false": False, "0": False}
        return bool(self._read(name, "true or false", lambda value: flags[str(value).lower()]))

    def moment(self, name: str) -> str | None:
        """Spelled as the database spells it, so that it sorts as text."""
        return self._read(name, "a date and time, as 2030-01-31T12:00:00+00:00", _moment)

    def nested(self, name: str, read: Callable[[dict[str, Any]], T]) -> T | None:
        def parse(value: Any) -> T:
            parts = json.loads(value) if isinstance(value, str) else value
            if not isinstance(parts, dict):
                raise TypeError
            json.dumps(parts, allow_nan=False)  # Or it could not be exported again.
            return read(parts)

        return self._read(name, "the JSON object that `export` wrote", parse)

    def _read(self, name: str, expected: str, convert: Callable[[Any], T]) -> T | None:
        if not self.has(name):
            return None
        value = self._record[name]
        try:
            return convert(value)
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            raise AutotuneError(f"{name} must be {expected}, not {value!r:.60}") from None


def _text(value: Any) -> str:
    return str.encode(value).decode()  # JSON can spell half a character, which SQLite cannot store.


def _number(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise ValueError
    return float(value)


def _count(value: Any) -> int:
    number = _number(value)
    if not number.is_integer() or number > 2**53:
        raise ValueError
    return int(number)


def _moment(value: Any) -> str:
    moment = datetime.fromisoformat(value)
    if ":" not in value:  # A date alone cannot say which of two measurements is the later.
        raise ValueError
    in_utc = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return in_utc.isoformat(timespec="seconds")
