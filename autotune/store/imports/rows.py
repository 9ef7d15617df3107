"""Makes a database of checked records, so that one merge serves every kind of file."""

import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from autotune.store.database import Database
from autotune.store.imports.merge import FINALIST_COLUMNS, PROBLEM_COLUMNS, TRIAL_COLUMNS, merge

Row: TypeAlias = Mapping[str, Any]
"""A flat record with the columns of `details.py`, its `source`, and `finalist`: a row or None.
Its `costs` are a row or None too."""


def stage(rows: Sequence[Row], path: Path) -> None:
    """Rows that contradict earlier ones, as in exports pasted together, are merged in after."""
    with Database(path, create=True) as database:
        waiting = _insert(database, sorted(rows, key=lambda row: row["measured_at"]))
        while waiting:
            rest = path.with_suffix(".rest")
            with Database(rest, create=True) as others:
                waiting = _insert(others, waiting)
            merge(database, rest)
            rest.unlink()


def _insert(database: Database, rows: Sequence[Row]) -> list[Row]:
    """Gives back the rows that contradict one before them."""
    problems: dict[tuple[object, ...], int] = {}
    definitions: dict[str, str] = {}
    devices: dict[str, str] = {}
    variants, waiting = set(), []
    with database.transaction() as sql:
        for row in rows:
            key = tuple(row[column] for column in PROBLEM_COLUMNS)
            definition, description = row["current_definition"], row["device_description"]
            if (
                (key, row["variant_hash"]) in variants
                or definitions.setdefault(row["op"], definition) != definition
                or devices.setdefault(row["device"], description) != description
            ):
                waiting.append(row)
                continue
            variants.add((key, row["variant_hash"]))
            if key not in problems:
                problems[key] = _add_problem(sql, row)
            if row["source"]:
                _add(sql, "sources", row, ("source_hash", "source"))
            trial = _add(sql, "trials", row, TRIAL_COLUMNS, problem=problems[key])
            if costs := row["costs"]:
                _add(sql, "costs", costs, tuple(costs), trial=trial)
            if row["joules"]:
                _add(sql, "energies", row, ("joules", "peer_joules"), trial=trial)
            if finalist := row["finalist"]:
                _add(
                    sql, "finalists", finalist, FINALIST_COLUMNS, problem=problems[key], trial=trial
                )
    return waiting


def _add_problem(sql: sqlite3.Connection, row: Row) -> int:
    _add(sql, "devices", row, (), name=row["device"], description=row["device_description"])
    columns = (*PROBLEM_COLUMNS, "flops", "bytes")
    problem = _add(sql, "problems", row, columns, definition=row["current_definition"])
    if row["signature"]:
        _add(sql, "signatures", row, ("signature",), problem=problem)
    return problem


def _add(
    sql: sqlite3.Connection, table: str, row: Row, columns: Sequence[str], **others: object
) -> int:
    values = {column: row[column] for column in columns} | others
    cursor = sql.execute(
        f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))}) "
        "ON CONFLICT DO NOTHING",
        tuple(values.values()),
    )
    return cursor.lastrowid or 0
