"""What the page is drawn from: each problem on each device, with its winner and its trials."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import pandas as pd

from autotune.core.plan import Config
from autotune.core.problem import describe_manner
from autotune.core.trial import TIE, Status, format_config
from autotune.exporters.report.rates import limiting_rate
from autotune.store.details import readable_source
from autotune.store.ranking import PROBLEM_KEY

Item = TypeVar("Item")
Key = TypeVar("Key")
_problem = attrgetter(*PROBLEM_KEY)


@dataclass(frozen=True, slots=True)
class Attempt:
    """A trial, numbered from 1 within its problem."""

    number: int
    family: str
    config: Config
    status: str
    message: str
    time_us: float
    """NaN unless it passed."""
    stale: bool

    @property
    def passed(self) -> bool:
        return self.status == Status.OK

    @property
    def variant(self) -> str:
        return f"{self.family} {format_config(self.config)}".strip()


@dataclass(frozen=True)
class Winner:
    variant: str
    time_us: float
    tflops: float
    gb_per_s: float
    rate: tuple[float, str]
    """Whichever of the two limits it, with its unit."""
    peer: str
    """Empty if no baseline was timed beside it; `peer_us` is then NaN."""
    peer_us: float
    flags: Sequence[str]
    """`stale` and `provisional`, where they apply."""
    warning: str
    timing: str
    toolchain: str
    measured_at: str
    source_hash: str
    source: str | None

    @property
    def speedup(self) -> float:
        return self.peer_us / self.time_us

    @property
    def verdict(self) -> str:
        """Against the baseline; empty without one."""
        if not self.peer:
            return ""
        if abs(self.speedup - 1) <= TIE:
            return "level"
        return "faster" if self.speedup > 1 else "slower"


@dataclass(frozen=True)
class Case:
    anchor: str
    device: str
    op: str
    shape: str
    dtype: str
    manner: str
    winner: Winner | None
    attempts: Sequence[Attempt]
    search_timing: str = ""
    """How the attempts that passed were timed."""

    @property
    def name(self) -> str:
        return f"{self.op} {self.shape} {self.dtype}{self.manner}"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups and their members keep the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def with_winners(cases: Iterable[Case]) -> list[tuple[Case, Winner]]:
    return [(case, case.winner) for case in cases if case.winner]


def gather_cases(
    trials: pd.DataFrame,
    history: pd.DataFrame,
    winners: Iterable[pd.DataFrame],
    find_source: Callable[[str, str], str | None],
) -> list[Case]:
    """One for each problem in `trials`, in that order."""
    readable = cache(partial(readable_source, find_source))  # Many problems share a winner.
    won = {_problem(row): _winner(row, readable) for chunk in winners for row in chunk.itertuples()}
    timings = _search_timings(history)
    tried = _attempts(history, timings)
    return [
        Case(
            f"problem-{number}",
            row.device,
            row.op,
            row.shape,
            row.dtype,
            describe_manner(row.layout, row.batch, row.epilogue),
            won.get(_problem(row)),
            tried.get(_problem(row), []),
            timings.get(_problem(row), ""),
        )
        for number, row in enumerate(_first_of_each_problem(trials), 1)
    ]


def _first_of_each_problem(trials: pd.DataFrame) -> Iterable[Any]:
    return trials.drop_duplicates(PROBLEM_KEY).itertuples()


def _search_timings(history: pd.DataFrame) -> dict[tuple[object, ...], str]:
    """The timing that most of each problem's trials have: `bench` adds one of the other kind."""
    passed = history.loc[history["status"] == "ok", [*PROBLEM_KEY, "timing"]]
    counts = passed.value_counts().reset_index()
    commonest_last = counts.sort_values(["count", "timing"], ascending=[True, False])
    return {_problem(row): str(row.timing) for row in commonest_last.itertuples()}


def _attempts(
    history: pd.DataFrame, timings: Mapping[tuple[object, ...], str]
) -> dict[tuple[object, ...], list[Attempt]]:
    """Of those that passed, only the ones of one timing for each problem."""
    tried: dict[tuple[object, ...], list[Attempt]] = {}
    parse = cache(json.loads)  # Problems share most of their configs.
    rows: Iterable[Any] = history.itertuples()
    for row in rows:
        if row.status == "ok" and row.timing != timings[_problem(row)]:
            continue
        attempts = tried.setdefault(_problem(row), [])
        outcome = (row.status, row.message, row.time_us, row.stale)
        attempts.append(Attempt(len(attempts) + 1, row.family, parse(row.config), *outcome))
    return tried


def _winner(row: Any, find_source: Callable[[str, str], str | None]) -> Winner:
    return Winner(
        variant=f"{row.family} {format_config(json.loads(row.config))}".strip(),
        time_us=row.time_us,
        tflops=row.tflops,
        gb_per_s=row.gb_per_s,
        rate=limiting_rate(row._asdict()),
        peer=row.peer if row.peer_us > 0 else "",
        peer_us=row.peer_us,
        flags=[flag for flag in ("stale", "provisional") if getattr(row, flag)],
        warning=row.warning,
        timing=row.timing,
        toolchain=row.toolchain,
        measured_at=row.measured_at,
        source_hash=row.source_hash,
        source=find_source(row.source_hash, row.recipe),
    )
