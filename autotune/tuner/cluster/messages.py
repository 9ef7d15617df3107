"""What the client and a device's tuner send each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.core.trial import Finalist, Trial, Variant
from autotune.tuner.assignment import Assignment
from autotune.tuner.cluster.files import UserFiles
from autotune.tuner.request import Request
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import SearchResult


@dataclass(frozen=True)
class OpenArguments:
    settings: Settings
    requests: Mapping[int, tuple[Request, Problem]]
    """By a tunable's `id`, how it was asked for and the problem that it was first bound to."""
    files: UserFiles


@dataclass(frozen=True)
class TuneArguments:
    tunable_id: int
    problem: Problem
    assignment: Assignment
    seconds_left: float
    """Of the whole run."""
    compilers: int


@dataclass(frozen=True)
class Waiting:
    """Another process has the device. `Opened` follows once it lets go."""


@dataclass(frozen=True)
class Opened:
    device: Device
    host: str
    cores: frozenset[int]


@dataclass(frozen=True)
class Progress:
    fraction: float
    measured: int
    best_us: float | None


@dataclass(frozen=True)
class Lost:
    reason: str


TuneResult: TypeAlias = SearchResult | AutotuneError | None
"""An error is the problem's fault, on any device. None is Ctrl-C before the search began."""
SinkEvent: TypeAlias = Trial | Variant | list[Finalist] | Progress
Event: TypeAlias = Waiting | Opened | SinkEvent | TuneResult | Lost
