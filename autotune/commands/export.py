"""`export`: stored results as text, with no GPU, PyCUDA or Optuna."""

from pathlib import Path

from autotune.commands.lookup import Query, reading
from autotune.errors import AutotuneError, unknown
from autotune.sharing.t4 import to_t4
from autotune.store import tables
from autotune.store.database import Database, database_path
from autotune.store.details import with_details, with_sources

FORMATS = ("json", "csv", "t4", "cuda")
_BY_SUFFIX = {".csv": "csv", ".t4": "t4", **dict.fromkeys((".cuh", ".h", ".hpp", ".cu"), "cuda")}


def export_text(query: Query, every_trial: bool, format: str | None, output: Path | None) -> str:
    """Without a format, the output's suffix decides, and else it is JSON."""
    format = (format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "json")).lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "cuda":
        if every_trial:
            raise AutotuneError("a CUDA header holds only winners: leave out --all")
        from autotune.commands.header import header_text

        return header_text(query)
    with reading(query, every_trial or format == "t4") as (results, flat):
        if flat.empty:
            raise query.no_match()
        if format == "t4":
            return to_t4(tables.to_dicts(tables.to_records(flat)))
        with Database(database_path(query.db), create=False) as database:
            whole = with_details(flat, database, results.source)
        if format == "csv":
            return tables.to_csv(whole, rounded=False)
        whole = with_sources(whole, results.source)
        return tables.to_json(tables.to_records(whole, list(whole.columns)))
