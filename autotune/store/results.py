"""Reads trials and winners, from a database and from the results that ship with the package.

Frames here are flat, as in SQL and CSV: `shape` is `2x3`; `config`, `recipe` and `plan` are JSON.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import pandas as pd

from autotune.errors import AutotuneError, unknown
from autotune.model.device import Device
from autotune.model.problem import Problem
from autotune.model.trial import Recipe, Variant
from autotune.rendering import is_stale, render
from autotune.store.database import Database, problem_key
from autotune.store.ranking import PROBLEM_KEY, best
from autotune.store.tables import conform, read_csv, stack

SHIPPED = files("autotune.results")

_VARIANT_KEY = [*PROBLEM_KEY, "variant_hash"]
_COLUMNS = f"""{", ".join(_VARIANT_KEY)}, family, config, source_hash, recipe, plan,
    status, message, error, registers, t.definition != p.definition AS stale,
    flops, bytes, spread, peer, peer_us, warning, f.id IS NULL AS provisional,
    coalesce(f.time_us, t.time_us) AS time_us, coalesce(f.toolchain, t.toolchain) AS toolchain,
    coalesce(f.measured_at, t.measured_at) AS measured_at, p.id AS problem_id"""
# CROSS JOIN fixes SQLite's order of loops: a million trials are never scanned for a few finalists.
_FINALISTS = (
    "problems p CROSS JOIN finalists f ON f.problem = p.id CROSS JOIN trials t ON trial = t.id"
)
_TRIALS = "problems p CROSS JOIN trials t ON t.problem = p.id LEFT JOIN finalists f ON trial = t.id"


@dataclass(frozen=True)
class Selection:
    """Each field that is set must match."""

    device: str | None = None
    op: str | None = None
    shape: str | None = None
    dtype: str | None = None
    layout: str | None = None
    batch: int | None = None
    epilogue: str | None = None
    family: str | None = None

    @staticmethod
    def of(problem: Problem, device: Device) -> "Selection":
        return Selection(**problem_key(problem, device))

    def conditions(self) -> dict[str, object]:
        return {column: value for column, value in vars(self).items() if value is not None}


def match_device(text: str, names: Iterable[str]) -> str:
    """The one stored device whose name is, or else contains, `text`."""
    known = sorted(set(names))
    exact = [name for name in known if name.lower() == text.lower()]
    found = exact or [name for name in known if text.lower() in name.lower()]
    if not found:
        raise unknown("GPU", text, known)
    if len(found) > 1:
        raise AutotuneError(f"{text!r} matches several devices: {', '.join(found)}")
    return found[0]


class Results:
    def __init__(self, database: Database, *, with_shipped: bool) -> None:
        self._database = database
        tables = [f for f in SHIPPED.iterdir() if with_shipped and f.name.startswith("winners-")]
        self._shipped = stack([read_csv(table.read_text()) for table in tables])
        self._is_stale = cache(lambda hash, recipe: is_stale(Recipe.from_json(recipe), hash))

    def names(self, column: str) -> set[str]:
        """The devices, operations, layouts or epilogues that have results."""
        _, rows = self._database.select(f"SELECT DISTINCT {column} FROM problems")
        return {name for (name,) in rows} | set(self._shipped[column])

    def trials(self, selection: Selection) -> pd.DataFrame:
        """Every trial. A finalist has its time from the finals."""
        return stack([self._read(_TRIALS, selection), self.shipped(selection)])

    def winners(self, selection: Selection) -> pd.DataFrame:
        finalists = self._read(_FINALISTS, selection)
        settled = set(finalists.loc[~finalists["stale"], "problem_id"])
        where, values = _where(replace(selection, family=None))
        _, problems = self._database.select(f"SELECT id FROM problems WHERE {where}", values)
        unsettled = ", ".join(str(problem) for (problem,) in problems if problem not in settled)
        provisional = self._read(_TRIALS, selection, f"p.id IN ({unsettled}) AND status = 'ok'")
        return best(stack([finalists, provisional, self.shipped(selection)]))

    def trials_of(self, selection: Selection, variants: Collection[Variant]) -> pd.DataFrame:
        stored = self._read(_TRIALS, selection)
        return stored[stored["variant_hash"].isin([variant.identity for variant in variants])]

    def winner_among(self, selection: Selection, variants: Collection[Variant]) -> pd.DataFrame:
        """The best of these variants in the database; one row, or none."""
        trials = self.trials_of(selection, variants)
        return best(trials[trials["status"] == "ok"])

    def shipped(self, selection: Selection) -> pd.DataFrame:
        """The shipped winners, but for those that have since been re-timed or failed here."""
        frame = self._shipped
        for column, value in selection.conditions().items():
            frame = frame[frame[column] == value]
        matches = " AND ".join(f"{column} = ?" for column in _VARIANT_KEY)
        retried = f"SELECT 1 FROM {_TRIALS} WHERE {matches} AND (f.id OR status != 'ok')"
        keys = frame[_VARIANT_KEY].itertuples(index=False, name=None)
        standing = [not self._database.select(retried, key)[1] for key in keys]
        return self._with_staleness(frame[pd.Series(standing, frame.index, dtype=bool)])

    def source(self, source_hash: str, recipe: str) -> str | None:
        """The CUDA that was measured. Shipped winners have it for as long as they are fresh."""
        find = "SELECT source FROM sources WHERE source_hash = ?"
        for (source,) in self._database.select(find, (source_hash,))[1]:
            return str(source)
        return None if self._is_stale(source_hash, recipe) else render(Recipe.from_json(recipe))

    def _read(self, tables: str, selection: Selection, condition: str = "1") -> pd.DataFrame:
        where, values = _where(selection)
        columns, rows = self._database.select(
            f"SELECT {_COLUMNS} FROM {tables} WHERE {where} AND {condition}",
            values,
        )
        frame = conform(pd.DataFrame(rows, columns=columns))
        frame["tflops"] = frame.pop("flops").astype(float) / frame["time_us"] / 1e6
        frame["gb_per_s"] = frame.pop("bytes").astype(float) / frame["time_us"] / 1e3
        frame["speedup"] = frame["peer_us"] / frame["time_us"]
        frame["provisional"] &= frame["status"] == "ok"
        return self._with_staleness(frame)

    def _with_staleness(self, frame: pd.DataFrame) -> pd.DataFrame:
        stale = map(self._is_stale, frame["source_hash"], frame["recipe"])
        return frame.assign(stale=frame["stale"] | pd.Series(list(stale), frame.index, dtype=bool))


def _where(selection: Selection) -> tuple[str, list[object]]:
    conditions = selection.conditions()
    return " AND ".join(["1", *(f"{c} = ?" for c in conditions)]), list(conditions.values())
