"""Checks a database that came from elsewhere, before any of it is merged."""

import json
from collections.abc import Iterator
from pathlib import Path

from autotune.core.device import Device
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.core.operation import Signature
from autotune.core.problem import parse_shape
from autotune.core.trial import TIMINGS, Status, hash_source, hash_variant
from autotune.store.database import Database
from autotune.store.schema import COSTS

MISMATCH = "variant_hash does not match the family, config, source and plan"

_IS_TIME = "(typeof(time_us) = 'real' AND time_us > 0 AND time_us < 9e999)"
_IS_RECIPE = """CASE WHEN json_valid(recipe) THEN json_type(recipe, '$.template') IS 'text'
    AND json_type(recipe, '$.constants') IS 'object' END"""
# For each table, what every row must satisfy, and what is said of one that does not.
_RULES = {
    "problems": {
        "device IN (SELECT name FROM devices)": "its device is missing",
        f"dtype IN {tuple(DTYPES)}": "its dtype is unknown",
        f"timing IN {TIMINGS}": "its timing is unknown",
    },
    "sources": {"hash_source(source) = source_hash": "source_hash does not match the source"},
    "trials": {
        "problem IN (SELECT id FROM problems)": "its problem is missing",
        f"status IN {tuple(status.value for status in Status)}": "its status is unknown",
        f"status != 'ok' OR {_IS_TIME}": "it passed, but has no time",
        _IS_RECIPE: "its recipe is malformed",
        "hash_variant(family, config, source_hash, plan) = variant_hash": MISMATCH,
    },
    "finalists": {
        "(SELECT status FROM trials WHERE id = trial) = 'ok'": "its trial has not passed",
        _IS_TIME: "it has no time",
    },
    "energies": {"typeof(joules) = 'real' AND joules > 0 AND joules < 9e999": "it has no energy"},
    "costs": {f"coalesce({c} BETWEEN 0 AND 1e99, 1)": f"its {c} is no time" for c in COSTS},
}


def audit(database: Database) -> None:
    database.define(hash_source)
    database.define(hash_variant)
    for fault in _faults(database):
        raise AutotuneError(f"{database.path}, {fault}")


def templates_of(database: Database) -> list[Path]:
    _, rows = database.select("SELECT DISTINCT json_extract(recipe, '$.template') FROM trials")
    return [Path(template) for (template,) in rows]


def _faults(database: Database) -> Iterator[str]:
    for table, rules in _RULES.items():
        cases = " ".join(f"WHEN ({rule}) IS NOT 1 THEN '{why}'" for rule, why in rules.items())
        find = f"SELECT rowid, CASE {cases} END AS why FROM {table} WHERE why IS NOT NULL LIMIT 1"
        for row, why in database.select(find)[1]:
            yield f"row {row} of {table}: {why}"
    for table, column, read in (
        ("devices", "description", lambda text: Device(**json.loads(text))),
        ("problems", "shape", parse_shape),
        ("signatures", "signature", Signature.from_json),
    ):
        for row, text in database.select(f"SELECT rowid, {column} FROM {table}")[1]:
            try:
                read(text)
            except (AutotuneError, KeyError, TypeError, ValueError):
                yield f"row {row} of {table}: its {column} is malformed"
