"""Reads the timings in a CSV table, a Kernel Tuner cache, a T4 file or one of our exports."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from autotune.core.errors import AutotuneError, errors_at
from autotune.core.plan import Config, Scalar
from autotune.core.trial import Status
from autotune.search.replay.files import TIME_COLUMNS, csv_records, is_json, parse_json
from autotune.store.imports.fields import Fields
from autotune.store.ranking import PROBLEM_KEY

_ONLY_FAMILY = "kernel"
# Published T4 files spell it with one l.
_T4_UNITS = {"seconds": 1e6, "milliseconds": 1e3, "miliseconds": 1e3, "microseconds": 1.0}
_T4_UNITS |= {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_INVALID = "InvalidConfig"
_FAILED_TIME = 1e20  # What older versions of Kernel Tuner record for a failure.
_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class RecordedTime(NamedTuple):
    family: str
    config: Config
    time_us: float | None
    problem: str = ""
    stale: bool = False


def read_timings(text: str) -> Iterator[RecordedTime]:
    """Combinations that broke the kernel's restrictions are left out: no search would try them."""
    if not is_json(text):
        return _each(_with_decimal_points(list(csv_records(text))), _from_row)
    match parse_json(text):
        case {"tune_params_keys": list(names), "cache": dict(cache)}:
            entries = ((f"entry {key!r:.60}", entry) for key, entry in cache.items())
            return _each(entries, lambda entry: _from_cache(entry, names))
        case {"results": list(results), **rest}:
            unit_us = _t4_unit(rest)
            return _each(_numbered(results), lambda result: _from_t4(result, unit_us))
        case list(records):
            return _each(_numbered(records), _from_row)
    raise AutotuneError("this JSON is not a Kernel Tuner cache, a T4 file or an export")


def _with_decimal_points(
    records: list[tuple[str, dict[str, str]]],
) -> list[tuple[str, dict[str, str]]]:
    """Beside times with a point, `1,234` may mean thousands, and stays to be refused."""
    cells = [(row, column) for _, row in records for column in TIME_COLUMNS if column in row]
    if not any("." in row[column] for row, column in cells):
        for row, column in cells:
            row[column] = re.sub(r"^(\d+),(\d+)$", r"\1.\2", row[column])
    return records


def _numbered(records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"index {index}", record) for index, record in enumerate(records))


def _each(
    records: Iterable[tuple[str, Any]], read: Callable[[Any], RecordedTime | None]
) -> Iterator[RecordedTime]:
    for place, record in records:
        with errors_at(place):
            try:
                timing = read(record)
            except KeyError as name:
                raise AutotuneError(f"{name} is missing") from None
            except (AttributeError, TypeError, ValueError, OverflowError):
                raise AutotuneError("this is not a record of a config and its time") from None
        if timing:
            yield timing


def _from_row(row: Mapping[str, Any]) -> RecordedTime:
    column = "time_us" if "time_us" in row else "time_ms"
    time_us = _time(row[column], TIME_COLUMNS[column])
    if "config" not in row or "family" not in row:
        config = _config({name: cell for name, cell in row.items() if name not in TIME_COLUMNS})
        return RecordedTime(_ONLY_FAMILY, config, time_us)
    fields = Fields(row)
    fields.require("family", "config", "status")
    return RecordedTime(
        fields.text("family"),
        fields.nested("config", _config) or {},
        time_us if fields.text("status").lower() == Status.OK else None,
        _problem(row),
        fields.flag("stale"),
    )


def _from_cache(entry: Mapping[str, Any], names: Iterable[str]) -> RecordedTime | None:
    # A failure is recorded under the objective's name, which need not be the time.
    failures = [
        value for value in entry.values() if str(value).endswith(("FailedConfig", _INVALID))
    ]
    time = failures[0] if failures else entry["time"]
    if time == _INVALID:
        return None
    config = _config({name: entry[name] for name in names})
    return RecordedTime(_ONLY_FAMILY, config, _time(time, TIME_COLUMNS["time_ms"]))


def _t4_unit(document: Mapping[Any, Any]) -> float:
    match document:
        case {"metadata": {"timeunit": str(unit)}}:
            if unit not in _T4_UNITS:
                raise AutotuneError(f"its timeunit is {unit!r:.60}; give milliseconds")
            return _T4_UNITS[unit]
    return _T4_UNITS["milliseconds"]


def _from_t4(result: Mapping[str, Any], unit_us: float) -> RecordedTime | None:
    if result["invalidity"] == "constraints":
        return None
    time_us = None
    if result["invalidity"] == "correct" and result.get("correctness") != 0:
        time = {entry["name"]: entry for entry in result["measurements"]}["time"]
        time_us = _time(time["value"], _T4_UNITS.get(time.get("unit"), unit_us))
    config = _config(result["configuration"])
    family = str(config.pop("family")) if "family" in result else _ONLY_FAMILY
    problem = _problem(result.get("problem", {}))
    return RecordedTime(family, config, time_us, problem, Fields(result).flag("stale"))


def _problem(record: Mapping[str, Any]) -> str:
    return " ".join(str(record.get(column, "")) for column in (*PROBLEM_KEY, "timing"))


def _config(values: Mapping[str, Any]) -> dict[str, Scalar]:
    return {
        name: _parameter(name, value if isinstance(value, str) else json.dumps(value))
        for name, value in values.items()
    }


@lru_cache(maxsize=4096)
def _parameter(name: str, text: str) -> Scalar:
    """`16`, `16.0` and `"16"` are one value, so that two tables of a kernel agree."""
    number = _number(name, text)
    if number is None:
        return {"true": 1, "false": 0}.get(text.lower(), text)
    return int(number) if number.is_integer() else number


def _number(name: str, text: str) -> float | None:
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise AutotuneError(f"{name} is {text!r}, which could be a fraction or thousands")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _time(value: Any, unit_us: float) -> float | None:
    """Nothing, or a word such as `RuntimeFailedConfig` or `NaN`, is a failure."""
    text = str(value)
    if not re.search(r"\d", text):
        return None
    time = _number("the time", text) or 0
    if time <= 0:
        raise AutotuneError(
            f"the time is {text!r:.60}; give a plain number above 0, or nothing for a failure"
        )
    return time * unit_us if time < _FAILED_TIME else None
