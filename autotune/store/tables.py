"""The columns of a record, and their three forms: a DataFrame for users, JSON and CSV."""

import io
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd
from pandas.api.types import pandas_dtype

from autotune.core.problem import parse_shape

Record = Mapping[Any, Any]
"""A flat row of the store."""

RECORD = {
    "op": "str",
    "shape": "str",
    "dtype": "str",
    "layout": "str",
    "batch": "int64",
    "epilogue": "str",
    "device": "str",
    "family": "str",
    "config": "str",
    "status": "str",
    "message": "str",
    "time_us": "float64",
    "tflops": "float64",
    "gb_per_s": "float64",
    "peer": "str",
    "peer_us": "float64",
    "speedup": "float64",
    "joules": "float64",
    "peer_joules": "float64",
    "spread": "float64",
    "provisional": "bool",
    "stale": "bool",
    "warning": "str",
    "error": "float64",
    "registers": "Int64",
    "toolchain": "str",
    "measured_at": "str",
    "variant_hash": "str",
    "timing": "str",
}
EXPORTED = {**RECORD, "source_hash": "str", "recipe": "str", "plan": "str"}
ORDER_COLUMNS = (
    *("device", "op", "dtype", "layout", "shape", "batch", "epilogue"),
    *("timing", "stale", "time_us", "family", "config", "variant_hash"),
)
_TEXT_COLUMNS = [column for column, kind in EXPORTED.items() if kind == "str"]
_JSON_COLUMNS = (
    *("config", "recipe", "plan"),
    *("first_trial", "costs", "device_description", "signature"),
)

# Spreadsheets run a cell that starts like this; an apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r\n]")
_DISARMED = re.compile(r"^'(?='*[=+\-@\t\r\n])")


def conform(flat: pd.DataFrame) -> pd.DataFrame:
    """Gives a flat frame every column, each with its type. Missing text is empty."""
    columns = dict(flat.items())
    for name, kind in EXPORTED.items():
        column = columns[name] if name in columns else pd.Series(index=flat.index, dtype=float)
        if kind == "str" and column.hasnans:
            column = pd.Series(column.to_numpy(object, na_value=""), flat.index, kind)
        columns[name] = column if column.dtype == kind else column.astype(pandas_dtype(kind))
    return pd.DataFrame({name: columns[name] for name in (*EXPORTED, *columns)}, copy=False)


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if not frame.empty]
    return pd.concat(filled, ignore_index=True) if filled else _no_records().copy()


@cache
def _no_records() -> pd.DataFrame:
    return conform(pd.DataFrame())


def in_order(flat: pd.DataFrame) -> pd.DataFrame:
    """By problem, smallest shape first, and within a problem from fastest to slowest."""
    ranks = {shape: i for i, shape in enumerate(sorted(set(flat["shape"]), key=parse_shape))}
    return flat.sort_values(
        list(ORDER_COLUMNS),
        key=lambda column: column.map(ranks) if column.name == "shape" else column,
        ignore_index=True,
    )


def to_records(flat: pd.DataFrame, columns: Sequence[str] = tuple(RECORD)) -> pd.DataFrame:
    """The frame that users get: `shape` is a tuple, and `config` a dict."""
    frame = flat[list(columns)].reset_index(drop=True)
    frame["shape"] = frame["shape"].astype(object).map(parse_shape)
    for column in frame.columns.intersection(list(_JSON_COLUMNS)):
        frame[column] = frame[column].astype(object).map(lambda text: json.loads(text or "null"))
    return frame.assign(exact=True, from_shape=None)


def to_dicts(records: pd.DataFrame) -> list[dict[Any, Any]]:
    """Plain Python values, with None for what is missing."""
    plain = records.astype(object).where(records.notna(), None)
    names = list(plain.columns)
    return [dict(zip(names, row, strict=True)) for row in plain.to_numpy().tolist()]


def to_json(records: pd.DataFrame) -> str:
    return json.dumps(to_dicts(records), indent=2, allow_nan=False) + "\n"


def json_array(items: Iterable[object], indent: int | None = None) -> Iterator[str]:
    """A piece for each item. Without `indent`, an item takes one line."""
    yield "["
    for number, item in enumerate(items):
        text = json.dumps(item, indent=indent, allow_nan=False)
        yield ",\n" if number else "\n"
        yield textwrap.indent(text, " " * indent) if indent else text
    yield "\n]"


def to_csv(flat: pd.DataFrame, *, rounded: bool = True, header: bool = True) -> str:
    cells = flat.copy()
    for name in flat.select_dtypes(exclude=["number", "bool"]):
        cells[name] = [_to_cell(c) if isinstance(c, str) else c for c in flat[name].tolist()]
    digits = "%.6g" if rounded else None
    return cells.to_csv(index=False, header=header, float_format=digits, lineterminator="\n")


def _to_cell(text: str) -> str:
    # The writer leaves a lone carriage return unquoted, where it would start a row of its own.
    lines = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return f"'{lines}" if _FORMULA.match(text) else lines


def from_cell(cell: str) -> str:
    """The text as it was before `to_csv` disarmed it."""
    return _DISARMED.sub("", cell)


def read_csv(text: str) -> pd.DataFrame:
    """Reads what `to_csv` made of the columns that a query needs. It trusts the text."""
    frame = pd.read_csv(
        io.StringIO(text),
        usecols=EXPORTED.__contains__,
        dtype=dict.fromkeys(_TEXT_COLUMNS, str),
        keep_default_na=False,
        na_values={column: [""] for column in EXPORTED if column not in _TEXT_COLUMNS},
    )
    if "'" in text:
        for column in frame.columns.intersection(_TEXT_COLUMNS):
            frame[column] = frame[column].map(from_cell)
    return conform(frame)
