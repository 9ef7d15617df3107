"""Opens a table of timings, gzipped or not, and finds its records with their places."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.errors import AutotuneError
from autotune.includes import ENCODING

MAX_BYTES = 256 * 2**20
TIME_COLUMNS = {"time_ms": 1e3, "time_us": 1.0}
"""With the microseconds in each one's unit."""

_GZIP_MAGIC = b"\x1f\x8b"
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_OUR_COLUMNS = {*TIME_COLUMNS, "family", "config", "status", "stale"}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MAGIC) else file
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise AutotuneError(f"it holds more than {MAX_BYTES >> 20} MiB")
        return content.decode(ENCODING)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise AutotuneError(f"its gzip data is damaged ({error})") from None
    except OSError as error:
        raise AutotuneError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AutotuneError("it is not UTF-8 text") from None


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[]{])", text))


def parse_json(text: str) -> Any:
    """An interrupted Kernel Tuner leaves its cache two braces short, perhaps in mid-line."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        for whole in (text.rstrip(), text.rstrip().rpartition("\n")[0].rstrip()):
            with contextlib.suppress(ValueError, RecursionError):
                if "tune_params_keys" in (cache := json.loads(whole.removesuffix(",") + "}}")):
                    return cache
        raise AutotuneError(f"it is not valid JSON: {error}") from None


def csv_records(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Columns without a name, such as a data frame's index, are left out."""
    lines = io.StringIO(text, newline=None)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # An export holds whole sources.
    above, separator, header = _find_header(lines)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise AutotuneError(f"line {above}: two columns are named {repeated[0]}")
    width = max(index for index, name in enumerate(header, 1) if name)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or _is_remark(cells, header):
                continue
            if len(cells) < width or any(cells[len(header) :]):
                raise csv.Error(f"the header has {width} cells, but this row {len(cells)}")
            named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
            yield f"line {above + reader.line_num}", named
    except csv.Error as error:
        raise AutotuneError(f"line {above + reader.line_num}: {error}") from None


def _is_remark(cells: list[str], header: list[str]) -> bool:
    """A comment, the header again, or a row of units."""
    if cells[0].startswith("#") and (cells[0].startswith("# ") or not any(cells[1:])):
        return True
    time = next((c for name, c in zip(header, cells, strict=False) if name in TIME_COLUMNS), "")
    return bool(re.fullmatch(r"(time)?[\W_]*[muµ]s\W*", time, re.IGNORECASE))


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line number, its separator and its names."""
    for number, line in enumerate(itertools.islice(lines, _MOST_TITLE_ROWS + 1), 1):
        for separator in _SEPARATORS:
            names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if len(names) > 1 and TIME_COLUMNS.keys() & names:
                return number, separator, names
    raise AutotuneError(
        "it is not a Kernel Tuner cache, a T4 file, an export, or a CSV file whose header has "
        "parameters and time_ms"
    )


def _names(cells: list[str]) -> list[str]:
    """Parameters keep their case, since `n` and `N` may be two."""
    names = [re.sub(r"^Unnamed: \d+$", "", cell.strip()) for cell in cells]
    plain = [re.sub(r"\W+", "_", name.lower()).strip("_") for name in names]
    return [ours if ours in _OUR_COLUMNS else name for name, ours in zip(names, plain, strict=True)]
