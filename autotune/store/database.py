"""The SQLite file: opening it safely, and committing each result as it arrives."""

import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from autotune.codegen.catalog import Tunable
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.operation import Signature
from autotune.core.plan import Plan
from autotune.core.problem import Problem, format_shape
from autotune.core.trial import APART, Finalist, Recipe, Status, Trial, Variant, config_key
from autotune.store import schema

_BUSY_SECONDS = 60


def database_path(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("AUTOTUNE_DB") or "results/autotune.db").expanduser()


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def problem_key(problem: Problem, device: Device) -> dict[str, Any]:
    """The columns that identify a row of `problems`."""
    return {
        "op": problem.op,
        "shape": format_shape(problem.shape),
        "dtype": problem.dtype.name,
        "layout": problem.layout,
        "batch": problem.batch,
        "epilogue": problem.epilogue,
        "device": device.name,
    }


class StoredTrial(NamedTuple):
    trial: Trial
    is_final: bool
    measured_at: str


class Database:
    """It keeps SQLite's rollback journal, because WAL is unsafe on network file systems."""

    def __init__(self, path: Path, *, create: bool) -> None:
        """Without `create`, a missing or empty file reads as a database with nothing in it."""
        self.path = path
        with self._as_user_errors():
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = _connect(path if create or path.exists() else ":memory:")
        try:
            version = self._version()
            if version:
                self._check_length()
            self.is_blank = not version
            if not (create or version):
                self._connection.close()
                self._connection = _connect(":memory:")
            if version < schema.VERSION:
                self._upgrade(in_file=create or not version)
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with closing(self._connection):
            if damage := self._damage_behind(error):
                raise AutotuneError(f"{self.path} is damaged: {damage}") from error

    def select(self, sql: str, parameters: Sequence[object] = ()) -> tuple[list[str], list[Any]]:
        """Column names and rows."""
        with self._as_user_errors():
            cursor = self._connection.execute(sql, parameters)
            return [column[0] for column in cursor.description], cursor.fetchall()

    def define(self, function: Callable[..., str | None]) -> None:
        """Lets SQL call the function by its name."""
        self._connection.create_function(function.__name__, -1, function, deterministic=True)

    @contextmanager
    def attached(self, path: Path, name: str) -> Iterator[None]:
        """Lets SQL read another database, which cannot be written, as `name.table`."""
        with self._as_user_errors():
            self._connection.execute("ATTACH ? AS ?", (f"{path.absolute().as_uri()}?mode=ro", name))
            try:
                yield
            finally:
                self._connection.execute("DETACH ?", (name,))

    def devices(self) -> dict[str, Device]:
        _, rows = self.select("SELECT name, description FROM devices")
        return {name: Device(**json.loads(description)) for name, description in rows}

    def add_problem(
        self, device: Device, tunable: Tunable, problem: Problem, timing: str = APART
    ) -> int:
        """Gives the problem's id."""
        flops, moved = map(float, tunable.operation.work(problem))
        facts = {"flops": flops, "bytes": moved, "definition": tunable.definition}
        with self.transaction():
            self._upsert(
                "devices", {"name": device.name}, {"description": json.dumps(asdict(device))}
            )
            signature = tunable.operation.signature(problem)
            self._redefine(tunable, problem, signature)
            key = problem_key(problem, device) | {"timing": timing}
            problem_id = self._upsert("problems", key, facts)
            self._upsert("signatures", {"problem": problem_id}, {"signature": signature.to_json()})
            return problem_id

    def _redefine(self, tunable: Tunable, problem: Problem, signature: Signature) -> None:
        """An operation that was made for one problem leaves those alone that are called alike."""
        redefine = "UPDATE problems SET definition = ? WHERE "
        if isinstance(tunable.origin, str):
            self._connection.execute(redefine + "op = ?", (tunable.definition, problem.op))
            return
        find = """SELECT id, signature FROM problems JOIN signatures ON problem = id
            WHERE op = ? AND dtype = ?"""
        for id, stored in self.select(find, (problem.op, problem.dtype.name))[1]:
            if not signature.is_called_like(Signature.from_json(stored)):
                self._connection.execute(redefine + "id = ?", (tunable.definition, id))

    def add_trial(self, problem: int, trial: Trial) -> None:
        """Replaces any earlier trial of the same variant, and takes it out of the finals."""
        variant = trial.variant
        source = {"source": variant.source}
        outcome = {
            "family": variant.family,
            "config": config_key(variant.config),
            "source_hash": variant.source_hash,
            "plan": variant.plan.to_json(),
            "recipe": variant.recipe.to_json(),
            "toolchain": trial.toolchain,
            "status": trial.status.value,
            "message": trial.message,
            "time_us": trial.time_us,
            "error": trial.error,
            "registers": trial.registers,
            "measured_at": _now(),
        }
        with self.transaction():
            self._upsert("sources", {"source_hash": variant.source_hash}, source)
            find = "SELECT definition FROM problems WHERE id = ?"
            [(outcome["definition"],)] = self.select(find, (problem,))[1]
            key = {"problem": problem, "variant_hash": variant.identity}
            trial_id = self._upsert("trials", key, outcome)
            costs = {name: getattr(trial, name) for name in schema.COSTS}
            self._upsert("costs", {"trial": trial_id}, costs)
            self._connection.execute("DELETE FROM finalists WHERE trial = ?", (trial_id,))
            if trial.status is not Status.OK:
                self._connection.execute("DELETE FROM energies WHERE trial = ?", (trial_id,))

    def update_recipe(self, problem: int, variant: Variant) -> None:
        with self.transaction() as connection:
            connection.execute(
                "UPDATE trials SET recipe = ? WHERE problem = ? AND variant_hash = ?",
                (variant.recipe.to_json(), problem, variant.identity),
            )

    def latest_finalist(self) -> int:
        return int(self.select("SELECT coalesce(max(id), 0) FROM finalists")[1][0][0])

    def add_finals(self, problem: int, finalists: Sequence[Finalist], replaces_up_to: int) -> None:
        """Finals that another run held in the meantime stay: these did not compete with them."""
        with self.transaction() as connection:
            if finalists:
                outdated = "DELETE FROM finalists WHERE problem = ? AND id <= ?"
                connection.execute(outdated, (problem, replaces_up_to))
            for finalist in finalists:
                timing = (finalist.time_us, finalist.spread, finalist.peer, finalist.peer_us)
                circumstances = ("; ".join(finalist.warnings), finalist.trial.toolchain, _now())
                connection.execute(
                    """INSERT OR REPLACE INTO finalists (problem, trial, time_us, spread, peer,
                           peer_us, warning, toolchain, measured_at)
                       SELECT problem, id, ?, ?, ?, ?, ?, ?, ? FROM trials
                       WHERE problem = ? AND variant_hash = ? AND status = 'ok'""",
                    (*timing, *circumstances, problem, finalist.trial.variant.identity),
                )
            self._replace_energies(problem, [f for f in finalists if f.joules])

    def _replace_energies(self, problem: int, finalists: Sequence[Finalist]) -> None:
        if finalists:
            outdated = (
                "DELETE FROM energies WHERE trial IN (SELECT id FROM trials WHERE problem = ?)"
            )
            self._connection.execute(outdated, (problem,))
        self._connection.executemany(
            """INSERT INTO energies SELECT id, ?, ? FROM trials
               WHERE problem = ? AND variant_hash = ? AND status = 'ok'""",
            [(f.joules, f.peer_joules, problem, f.trial.variant.identity) for f in finalists],
        )

    def trials(self, problem: int) -> list[StoredTrial]:
        """Each trial of the problem as it is now defined."""
        _, rows = self.select(
            """SELECT family, config, recipe, source, plan, coalesce(f.toolchain, t.toolchain),
                   status, message, t.time_us, error, registers, compile_seconds, f.id IS NOT NULL,
                   coalesce(f.measured_at, t.measured_at)
               FROM trials t JOIN sources USING (source_hash)
               LEFT JOIN finalists f ON f.trial = t.id
               JOIN problems p ON p.id = t.problem AND p.definition = t.definition
               LEFT JOIN costs c ON c.trial = t.id
               WHERE t.problem = ? ORDER BY t.id""",
            (problem,),
        )
        trials = []
        for family, config, recipe, source, plan, toolchain, status, *outcome, final, at in rows:
            variant = Variant(
                family, json.loads(config), Recipe.from_json(recipe), source, Plan.from_json(plan)
            )
            trial = Trial(variant, toolchain, Status(status), *outcome)
            trials.append(StoredTrial(trial, bool(final), at))
        return trials

    def costs(self, trials: Iterable[int]) -> dict[int, dict[str, float]]:
        """For each of these trials, those of `schema.COSTS` that were measured."""
        find = f"SELECT trial, {', '.join(schema.COSTS)} FROM costs WHERE trial IN ({{}})"
        _, rows = self.select(find.format(", ".join(map(str, trials))))
        return {
            trial: {n: s for n, s in zip(schema.COSTS, seconds, strict=True) if s is not None}
            for trial, *seconds in rows
        }

    def _upsert(self, table: str, key: Mapping[str, object], values: Mapping[str, object]) -> int:
        row = {**key, **values}
        self._connection.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET "
            + ", ".join(f"{column} = excluded.{column}" for column in values),
            tuple(row.values()),
        )
        find = f"SELECT rowid FROM {table} WHERE " + " AND ".join(f"{column} = ?" for column in key)
        return int(self._connection.execute(find, tuple(key.values())).fetchone()[0])

    def _version(self) -> int:
        """Refuses, before anything is written, a file that is not ours or that is too new."""
        _, [(application, version, tables)] = self.select(
            """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
               FROM pragma_application_id, pragma_user_version"""
        )
        if application != schema.APPLICATION_ID and (application or version or tables):
            raise AutotuneError(f"{self.path} is not an autotune database")
        if version > schema.VERSION:
            raise AutotuneError(
                f"{self.path} was written by a newer autotune (schema {version}; this one reads up "
                f"to {schema.VERSION}): upgrade, or give another --db"
            )
        return int(version) if tables else 0

    def _check_length(self) -> None:
        """SQLite notices a missing page, but reads the missing end of the last one as zeros."""
        with self._as_user_errors(), self._connection:
            self._connection.execute("BEGIN")  # Once it has read, no run can write until it ends.
            _, [(pages, size)] = self.select("SELECT * FROM pragma_page_count, pragma_page_size")
            length = self.path.stat().st_size
        if length % size and length < pages * size:
            raise AutotuneError(
                f"{self.path} is cut short: it has {length:,} of its {pages * size:,} bytes; "
                "copy it again, or save what is left with sqlite3's .recover"
            )

    def _damage_behind(self, error: BaseException | None) -> str | None:
        """SQLite keeps no checksum of a row, so damage first shows as a value that is not valid."""
        if isinstance(error, json.JSONDecodeError):
            return "a row's JSON is malformed"
        if not isinstance(error, TypeError | ValueError | LookupError):
            return None
        _, [(finding,)] = self.select("PRAGMA main.integrity_check(1)")
        return None if finding == "ok" else str(finding).splitlines()[-1]

    def _upgrade(self, *, in_file: bool) -> None:
        """A reader leaves an older file as it is: its temporary tables hide the file's."""
        if not in_file:
            for statement in itertools.chain(*schema.VERSIONS[self._version() :]):
                if not statement.startswith(("CREATE INDEX", "DROP")):
                    temporary = statement.replace("CREATE TABLE", "CREATE TEMP TABLE", 1)
                    with self._as_user_errors():
                        self._connection.execute(temporary)
            return
        with self.transaction() as connection:  # Another run may have got there first.
            for statement in itertools.chain(*schema.VERSIONS[self._version() :]):
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {schema.VERSION}")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._as_user_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    @contextmanager
    def _as_user_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise AutotuneError(f"cannot use the database {self.path}: {error}") from error


def _connect(path: Path | str) -> sqlite3.Connection:
    name = path.absolute().as_uri() if isinstance(path, Path) else path
    return sqlite3.connect(name, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
