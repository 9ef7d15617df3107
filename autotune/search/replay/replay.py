"""Runs the tuner's search with a table in place of a GPU."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.core.errors import AutotuneError
from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.search.replay.recorded_space import RecordedSpace, read_recorded_space
from autotune.search.search import Search

WARM_TRIALS = 200
_OTHER_CARD = 2.0

Evaluation = tuple[str, Config, float | None]


@dataclass(frozen=True)
class Replay:
    table: str
    sampler: str
    seed: int
    configs: int
    evaluated: int
    failed: int
    optimum_ms: float
    best_ms: float | None = None
    """Like the fields below, None if every evaluation failed."""
    best_at: int | None = None
    """The evaluation that found it, from 1."""
    family: str | None = None
    config: Config | None = None


def replay_table(
    path: Path, sampler: str, seed: int, trials: int, warm_start: Path | None
) -> Replay:
    table = read_recorded_space(path)
    priors = (
        [prior_for(table, read_recorded_space(warm_start), sampler, seed)] if warm_start else []
    )
    told = replay_search(table, sampler, seed, trials, priors)
    passed = [(time_us, index) for index, (_, _, time_us) in enumerate(told) if time_us]
    counts = (len(table.times), len(told), len(told) - len(passed))
    facts = (str(path), sampler, seed, *counts, table.optimum_us / 1e3)
    if not passed:
        return Replay(*facts)
    best_us, index = min(passed)
    family, config, _ = told[index]
    return Replay(*facts, best_us / 1e3, index + 1, family, config)


def replay_search(
    table: RecordedSpace,
    sampler: str,
    seed: int,
    trials: int,
    priors: Sequence[Prior] = (),
    outstanding: int = 1,
) -> list[Evaluation]:
    """Distinct evaluations, in order. Each time comes only once so many asks are `outstanding`."""
    search = Search(table.spaces, sampler, seed, priors)
    goal = min(trials, search.remaining)
    pending: deque[Evaluation] = deque()
    told: list[Evaluation] = []
    while len(told) < goal:
        while len(pending) < min(outstanding, goal - len(told)) and (proposal := search.ask()):
            family, config = proposal
            pending.append((family.name, config, table.time_us(family.name, config)))
        told.append(pending.popleft())
        search.tell(*told[-1])
    return told


def prior_for(table: RecordedSpace, other: RecordedSpace, sampler: str, seed: int) -> Prior:
    """What a cold search finds in `other`, the same kernel on another card."""
    if not _parameters(table) & _parameters(other):
        raise AutotuneError("the two tables have no parameter in common: are they of one kernel?")
    return Prior(_OTHER_CARD, replay_search(other, sampler, seed, WARM_TRIALS))


def _parameters(table: RecordedSpace) -> set[tuple[str, str]]:
    return {(space.family.name, name) for space in table.spaces for name in space.family.space}
