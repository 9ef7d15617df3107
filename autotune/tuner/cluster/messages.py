"""What a run and its stations tell each other, as a stream of pickles each way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from autotune.core.device import Device
from autotune.core.problem import Problem
from autotune.core.trial import Finalist, Trial, Variant
from autotune.tuner.assignment import Assignment
from autotune.tuner.cluster.files import Parcel
from autotune.tuner.request import Request
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import SearchResult


@dataclass(frozen=True)
class Briefing:
    settings: Settings
    tunables: Sequence[tuple[Request, Problem]]
    """Each tunable as it was asked for, with the problem that it was first bound to."""
    parcel: Parcel


@dataclass(frozen=True)
class Order:
    tunable: int
    problem: Problem
    turn: Assignment
    seconds_left: float
    """Of the whole run."""
    compilers: int


@dataclass(frozen=True)
class Interrupt:
    """Ctrl-C."""


@dataclass(frozen=True)
class Occupied:
    """Another station has the card. `Ready` follows once it lets go."""


@dataclass(frozen=True)
class Ready:
    device: Device
    host: str
    cores: frozenset[int]


@dataclass(frozen=True)
class Measured:
    trial: Trial


@dataclass(frozen=True)
class Moved:
    variant: Variant


@dataclass(frozen=True)
class Decided:
    finalists: Sequence[Finalist]


@dataclass(frozen=True)
class Advanced:
    fraction: float
    measured: int
    best_us: float | None


@dataclass(frozen=True)
class Finished:
    findings: SearchResult | None
    """None if it was interrupted before its search began."""


@dataclass(frozen=True)
class Failed:
    """The problem is at fault, and would fail on any card."""

    reason: str


@dataclass(frozen=True)
class Gone:
    """The last word from a station, or about it."""

    reason: str


Report: TypeAlias = (
    Occupied | Ready | Measured | Moved | Decided | Advanced | Finished | Failed | Gone
)
