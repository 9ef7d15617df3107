"""Finds the records in a JSON or CSV export, each with its place in the file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune.codegen.includes import ENCODING
from autotune.core.errors import AutotuneError
from autotune.store.delimited import LineError, find_table
from autotune.store.tables import EXPORTED, from_cell

_FREE_TEXT = ("message", "warning", "exact_source")
_DECIMALS = [*(name for name, kind in EXPORTED.items() if kind == "float64"), "flops", "bytes"]
_FOREIGN = "is not an autotune database, nor a JSON or CSV file from `autotune export`"


def read_records(path: Path) -> list[tuple[str, Any]]:
    try:
        text = path.read_text(ENCODING)
    except UnicodeDecodeError:
        raise AutotuneError(f"{path} is neither an autotune database nor UTF-8 text") from None
    if not text.strip():
        raise AutotuneError(f"{path} is empty")
    is_json = re.match(r"\s*(\{|\[\s*[][{\"0-9])", text)
    return _from_json(path, text) if is_json else _from_csv(path, text)


def _from_json(path: Path, text: str) -> list[tuple[str, Any]]:
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AutotuneError(f"{path} is not valid JSON: {error}") from None
    if isinstance(records, dict) and {"schema_version", "results"} <= records.keys():
        raise AutotuneError(f"{path} is a T4 file, which holds no kernels: export JSON or CSV")
    if not isinstance(records, list):
        raise AutotuneError(f"{path} {_FOREIGN}: that is an array of records")
    return [(f"index {index}", record) for index, record in enumerate(records)]


def _from_csv(path: Path, text: str) -> list[tuple[str, dict[str, str]]]:
    table = find_table(text, lambda cells: len(EXPORTED.keys() & _column_names(cells)) >= 3)
    if table is None:
        raise AutotuneError(f"{path} {_FOREIGN}: no header names op, shape and dtype")
    names = _column_names(table.header)
    # Unless the header shows it to be padding, a space that begins a message belongs to it.
    rows = table.records(
        names, lambda cells: _column_names(cells) == names, table.has_padded_header
    )
    try:
        records = {
            place: {n: from_cell(c if n in _FREE_TEXT else c.strip()) for n, c in cells.items()}
            for place, cells in rows
        }
    except LineError as error:
        raise AutotuneError(f"{path}, {error}") from None
    _read_decimal_commas(list(records.values()))
    return list(records.items())


def _column_names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[ -]", "_", cell.strip().lower()) for cell in cells]


def _read_decimal_commas(records: list[dict[str, str]]) -> None:
    """Beside numbers with a point, `1,234` may mean thousands, and stays to be refused."""
    cells = [(record, name) for record in records for name in _DECIMALS if name in record]
    has_points = any("." in record[name] for record, name in cells)
    for record, name in cells:
        is_ambiguous = has_points and re.fullmatch(r"[1-9]\d{0,2},\d{3}", record[name])
        if re.fullmatch(r"\d+,\d+([eE][+-]?\d+)?", record[name]) and not is_ambiguous:
            record[name] = record[name].replace(",", ".")
