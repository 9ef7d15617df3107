"""Runs the tuner's search with a table in place of a GPU."""

from collections import deque
from collections.abc import Sequence

from autotune.core.errors import AutotuneError
from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.replay.table import Table
from autotune.search import Search

WARM_TRIALS = 200
_OTHER_CARD = 2.0

Evaluation = tuple[str, Config, float | None]


def play(
    table: Table,
    sampler: str,
    seed: int,
    trials: int,
    priors: Sequence[Prior] = (),
    outstanding: int = 1,
) -> list[Evaluation]:
    """Distinct evaluations, in order. With compilers at work, several asks are `outstanding`."""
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


def prior_for(table: Table, other: Table, sampler: str, seed: int) -> Prior:
    """What a cold search finds in `other`, the same kernel on another card."""
    if not _parameters(table) & _parameters(other):
        raise AutotuneError("the two tables have no parameter in common: are they of one kernel?")
    return Prior(_OTHER_CARD, play(other, sampler, seed, WARM_TRIALS))


def _parameters(table: Table) -> set[tuple[str, str]]:
    return {(space.family.name, name) for space in table.spaces for name in space.family.space}
