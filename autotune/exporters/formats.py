"""`export`: stored results as text, with no GPU, PyCUDA or Optuna."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from autotune.core.errors import AutotuneError, unknown
from autotune.exporters.t4 import INDEXED, t4_pieces
from autotune.store import tables
from autotune.store.chunks import TrialChunks
from autotune.store.database import Database, database_path
from autotune.store.details import Details
from autotune.store.query import Query
from autotune.store.results import Results

FORMATS = ("json", "csv", "t4", "cuda")
_BY_SUFFIX = {".csv": "csv", ".t4": "t4", **dict.fromkeys((".cuh", ".h", ".hpp", ".cu"), "cuda")}


def export_pieces(
    query: Query, every_trial: bool, format: str | None, output: Path | None
) -> Iterator[str]:
    """The text, a piece at a time. Without a format, the output's suffix decides, or it is JSON."""
    format = (format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "json")).lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "cuda":
        if every_trial:
            raise AutotuneError("a CUDA header holds only winners: leave out --all")
        from autotune.exporters.header.header import header_text

        yield header_text(query)
        return
    with Database(database_path(query.db), create=False) as database:
        results = query.results(database)
        details = Details(database, results.source)
        if format == "t4":
            yield from t4_pieces(_trials(query, results, INDEXED), database)
            return
        chunks = _every_trial(query, results) if every_trial else _winners(query, results)
        if format == "csv":
            for number, chunk in enumerate(details.added_to(chunks)):
                yield tables.to_csv(chunk, rounded=False, header=not number)
        else:
            # Python indents JSON several times slower than it writes it on one line.
            yield from tables.json_array(details.records(chunks), indent=None if every_trial else 2)
            yield "\n"


def _winners(query: Query, results: Results) -> Iterable[pd.DataFrame]:
    winners = results.winners(query.selection(results))
    if winners.empty:
        raise query.no_match()
    return [tables.in_order(winners)]


def _every_trial(query: Query, results: Results) -> Iterable[pd.DataFrame]:
    trials = _trials(query, results)
    return trials.read(trials.index["trial_id"].tolist())


def _trials(query: Query, results: Results, indexed: Sequence[str] = ()) -> TrialChunks:
    trials = TrialChunks(results, query.selection(results), indexed)
    if trials.index.empty:
        raise query.no_match()
    return trials
