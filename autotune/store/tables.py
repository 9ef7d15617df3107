"""The columns of a record, and their three forms: a DataFrame for users, JSON and CSV."""

import io
import json
import re
from collections.abc import Iterable, Sequence

import pandas as pd

from autotune.model.problem import parse_shape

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
    "spread": "float64",
    "provisional": "bool",
    "stale": "bool",
    "warning": "str",
    "error": "float64",
    "registers": "Int64",
    "toolchain": "str",
    "measured_at": "str",
    "variant_hash": "str",
}
EXPORTED = {**RECORD, "source_hash": "str", "recipe": "str", "plan": "str"}
_JSON_COLUMNS = ("config", "recipe", "plan")

# Spreadsheets run a cell that starts like this; an apostrophe in front keeps it text.
_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")
_DISARMED = re.compile(r"^'(?='*[=+\-@\t\r])")


def conform(flat: pd.DataFrame) -> pd.DataFrame:
    """Gives a flat frame every column, each with its type. Missing text is empty."""
    frame = flat.reindex(columns=list(dict.fromkeys([*EXPORTED, *flat.columns])))
    text = [column for column, kind in EXPORTED.items() if kind == "str"]
    frame[text] = frame[text].astype(object).where(frame[text].notna(), "")
    return frame.astype(pd.Series(EXPORTED))


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if not frame.empty]
    return pd.concat(filled, ignore_index=True) if filled else conform(pd.DataFrame())


def in_order(flat: pd.DataFrame) -> pd.DataFrame:
    """By problem, smallest shape first, and within a problem from fastest to slowest."""
    shapes = sorted(set(flat["shape"]), key=parse_shape)
    ranked = flat.assign(rank=flat["shape"].map({shape: i for i, shape in enumerate(shapes)}))
    keys = ["device", "op", "dtype", "layout", "rank", "batch", "epilogue", "stale", "time_us"]
    return ranked.sort_values(keys).drop(columns="rank").reset_index(drop=True)


def to_records(flat: pd.DataFrame, columns: Sequence[str] = tuple(RECORD)) -> pd.DataFrame:
    """The frame that users get: `shape` is a tuple, and `config` a dict."""
    frame = flat[list(columns)].reset_index(drop=True)
    frame["shape"] = frame["shape"].astype(object).map(parse_shape)
    for column in frame.columns.intersection(list(_JSON_COLUMNS)):
        frame[column] = frame[column].astype(object).map(json.loads)
    return frame


def to_json(records: pd.DataFrame) -> str:
    rows = records.astype(object).where(records.notna(), None).to_dict("records")
    return json.dumps(rows, indent=2, allow_nan=False) + "\n"


def to_csv(flat: pd.DataFrame) -> str:
    cells = flat.map(lambda cell: _FORMULA.sub("'", cell) if isinstance(cell, str) else cell)
    return cells.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def read_csv(text: str) -> pd.DataFrame:
    """Reads what `to_csv` made of exported columns."""
    as_text = {column: str for column, kind in EXPORTED.items() if kind == "str"}
    frame = pd.read_csv(io.StringIO(text), dtype=as_text, keep_default_na=False, na_values=[""])
    return conform(
        frame.map(lambda cell: _DISARMED.sub("", cell) if isinstance(cell, str) else cell)
    )
