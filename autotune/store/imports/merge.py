"""Merges one database into another, in SQL. In each conflict the later measurement stays.

Each conflict is settled by comparing the two rows alone, never by which side holds them. That is
what makes a merge repeatable, and its order immaterial. There is one exception, as a variant has
only one verdict: if three files hold its finals, a later failure and a still later pass, the finals
stay only if the pass arrives before the failure.
"""

import json
import sqlite3
from dataclasses import asdict, dataclass
from pathlib import Path

from autotune.core.device import KNOWN_DEVICES
from autotune.core.trial import CHAINED
from autotune.store.database import Database
from autotune.store.schema import COSTS

PROBLEM_COLUMNS = ("op", "shape", "dtype", "layout", "batch", "epilogue", "device", "timing")
TRIAL_COLUMNS = (
    *("variant_hash", "family", "config", "source_hash", "plan", "recipe", "definition"),
    *("toolchain", "status", "message", "time_us", "error", "registers", "measured_at"),
)
FINALIST_COLUMNS = ("time_us", "spread", "peer", "peer_us", "warning", "toolchain", "measured_at")


@dataclass(frozen=True)
class Tally:
    """What became of a file's trials."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0


def count_trials(database: Database) -> int:
    return int(database.select("SELECT count(*) FROM trials")[1][0][0])


def merge(target: Database, source: Path) -> Tally:
    """One transaction. The source must have been checked."""
    with target.attached(source, "theirs"), target.transaction() as sql:
        _view_their_problems(sql)
        _merge_devices(sql)
        _merge_problems(sql)
        _merge_sources(sql)
        _merge_trials(sql)
        _merge_finalists(sql)
        if _they_have(sql, "energies"):
            _merge_energies(sql)
        _merge_costs(sql)
        [(total, added, changed)] = sql.execute(
            "SELECT count(*), count(*) - count(ours), total(wins OR final_wins) FROM pairs"
        )
        sql.execute("DROP TABLE temp.pairs")
        sql.execute("DROP TABLE temp.places")
        sql.execute("DROP VIEW temp.their_problems")
    return Tally(added, int(changed) - added, total - int(changed))


def _view_their_problems(sql: sqlite3.Connection) -> None:
    """Before schema 3, everything was timed back to back."""
    [(version,)] = sql.execute("PRAGMA theirs.user_version")
    columns = "*" if version >= 3 else f"*, '{CHAINED}' AS timing"
    sql.execute(f"CREATE TEMP VIEW their_problems AS SELECT {columns} FROM theirs.problems")


def _merge_devices(sql: sqlite3.Connection) -> None:
    sql.execute("INSERT OR IGNORE INTO main.devices SELECT name, description FROM theirs.devices")
    disputed = """SELECT name, o.description, t.description FROM main.devices o
        JOIN theirs.devices t USING (name) WHERE o.description != t.description"""
    for name, ours, theirs in sql.execute(disputed).fetchall():
        # What a device said of itself beats what this release assumes of it.
        assumed = json.dumps(asdict(KNOWN_DEVICES[name])) if name in KNOWN_DEVICES else None
        our_claim = (ours != assumed, _last_measured(sql, "main", "device", name), ours)
        if (theirs != assumed, _last_measured(sql, "theirs", "device", name), theirs) > our_claim:
            sql.execute("UPDATE main.devices SET description = ? WHERE name = ?", (theirs, name))


def _merge_problems(sql: sqlite3.Connection) -> None:
    """Leaves `places`: our id for each of their problems."""
    disputed = """SELECT op, o.definition, t.definition
        FROM (SELECT DISTINCT op, definition FROM main.problems) o
        JOIN (SELECT DISTINCT op, definition FROM theirs.problems) t USING (op)
        WHERE o.definition != t.definition"""
    definitions = {
        op: max(
            (_last_measured(sql, "main", "op", op), ours),
            (_last_measured(sql, "theirs", "op", op), theirs),
        )[1]
        for op, ours, theirs in sql.execute(disputed).fetchall()
    }
    key = ", ".join(PROBLEM_COLUMNS)
    sql.execute(
        f"""INSERT OR IGNORE INTO main.problems ({key}, flops, bytes, definition)
            SELECT {key}, flops, bytes, definition FROM their_problems ORDER BY id"""
    )
    sql.execute("CREATE TEMP TABLE places (theirs INTEGER PRIMARY KEY, ours INTEGER UNIQUE)")
    sql.execute(
        f"""INSERT INTO places
            SELECT t.id, o.id FROM their_problems t JOIN main.problems o USING ({key})"""
    )
    # An operation's work and tensors go with its definition.
    redefined = """SELECT ours FROM places JOIN theirs.problems t ON t.id = theirs
        JOIN main.problems o ON o.id = ours WHERE t.op = :op AND t.definition = :definition
        AND o.definition != :definition"""
    for op, definition in definitions.items():
        for statement in (
            f"DELETE FROM main.signatures WHERE problem IN ({redefined})",
            f"""UPDATE main.problems SET (flops, bytes) = (
                    SELECT t.flops, t.bytes FROM places JOIN theirs.problems t ON t.id = theirs
                    WHERE ours = problems.id
                ) WHERE id IN ({redefined})""",
            """UPDATE main.problems SET definition = :definition
               WHERE op = :op AND definition != :definition""",
        ):
            sql.execute(statement, {"op": op, "definition": definition})
    if _they_have(sql, "signatures"):
        sql.execute(
            """INSERT OR IGNORE INTO main.signatures
               SELECT ours, signature FROM theirs.signatures JOIN places ON theirs = problem"""
        )


def _last_measured(sql: sqlite3.Connection, side: str, column: str, name: str) -> tuple[str, bool]:
    """When a device or an operation was last measured, and whether it was redefined since."""
    rows = sql.execute(
        f"""SELECT {_last_verified("t", "f")}, t.definition != p.definition FROM {side}.problems p
            CROSS JOIN {side}.trials t ON t.problem = p.id
            LEFT JOIN {side}.finalists f ON f.trial = t.id
            WHERE p.{column} = ? ORDER BY 1 DESC, 2 LIMIT 1""",
        (name,),
    ).fetchall()
    return rows[0] if rows else ("", False)


def _merge_sources(sql: sqlite3.Connection) -> None:
    """Sources of one hash differ only in line markers and blank lines. The fuller one stays."""
    sql.execute(
        """INSERT INTO main.sources SELECT source_hash, source FROM theirs.sources WHERE true
           ON CONFLICT (source_hash) DO UPDATE SET source = excluded.source
           WHERE (length(excluded.source), excluded.source) > (length(source), source)"""
    )


def _merge_trials(sql: sqlite3.Connection) -> None:
    """Leaves `pairs`: each of their trials, ours of the same variant, and whether theirs wins."""
    sql.execute(
        """CREATE TEMP TABLE pairs (theirs INTEGER PRIMARY KEY, ours INTEGER, problem INTEGER,
               wins INTEGER, final_wins INTEGER DEFAULT 0)"""
    )
    sql.execute(
        f"""INSERT INTO pairs (theirs, ours, problem, wins)
            SELECT t.id, o.id, places.ours,
                o.id IS NULL OR {_trial_rank("t", "tf", "o")} > {_trial_rank("o", "f", "t")}
            FROM theirs.trials t CROSS JOIN places ON places.theirs = t.problem
            LEFT JOIN main.trials o ON o.problem = places.ours AND o.variant_hash = t.variant_hash
            LEFT JOIN theirs.finalists tf ON tf.trial = t.id
            LEFT JOIN main.finalists f ON f.trial = o.id"""
    )
    for table in ("finalists", "energies"):
        sql.execute(
            f"""DELETE FROM main.{table} WHERE trial IN (
                    SELECT o.id FROM pairs CROSS JOIN main.trials o ON o.id = ours
                    CROSS JOIN theirs.trials t ON t.id = theirs
                    WHERE wins AND (t.status != 'ok' OR t.definition != o.definition))"""
        )
    columns = ", ".join(TRIAL_COLUMNS)
    sql.execute(
        f"""INSERT OR REPLACE INTO main.trials (id, problem, {columns})
            SELECT ours, pairs.problem, {columns}
            FROM pairs CROSS JOIN theirs.trials t ON t.id = theirs WHERE wins ORDER BY theirs"""
    )


def _merge_finalists(sql: sqlite3.Connection) -> None:
    """Finals count for as long as the trial that stands has passed against the same reference."""
    joined = """theirs.finalists tf CROSS JOIN pairs ON pairs.theirs = tf.trial
        CROSS JOIN theirs.trials t ON t.id = tf.trial
        CROSS JOIN main.trials o ON o.problem = pairs.problem AND o.variant_hash = t.variant_hash"""
    sql.execute(
        f"""UPDATE pairs SET final_wins = 1 WHERE theirs IN (
                SELECT t.id FROM {joined} LEFT JOIN main.finalists f ON f.trial = o.id
                WHERE o.status = 'ok' AND o.definition = t.definition
                AND (f.id IS NULL OR {_finalist_rank("tf")} > {_finalist_rank("f")}))"""
    )
    sql.execute(
        f"""INSERT OR REPLACE INTO main.finalists (problem, trial, {", ".join(FINALIST_COLUMNS)})
            SELECT o.problem, o.id, {", ".join(f"tf.{column}" for column in FINALIST_COLUMNS)}
            FROM {joined} WHERE final_wins ORDER BY tf.id"""
    )


def _merge_energies(sql: sqlite3.Connection) -> None:
    """Where both sides have one, it goes with the later verdict or finals."""
    sql.execute(
        """INSERT OR REPLACE INTO main.energies
           SELECT o.id, e.joules, e.peer_joules FROM theirs.energies e
           CROSS JOIN pairs ON pairs.theirs = e.trial CROSS JOIN theirs.trials t ON t.id = e.trial
           CROSS JOIN main.trials o ON o.problem = pairs.problem AND o.variant_hash = t.variant_hash
           WHERE o.status = 'ok' AND o.definition = t.definition
           AND (wins OR final_wins OR o.id NOT IN (SELECT trial FROM main.energies))"""
    )


def _merge_costs(sql: sqlite3.Connection) -> None:
    """They belong to one measurement, so they come and go with their trial."""
    sql.execute("DELETE FROM main.costs WHERE trial IN (SELECT ours FROM pairs WHERE wins)")
    if _they_have(sql, "costs"):
        sql.execute(
            f"""INSERT OR IGNORE INTO main.costs SELECT o.id, {", ".join(COSTS)} FROM theirs.costs c
                CROSS JOIN pairs ON pairs.theirs = c.trial
                CROSS JOIN theirs.trials t ON t.id = c.trial CROSS JOIN main.trials o
                ON o.problem = pairs.problem AND o.variant_hash = t.variant_hash
                WHERE o.measured_at = t.measured_at AND o.time_us IS t.time_us"""
        )


def _they_have(sql: sqlite3.Connection, table: str) -> bool:
    return bool(
        sql.execute("SELECT 1 FROM theirs.sqlite_master WHERE name = ?", (table,)).fetchall()
    )


def _last_verified(trial: str, finalist: str) -> str:
    return f"max({trial}.measured_at, coalesce({finalist}.measured_at, ''))"


def _trial_rank(trial: str, finalist: str, other: str) -> str:
    """The later verdict; within one second the failure, and then the trial that began earlier."""
    ties = _ties(trial, "definition", "status", "error", "registers", "toolchain", "message")
    verdict = f"{_last_verified(trial, finalist)}, {trial}.status != 'ok'"
    return f"({verdict}, {other}.measured_at, {ties})"


def _finalist_rank(finalist: str) -> str:
    return f"({finalist}.measured_at, {_ties(finalist, *FINALIST_COLUMNS)})"


def _ties(row: str, *columns: str) -> str:
    """A time beats a rounded copy of itself. Past that, any order does that is always the same."""
    values = (f"coalesce({row}.{column}, -1)" for column in ("time_us", *columns))
    return ", ".join([f"coalesce(length({row}.time_us), 0)", *values])
