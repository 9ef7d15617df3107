"""Variants, and what became of them when they were measured."""

import ast
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from autotune.core.plan import Config, Plan, Scalar
from autotune.core.tokens import tokens_of

# Interleaved timings repeat to about 0.2%; closer than this is a tie.
TIE = 0.005
OBJECTIVES = ("time", "energy")
TIMINGS = APART, CHAINED = "apart", "chained"
"""Whether an ordinary kernel runs between the timed calls, as in a model, or they run back to back.
Times of the two kinds are never compared."""
NO_EDGE_CASES = "not tried on the edge cases, as others were faster"
"""The message of a user's kernel that has passed, but may not win as it stands."""


class Status(StrEnum):
    OK = "ok"
    WRONG_RESULT = "wrong_result"
    OUT_OF_BOUNDS = "out_of_bounds"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"


WRONG = (Status.WRONG_RESULT, Status.OUT_OF_BOUNDS, Status.CRASHED)
"""The failures that are the kernel's own, whatever the compiler, the host and the timing."""


class VariantError(Exception):
    """One variant failed. The run goes on."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


def config_key(config: Config) -> str:
    """One spelling for each config: its identity, and the order that breaks ties."""
    return json.dumps(dict(config), sort_keys=True)


def format_config(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(config.items()))


def format_kernel(family: str, config: Config) -> str:
    return f"{family} {format_config(config)}".strip()


def format_time(us: float) -> str:
    return f"{format_number(us)} us" if us < 10_000 else f"{format_number(us / 1e3)} ms"


def format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 999.95 else f"{value:.4g}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def hash_source(source: str) -> str:
    """Code that has only moved to other lines is the same code."""
    lines = source.splitlines()
    return digest("\n".join(line for line in lines if line and not line.startswith("#line ")))


def hash_code(source: str) -> str:
    """Leaves out comments and layout. It takes longer, so it is for sources whose hashes differ."""
    return digest("\0".join(tokens_of(source)))


def hash_python(source: bytes) -> str:
    """Leaves out comments and layout."""
    try:
        return digest(ast.unparse(ast.parse(source)))
    except (SyntaxError, ValueError):
        return ""


def hash_variant(family: str, config: str, source_hash: str, plan: str) -> str:
    """From the columns that store it."""
    return digest(json.dumps([family, config, source_hash, plan]))


@dataclass(frozen=True)
class Recipe:
    """All that generating a source takes. Generating it again tells whether a result is stale."""

    template: str
    """Relative to the built-in templates, or absolute."""
    constants: Mapping[str, Scalar]
    extract: str = ""
    """For a user's kernel file, the kernel to cut out of it."""
    include_dirs: Sequence[str] = ()
    step_file: str = ""
    """A user's file of the epilogue's steps. Their CUDA is among the constants."""
    step_file_hash: str = ""
    flags: Sequence[str] = ()
    """The compiler's, word by word."""
    symbols: Sequence[str] = ()
    """The variables that stay beside the extracted kernel, since its plan fills them."""
    finishers: Sequence[Sequence[str]] = ()
    """For each kernel that is generated to combine partial results, its type and function."""

    @property
    def is_built_in(self) -> bool:
        return not Path(self.template).is_absolute()

    def to_json(self) -> str:
        fields = dict(vars(self))
        if not self.step_file:  # As older recipes were stored.
            del fields["step_file"], fields["step_file_hash"]
        for name in ("flags", "symbols", "finishers"):
            if not fields[name]:
                del fields[name]
        return json.dumps(fields, sort_keys=True)

    @staticmethod
    def from_json(text: str) -> "Recipe":
        return Recipe(**json.loads(text))


@dataclass(frozen=True)
class Variant:
    """One config of one family, ready to compile and launch without the family at hand."""

    family: str
    config: Config
    recipe: Recipe
    source: str
    """Self-contained: our headers are inlined."""
    plan: Plan

    @cached_property
    def source_hash(self) -> str:
        return hash_source(self.source)

    @cached_property
    def identity(self) -> str:
        """What its results are stored under."""
        return hash_variant(
            self.family, config_key(self.config), self.source_hash, self.plan.to_json()
        )


@dataclass(frozen=True)
class Trial:
    variant: Variant
    toolchain: str
    status: Status
    message: str = ""
    time_us: float | None = None
    error: float | None = None
    """The largest error seen, as a fraction of the tolerance."""
    registers: int | None = None
    compile_seconds: float | None = None
    framework_seconds: float | None = None
    """Readying the worker, and sending it the binary."""
    search_seconds: float | None = None
    """Choosing the next configs, while the device was busy."""
    validation_seconds: float | None = None
    """Waiting after that, until the variant had been verified and timed."""


@dataclass(frozen=True)
class Finalist:
    """A trial that was verified again, and re-timed in turns with the others and the baseline."""

    trial: Trial
    time_us: float
    spread: float
    """The interquartile range of its timings, over their median."""
    peer: str | None = None
    peer_us: float | None = None
    warnings: Sequence[str] = ()
    tuned_peer_us: float | None = None
    joules: float | None = None
    """For one launch, if the finals were for energy."""
    peer_joules: float | None = None


@dataclass(frozen=True)
class Prior:
    """What a search found on a related problem: another shape, type or card, or an older source."""

    distance: float
    """1 for the same problem, and growing by a factor for each way in which it differs."""
    times: Sequence[tuple[str, Config, float | None]]
    """By family and config. None is a failure."""
