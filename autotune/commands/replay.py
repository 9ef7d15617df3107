"""`replay`: the search against recorded timings, with no GPU."""

from dataclasses import dataclass
from pathlib import Path

from autotune.core.plan import Config
from autotune.replay.playing import play, prior_for
from autotune.replay.table import read_table
from autotune.tuning.settings import Settings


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


def replay_table(path: Path, settings: Settings, warm_start: Path | None) -> Replay:
    """Without `settings.trials`, the search goes through the whole table."""
    table, sampler, seed = read_table(path), settings.sampler, settings.seed
    priors = [prior_for(table, read_table(warm_start), sampler, seed)] if warm_start else []
    told = play(table, sampler, seed, settings.trials or len(table.times), priors)
    passed = [(time_us, index) for index, (_, _, time_us) in enumerate(told) if time_us]
    counts = (len(table.times), len(told), len(told) - len(passed))
    facts = (str(path), sampler, seed, *counts, table.optimum_us / 1e3)
    if not passed:
        return Replay(*facts)
    best_us, index = min(passed)
    family, config, _ = told[index]
    return Replay(*facts, best_us / 1e3, index + 1, family, config)
