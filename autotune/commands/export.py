"""`export`: stored results as text, with no GPU, PyCUDA or Optuna."""

from pathlib import Path

import pandas as pd

from autotune.commands.lookup import Query, reading
from autotune.errors import unknown
from autotune.includes import without_line_markers
from autotune.store import tables

FORMATS = ("json", "csv")


def export_text(query: Query, every_trial: bool, format: str | None, output: Path | None) -> str:
    """Without a format, the output's suffix decides, and else it is JSON."""
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    format = (format or (suffix if suffix in FORMATS else "json")).lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    with reading(query, every_trial) as (results, flat):
        if flat.empty:
            raise query.no_match()
        if format == "csv":
            return tables.to_csv(flat[list(tables.EXPORTED)])
        sources = map(results.source, flat["source_hash"], flat["recipe"])
        records = tables.to_records(flat, list(tables.EXPORTED))
        readable = [source and without_line_markers(source) for source in sources]
        return tables.to_json(records.assign(source=pd.Series(readable, dtype=object)))
