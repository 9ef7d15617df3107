"""Finds the records in a JSON or CSV export, each with its place in the file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.errors import AutotuneError
from autotune.includes import ENCODING
from autotune.store.tables import EXPORTED, from_cell

_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 20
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
    return _from_json(path, text) if is_json else list(_from_csv(path, text))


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


def _from_csv(path: Path, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    lines = io.StringIO(text)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # One cell holds a whole source.
    header_line, separator, spellings = _find_header(path, lines)
    header = list(map(_column_name, spellings))
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise AutotuneError(f"{path}, line {header_line}: two columns are named {repeated[0]}")
    width = max(index for index, name in enumerate(header, 1) if name)
    # Unless the header shows it to be padding, a space that begins a message belongs to it.
    padded = spellings[1].startswith(" ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    records, line = {}, header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and list(map(_column_name, cells)) != header:
                if len(cells) < width or any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"the header has {width} cells, but this row {len(cells)}")
                records[f"line {line}"] = {
                    name: from_cell(cell if name in _FREE_TEXT else cell.strip())
                    for name, cell in zip(header, cells, strict=False)
                }
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise AutotuneError(f"{path}, line {line}: {error}") from None
    _read_decimal_commas(list(records.values()))
    yield from records.items()


def _find_header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line number, its separator and its cells."""
    for number, line in enumerate(itertools.islice(lines, _MOST_LINES_ABOVE_HEADER + 1), 1):
        for separator in _SEPARATORS:
            cells = line.split(separator)
            if len(EXPORTED.keys() & map(_column_name, cells)) >= 3:
                return number, separator, cells
    raise AutotuneError(f"{path} {_FOREIGN}: no header names op, shape and dtype")


def _column_name(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.strip().strip('"').strip().lower())


def _read_decimal_commas(records: list[dict[str, str]]) -> None:
    """Beside numbers with a point, `1,234` may mean thousands, and stays to be refused."""
    cells = [(record, name) for record in records for name in _DECIMALS if name in record]
    has_points = any("." in record[name] for record, name in cells)
    for record, name in cells:
        is_ambiguous = has_points and re.fullmatch(r"[1-9]\d{0,2},\d{3}", record[name])
        if re.fullmatch(r"\d+,\d+([eE][+-]?\d+)?", record[name]) and not is_ambiguous:
            record[name] = record[name].replace(",", ".")
