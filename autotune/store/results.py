"""Reads trials and winners, from a database and from the results that ship with the package.

Frames here are flat, as in SQL and CSV: `shape` is `2x3`; `config`, `recipe` and `plan` are JSON.
A row is `retired` if it is stale and cannot serve, or if today's variant has replaced it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from autotune.codegen.source import generated_source
from autotune.codegen.step_file import DEFINITION
from autotune.core.device import H100, KNOWN_DEVICES, Device
from autotune.core.errors import AutotuneError, unknown
from autotune.core.operation import Signature
from autotune.core.problem import Kind, Problem
from autotune.core.trial import NO_EDGE_CASES, Status, Variant
from autotune.store.database import Database, problem_key
from autotune.store.ranking import PROBLEM_KEY, best
from autotune.store.schema import IS_WRONG
from autotune.store.shipped import read_hashes, read_winners
from autotune.store.staleness import Row, Staleness, Today
from autotune.store.successors import Successors
from autotune.store.tables import conform, stack

_VARIANT_KEY = [*PROBLEM_KEY, "variant_hash"]
_CHECKED = [
    *(*_VARIANT_KEY, "family", "config", "source_hash", "recipe", "plan"),
    *("status", "provisional", "measured_at", "timing"),
]
_TIME_US = "coalesce(f.time_us, t.time_us)"
_COLUMNS = f"""{", ".join(_VARIANT_KEY)}, family, config, source_hash, recipe, plan,
    status, CASE WHEN f.id THEN '' ELSE message END AS message, error, registers,
    t.definition != p.definition AS stale, f.id IS NULL AND status = 'ok' AS provisional,
    flops / {_TIME_US} / 1e6 AS tflops, bytes / {_TIME_US} / 1e3 AS gb_per_s,
    peer_us / {_TIME_US} AS speedup, timing, joules, peer_joules, spread, peer, peer_us, warning,
    {_TIME_US} AS time_us, coalesce(f.toolchain, t.toolchain) AS toolchain,
    coalesce(f.measured_at, t.measured_at) AS measured_at, p.id AS problem_id, t.id AS trial_id"""
# CROSS JOIN fixes SQLite's order of loops: a million trials are never scanned for a few finalists.
_FINALISTS = """problems p CROSS JOIN finalists f ON f.problem = p.id
    CROSS JOIN trials t ON f.trial = t.id LEFT JOIN energies e ON e.trial = t.id"""
_TRIALS = """problems p CROSS JOIN trials t ON t.problem = p.id
    LEFT JOIN finalists f ON f.trial = t.id LEFT JOIN energies e ON e.trial = t.id"""
_TRIALS_BY_ID = """trials t CROSS JOIN problems p ON t.problem = p.id
    LEFT JOIN finalists f ON f.trial = t.id LEFT JOIN energies e ON e.trial = t.id"""
_WITH_ENERGY = """energies e CROSS JOIN trials t ON e.trial = t.id
    CROSS JOIN problems p ON t.problem = p.id LEFT JOIN finalists f ON f.trial = t.id"""
# Timed the other way, a kernel is another row. Being found wrong there counts here too.
_MAY_WIN = f"""status = 'ok' AND NOT EXISTS (
    SELECT 1 FROM problems q CROSS JOIN trials u ON u.problem = q.id
    WHERE {" AND ".join(f"q.{column} = p.{column}" for column in PROBLEM_KEY)} AND q.id != p.id
    AND u.family = t.family AND u.config = t.config AND u.{IS_WRONG}
    AND u.measured_at >= coalesce(f.measured_at, t.measured_at))"""


class ProblemKey(NamedTuple):
    """A problem on a device, as the store spells it."""

    device: str
    op: str
    shape: str
    dtype: str
    layout: str
    batch: int
    epilogue: str

    @staticmethod
    def of(record: Mapping[Any, Any]) -> "ProblemKey":
        return ProblemKey(*(record[column] for column in PROBLEM_KEY))

    @property
    def kind(self) -> Kind:
        return Kind(self.op, self.dtype, self.layout, self.batch > 1, self.epilogue)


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
    timing: str | None = None
    any_step: tuple[str, ...] = ()
    """The epilogue must have one of these."""

    @staticmethod
    def of(problem: Problem, device: Device, timing: str) -> "Selection":
        return Selection(**problem_key(problem, device), timing=timing)

    def conditions(self) -> dict[str, object]:
        """The columns that must have one value."""
        return {
            c: value for c, value in vars(self).items() if value is not None and c != "any_step"
        }


def match_device(text: str, names: Iterable[str], own: Collection[str] = ()) -> str:
    """The one device whose name is, or else contains, `text`. `own` ones and the H100 go first."""
    known = sorted(set(names))
    found = [name for name in known if text.lower() in name.lower()]
    exact = [name for name in found if name.lower() == text.lower()]
    found = exact or [name for name in found if name in (*own, H100.name)] or found
    if not found:
        raise unknown("GPU", text, known)
    if len(found) > 1:
        raise AutotuneError(f"{text!r} matches several devices: {', '.join(found)}")
    return found[0]


class Results:
    def __init__(self, database: Database, *, with_shipped: bool, objective: str = "time") -> None:
        self._database, self._objective = database, objective
        self._shipped = (read_winners() if with_shipped else stack([])).assign(retired=False)
        unchanged, code_hashes = read_hashes() if with_shipped else (False, {})
        # Rendering them all takes a second, and says nothing new while the templates are the same.
        self._known_fresh = set(_rows(self._shipped, _VARIANT_KEY)) if unchanged else set()
        self._staleness = Staleness(self.devices, self._stored_source, code_hashes)
        self._successors = Successors(database, self._staleness)

    def devices(self) -> dict[str, Device]:
        """A known card that was stored without its rates gets those of today."""
        devices = KNOWN_DEVICES | self._database.devices()
        for name, known in KNOWN_DEVICES.items():
            if devices[name].peak_gb_per_s is None:
                rates = ("peak_tflops", "peak_gb_per_s", "launch_us")
                devices[name] = replace(devices[name], **{r: getattr(known, r) for r in rates})
        return devices

    def problems(self, selection: Selection) -> list[ProblemKey]:
        """Those that have been tuned, whether or not anything won."""
        return sorted({*self._ids_by_key(selection), *self.shipped_problems(selection)})

    def own_problems(self, selection: Selection) -> list[ProblemKey]:
        return sorted(self._ids_by_key(selection))

    def shipped_problems(self, selection: Selection) -> list[ProblemKey]:
        shipped = _matching(self._shipped, _of_one_card(replace(selection, family=None)))
        return [ProblemKey(*row) for row in _rows(shipped, PROBLEM_KEY)]

    def problem_ids(self, selection: Selection) -> list[int]:
        return [id for ids in self._ids_by_key(selection).values() for id in ids]

    def count_trials(self, selection: Selection) -> dict[ProblemKey, int]:
        counting = "SELECT problem, count(*) FROM trials GROUP BY problem"
        counts = dict(self._database.select(counting)[1])
        ids = self._ids_by_key(selection)
        return {key: sum(counts.get(id, 0) for id in ids[key]) for key in ids}

    def signature(self, key: ProblemKey) -> Signature | None:
        where, values = _where(Selection(*key))
        find = f"SELECT signature FROM problems JOIN signatures ON problem = id WHERE {where}"
        stored = self._database.select(find, values)[1]
        return Signature.from_json(stored[0][0]) if stored else None

    def step_file(self, key: ProblemKey) -> str:
        """Where the user's steps of this problem were, when it was last measured."""
        where, values = _where(Selection(*key))
        find = f"""SELECT json_extract(recipe, '$.step_file') FROM problems p CROSS JOIN trials t
            ON t.problem = p.id WHERE {where} ORDER BY measured_at DESC, t.id DESC LIMIT 1"""
        return next((str(file or "") for (file,) in self._database.select(find, values)[1]), "")

    def step_statuses(self, key: ProblemKey, definition: str) -> set[Status]:
        """Of the problem's trials that had this definition of the user's steps."""
        where, values = _where(Selection(*key))
        find = f"""SELECT DISTINCT status FROM problems p CROSS JOIN trials t ON t.problem = p.id
            WHERE {where} AND json_extract(recipe, '$.constants.{DEFINITION}') = ?"""
        return {Status(it) for (it,) in self._database.select(find, [*values, definition])[1]}

    def wrong_sources(self, family: str) -> list[tuple[str, str]]:
        """The configs, with their sources' hashes, that have been found wrong on any problem."""
        find = f"SELECT DISTINCT config, source_hash FROM trials WHERE family = ? AND {IS_WRONG}"
        return [(config, hash) for config, hash in self._database.select(find, (family,))[1]]

    def is_same_code(self, source_hash: str, source: str) -> bool:
        return self._staleness.is_same_code(source_hash, source)

    def names(self, column: str) -> set[str]:
        """The devices, operations, layouts or epilogues that have results."""
        _, rows = self._database.select(f"SELECT DISTINCT {column} FROM problems")
        return {name for (name,) in rows} | set(self._shipped[column])

    def own_devices(self) -> Collection[str]:
        return self._database.devices().keys()

    def trials(self, selection: Selection) -> pd.DataFrame:
        """Every trial. A finalist has its time from the finals."""
        stored = self._with_staleness(self._read(_TRIALS, selection))
        return stack([stored, self.shipped(selection)])

    def trial_ids(self, selection: Selection) -> list[int]:
        where, values = _where(selection)
        find = f"SELECT t.id FROM problems p CROSS JOIN trials t ON t.problem = p.id WHERE {where}"
        return sorted(id for (id,) in self._database.select(find, values)[1])

    def trials_by_id(self, selection: Selection, ids: Iterable[int]) -> pd.DataFrame:
        listed = ", ".join(map(str, ids))
        return self._with_staleness(self._read(_TRIALS_BY_ID, selection, f"t.id IN ({listed})"))

    def winners(
        self, selection: Selection, among: Collection[ProblemKey] | None = None
    ) -> pd.DataFrame:
        ids = self._ids_by_key(selection)
        ids = ids if among is None else {key: ids[key] for key in among if key in ids}

        def read(tables: str, keys: Iterable[ProblemKey]) -> pd.DataFrame:
            listed = ", ".join(str(id) for key in keys for id in ids[key])
            return self._read(tables, selection, f"p.id IN ({listed}) AND {_MAY_WIN}")

        if self._objective == "energy":
            return self._best(read(_WITH_ENERGY, ids))
        if among is None:  # Any card's shipped winner competes with what was tuned on that card.
            among = {*ids, *self.shipped_problems(selection)}
        shipped = self.shipped(selection, among)
        finals = self._best(stack([read(_FINALISTS, ids), shipped]) if ids else shipped)
        unsettled = ids.keys() - set(_rows(finals[~finals["retired"]], PROBLEM_KEY))
        return self._best(stack([finals, read(_TRIALS, unsettled)])) if unsettled else finals

    def trials_of(self, selection: Selection, variants: Collection[Variant]) -> pd.DataFrame:
        return self._with_staleness(self._read_variants(selection, variants), could_win=True)

    def winner_among(self, selection: Selection, variants: Collection[Variant]) -> pd.DataFrame:
        """The best of these variants in the database; one row, or none."""
        return self._best(self._read_variants(selection, variants, _MAY_WIN))

    def shipped(
        self, selection: Selection, among: Collection[ProblemKey] | None = None
    ) -> pd.DataFrame:
        """The shipped winners, but for those that have since been re-timed or failed here."""
        frame = _matching(self._shipped, _of_one_card(selection) if among is None else selection)
        if among is not None:
            frame = _where_true(frame, (key in among for key in _rows(frame, PROBLEM_KEY)))
        if frame.empty:
            return frame
        frame = self._with_staleness(self._as_generated_today(frame))
        rows = frame[[*_CHECKED, "stale"]].itertuples(index=False)
        replaced = (self._successors.replace_shipped(row, is_stale=bool(row.stale)) for row in rows)
        return _where_true(frame, (not is_replaced for is_replaced in replaced))

    def source(self, source_hash: str, recipe: str) -> str | None:
        """The CUDA that was measured. Shipped winners have it for as long as they are fresh."""
        return self._stored_source(source_hash) or generated_source(recipe, source_hash)

    def _stored_source(self, source_hash: str) -> str | None:
        find = "SELECT source FROM sources WHERE source_hash = ?"
        return next((str(text) for (text,) in self._database.select(find, (source_hash,))[1]), None)

    def _best(self, candidates: pd.DataFrame) -> pd.DataFrame:
        """Finding staleness takes a rendering, so others are checked only if the best retires."""
        if not candidates.empty:
            candidates = candidates[candidates["message"] != NO_EDGE_CASES]
        if candidates.empty:
            return candidates.assign(retired=False)
        leaders = self._with_staleness(best(candidates, self._objective), could_win=True)
        if not leaders["retired"].any():
            return leaders
        others = candidates.merge(leaders.loc[leaders["retired"], PROBLEM_KEY])
        successors = best(self._with_staleness(others, could_win=True), self._objective)
        return stack([leaders[~leaders["retired"]], successors])

    def _ids_by_key(self, selection: Selection) -> dict[ProblemKey, list[int]]:
        """One for each way in which a problem has been timed."""
        where, values = _where(replace(selection, family=None))
        find = f"SELECT id, {', '.join(PROBLEM_KEY)} FROM problems WHERE {where}"
        ids: dict[ProblemKey, list[int]] = {}
        for id, *key in self._database.select(find, values)[1]:
            ids.setdefault(ProblemKey(*key), []).append(id)
        return ids

    def _read(self, tables: str, selection: Selection, condition: str = "1") -> pd.DataFrame:
        where, values = _where(selection)
        columns, rows = self._database.select(
            f"SELECT {_COLUMNS} FROM {tables} WHERE {where} AND {condition}",
            values,
        )
        frame = conform(pd.DataFrame(rows, columns=columns))
        frame["retired"] = frame["stale"]
        return frame

    def _read_variants(
        self, selection: Selection, variants: Collection[Variant], condition: str = "1"
    ) -> pd.DataFrame:
        stored = self._read(_TRIALS, selection, condition)
        return stored[stored["variant_hash"].isin([variant.identity for variant in variants])]

    def _with_staleness(self, frame: pd.DataFrame, *, could_win: bool = False) -> pd.DataFrame:
        checked = [self._check(row, could_win) for row in frame[_CHECKED].itertuples(index=False)]
        found = pd.DataFrame(checked, frame.index, ["stale", "retired"], dtype=bool)
        return frame.assign(**{name: frame[name] | found[name] for name in ("stale", "retired")})

    def _check(self, row: Row, could_win: bool) -> tuple[bool, bool]:
        """Whether it is stale, and whether it is retired."""
        if row[: len(_VARIANT_KEY)] in self._known_fresh:
            return False, False
        if not could_win and (row.provisional or row.status != "ok"):
            return self._staleness.check_source(row), False
        stale, today = self._staleness.check(row)
        if today is None or today.variant_hash == row.variant_hash:
            return stale, stale
        return stale, self._successors.replace_stored(row, is_stale=stale)

    def _as_generated_today(self, shipped: pd.DataFrame) -> pd.DataFrame:
        """A fresh winner whose comments have changed takes today's text: its own is not stored."""
        if self._known_fresh:
            return shipped
        checked = map(self._staleness.check, shipped[_CHECKED].itertuples(index=False))
        rows = zip(shipped.index, checked, strict=True)
        fresh = {index: today for index, (stale, today) in rows if today and not stale}
        shipped = shipped.copy()
        shipped.update(pd.DataFrame(list(fresh.values()), list(fresh), list(Today._fields)))
        return shipped


def _of_one_card(selection: Selection) -> Selection:
    """Programs that name no card expect one shipped winner for a problem."""
    return replace(selection, device=selection.device or H100.name)


def _rows(frame: pd.DataFrame, columns: Iterable[str]) -> Iterable[tuple[Any, ...]]:
    return zip(*(frame[column].tolist() for column in columns), strict=True)


def _matching(frame: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    if steps := set(selection.any_step):
        frame = _where_true(frame, (bool(steps & {*e.split("+")}) for e in frame["epilogue"]))
    conditions = selection.conditions()
    wanted = tuple(conditions.values())
    return (
        _where_true(frame, (row == wanted for row in _rows(frame, conditions))) if wanted else frame
    )


def _where_true(frame: pd.DataFrame, flags: Iterable[bool]) -> pd.DataFrame:
    return frame[pd.Series(list(flags), frame.index, dtype=bool)]


def _where(selection: Selection) -> tuple[str, list[object]]:
    conditions, steps = selection.conditions(), [f"+{step}+" for step in selection.any_step]
    has_step = " OR ".join(["instr('+' || epilogue || '+', ?)"] * len(steps)) or "1"
    where = " AND ".join([f"({has_step})", *(f"{column} = ?" for column in conditions)])
    return where, [*steps, *conditions.values()]
