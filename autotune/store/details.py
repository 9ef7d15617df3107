"""What an export adds to a record, so that importing it loses nothing."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

import pandas as pd

from autotune.codegen.catalog import built_in_operations
from autotune.codegen.includes import without_line_markers
from autotune.codegen.source import hash_built_in
from autotune.core.device import KNOWN_DEVICES
from autotune.core.errors import AutotuneError
from autotune.core.trial import Recipe
from autotune.store.database import Database
from autotune.store.tables import EXPORTED, to_dicts, to_records

STALE_MARK = " (stale)"
"""Ends the definition of an imported trial whose changed file is on another machine."""

SOURCE_CHARACTERS = 2**24
"""A chunk is cut where its sources reach this length: a user's may have megabytes each."""

_SOURCES_KEPT = 2048
_STORED = """SELECT t.id, f.id IS NOT NULL, t.time_us, t.toolchain, t.measured_at, description,
        t.definition, p.definition, signature, flops, bytes
    FROM trials t CROSS JOIN problems p ON t.problem = p.id JOIN devices ON name = device
    LEFT JOIN finalists f ON trial = t.id LEFT JOIN signatures s ON s.problem = p.id
    WHERE t.id IN ({})"""
_ASSUMED = {json.dumps(asdict(device)) for device in KNOWN_DEVICES.values()}


class Details:
    def __init__(self, database: Database, source_of: Callable[[str, str], str | None]) -> None:
        self._database, self._source_of = database, source_of
        self._built_in = built_in_operations()
        self._readable = lru_cache(_SOURCES_KEPT)(partial(readable_source, source_of))
        self._is_generated = lru_cache(_SOURCES_KEPT)(_is_generated)

    def added_to(self, chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """The exported columns and more. What any installation can work out is left empty."""
        for flat in chunks:
            rows = to_dicts(flat)
            ids = [int(row["trial_id"]) for row in rows if row.get("trial_id")]
            find, costs = _STORED.format(", ".join(map(str, ids))), self._database.costs(ids)
            stored = {id: facts for id, *facts in self._database.select(find)[1]}
            details, characters = [], 0
            for end, row in enumerate(rows, 1):
                id = row.get("trial_id", 0)
                details.append(self._of(row, stored.get(id), costs.get(id)))
                characters += len(details[-1]["exact_source"] or "")
                if characters >= SOURCE_CHARACTERS or end == len(rows):
                    yield _joined(flat.iloc[end - len(details) : end], details)
                    details, characters = [], 0

    def records(self, chunks: Iterable[pd.DataFrame]) -> Iterator[dict[str, Any]]:
        """For JSON, which also has `source`, for people to read."""
        for whole in self.added_to(chunks):
            keys = zip(whole["exact_source"], whole["source_hash"], whole["recipe"], strict=True)
            sources = [
                without_line_markers(exact) if exact else self._readable(source_hash, recipe)
                for exact, source_hash, recipe in keys
            ]
            flat = whole.assign(source=pd.Series(sources, whole.index, dtype=object))
            yield from to_dicts(to_records(flat, list(flat.columns)))

    def _of(
        self, row: Mapping[str, Any], stored: list[Any] | None, costs: Mapping[str, float] | None
    ) -> dict[str, Any]:
        if not stored:  # A shipped winner, which has only its finals.
            operation = self._built_in[row["op"]]
            manner = (row[key] for key in ("shape", "dtype", "layout", "batch", "epilogue"))
            work = map(float, operation.work(operation.problem(*manner)))
            stored = [False, None, None, None, None, "", "", None, *work]
        is_final, *first, description, definition, current, signature, flops, moved = stored
        trial = dict(zip(("time_us", "toolchain", "measured_at"), first, strict=True))
        adds_to_finals = is_final and any(row[name] != value for name, value in trial.items())
        is_generated = not row["stale"] and self._is_generated(row["recipe"], row["source_hash"])
        source = None if is_generated else self._source_of(row["source_hash"], row["recipe"])
        return {
            "first_trial": json.dumps(trial) if adds_to_finals else None,
            "costs": json.dumps(costs) if costs else None,
            "device_description": None if description in _ASSUMED else description,
            "definition": definition.removesuffix(STALE_MARK),
            "current_definition": current,
            "signature": None if row["op"] in self._built_in else signature,
            "exact_source": source,
            "flops": flops,
            "bytes": moved,  # Every row has it, so with it last, a short row has been cut off.
        }


def readable_source(
    source_of: Callable[[str, str], str | None], source_hash: str, recipe: str
) -> str | None:
    source = source_of(source_hash, recipe)
    return source and without_line_markers(source)


def _joined(flat: pd.DataFrame, details: list[dict[str, Any]]) -> pd.DataFrame:
    added = pd.DataFrame(details, index=flat.index, dtype=object)
    frame = flat[list(EXPORTED)].join(added.astype({"flops": float, "bytes": float}))
    # A shipped table may hold these rounded, and an import works them out again.
    return frame.assign(
        tflops=frame["flops"] / frame["time_us"] / 1e6,
        gb_per_s=frame["bytes"] / frame["time_us"] / 1e3,
        speedup=frame["peer_us"] / frame["time_us"],
    )


def _is_generated(recipe: str, source_hash: str) -> bool:
    """Even a fresh result may have other comments, or a template that has been renamed."""
    try:
        return Recipe.from_json(recipe).is_built_in and hash_built_in(recipe) == source_hash
    except AutotuneError:
        return False
