"""What an export adds to a record, so that importing it loses nothing."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from autotune.catalog import built_in_operations
from autotune.includes import without_line_markers
from autotune.model.device import KNOWN_DEVICES
from autotune.model.trial import Recipe
from autotune.store.database import Database
from autotune.store.tables import EXPORTED, to_dicts

STALE_MARK = " (stale)"
"""Ends the definition of an imported trial whose changed file is on another machine."""

_STORED = """SELECT f.id IS NOT NULL, t.time_us, t.toolchain, t.measured_at, description,
        t.definition, p.definition, signature, flops, bytes
    FROM problems p JOIN trials t ON t.problem = p.id JOIN devices ON name = device
    LEFT JOIN finalists f ON trial = t.id LEFT JOIN signatures s ON s.problem = p.id
    WHERE p.id = ? AND variant_hash = ?"""


def with_details(
    flat: pd.DataFrame, database: Database, source_of: Callable[[str, str], str | None]
) -> pd.DataFrame:
    """The exported columns and more. What any installation can work out again is left empty."""
    built_in = built_in_operations()
    assumed = {json.dumps(asdict(device)) for device in KNOWN_DEVICES.values()}
    source_of = cache(source_of)

    def details(row: Mapping[str, Any]) -> dict[str, Any]:
        is_generated = not (row["stale"] or Path(Recipe.from_json(row["recipe"]).template).anchor)
        source = None if is_generated else source_of(row["source_hash"], row["recipe"])
        _, stored = database.select(_STORED, (row.get("problem_id"), row["variant_hash"]))
        if not stored:  # A shipped winner, which has only its finals.
            operation = built_in[row["op"]]
            manner = (row[key] for key in ("shape", "dtype", "layout", "batch", "epilogue"))
            work = map(float, operation.work(operation.problem(*manner)))
            stored = [(False, None, None, None, None, "", "", None, *work)]
        [(is_final, *first, description, definition, current, signature, flops, moved)] = stored
        trial = dict(zip(("time_us", "toolchain", "measured_at"), first, strict=True))
        adds_to_finals = is_final and any(row[name] != value for name, value in trial.items())
        return {
            "first_trial": json.dumps(trial) if adds_to_finals else None,
            "device_description": None if description in assumed else description,
            "definition": definition.removesuffix(STALE_MARK),
            "current_definition": current,
            "signature": None if row["op"] in built_in else signature,
            "exact_source": source,
            "flops": flops,
            "bytes": moved,  # Every row has it, so with it last, a short row has been cut off.
        }

    added = pd.DataFrame(map(details, to_dicts(flat)), index=flat.index, dtype=object)
    frame = flat[list(EXPORTED)].join(added.astype({"flops": float, "bytes": float}))
    # A shipped table may hold these rounded, and an import works them out again.
    return frame.assign(
        tflops=frame["flops"] / frame["time_us"] / 1e6,
        gb_per_s=frame["bytes"] / frame["time_us"] / 1e3,
        speedup=frame["peer_us"] / frame["time_us"],
    )


def with_sources(flat: pd.DataFrame, source_of: Callable[[str, str], str | None]) -> pd.DataFrame:
    """Adds `source`, for people to read."""

    @cache
    def readable(source_hash: str, recipe: str) -> str | None:
        source = source_of(source_hash, recipe)
        return source and without_line_markers(source)

    sources = list(map(readable, flat["source_hash"], flat["recipe"]))
    return flat.assign(source=pd.Series(sources, flat.index, dtype=object))
