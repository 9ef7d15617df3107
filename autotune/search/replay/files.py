"""Opens a table of timings, gzipped or not, and finds its records with their places."""

import contextlib
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autotune.codegen.includes import ENCODING
from autotune.core.errors import AutotuneError
from autotune.store.delimited import find_table

MAX_BYTES = 256 * 2**20
TIME_COLUMNS = {"time_ms": 1e3, "time_us": 1.0}
"""With the microseconds in each one's unit."""

_GZIP_MAGIC = b"\x1f\x8b"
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
    table = find_table(text, _is_header)
    if table is None:
        raise AutotuneError(
            "it is not a Kernel Tuner cache, a T4 file, an export, or a CSV file whose header has "
            "parameters and time_ms"
        )
    names = _names(table.header)
    for place, cells in table.records(names, lambda cells: _is_remark(cells, names)):
        yield place, {name: cell.strip() for name, cell in cells.items()}


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and bool(TIME_COLUMNS.keys() & _names(cells))


def _is_remark(cells: list[str], header: list[str]) -> bool:
    """A comment, the header again, or a row of units."""
    cells = [cell.strip() for cell in cells]
    if cells[0].startswith("#") and (cells[0].startswith("# ") or not any(cells[1:])):
        return True
    time = next((c for name, c in zip(header, cells, strict=False) if name in TIME_COLUMNS), "")
    return bool(re.fullmatch(r"(time)?[\W_]*[muµ]s\W*", time, re.IGNORECASE))


def _names(cells: Sequence[str]) -> list[str]:
    """Parameters keep their case, since `n` and `N` may be two."""
    names = [re.sub(r"^Unnamed: \d+$", "", cell.strip()) for cell in cells]
    plain = [re.sub(r"\W+", "_", name.lower()).strip("_") for name in names]
    return [ours if ours in _OUR_COLUMNS else name for name, ours in zip(names, plain, strict=True)]
