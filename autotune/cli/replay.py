"""The command that runs the search against recorded timings."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.cli import options
from autotune.core.errors import NoResultError
from autotune.core.trial import format_config
from autotune.tuner.settings import SAMPLERS, Settings


def replay(
    table: Annotated[
        Path,
        Argument(
            metavar="TABLE",
            help="A CSV file with time_ms, a Kernel Tuner cache, a T4 file or an export.",
        ),
    ],
    trials: Annotated[int, Option(help="How many configs to evaluate.")] = 200,
    seed: Annotated[int, Option(help="The same seed repeats the search.")] = 0,
    sampler: Annotated[str, Option(help=f"{', '.join(SAMPLERS)}.")] = SAMPLERS[0],
    warm_start: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Start from 200 trials on this table of another GPU."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run the search against recorded timings, with no GPU."""
    settings = Settings(trials=trials, sampler=sampler, seed=seed)
    from autotune.search.replay.replay import replay_table

    found = replay_table(table, settings.sampler, settings.seed, trials, warm_start)
    if as_json:
        print(json.dumps([asdict(found)], indent=2))
    if found.best_ms is None:
        raise NoResultError(f"all {found.evaluated:,} configs that were evaluated had failed")
    if not as_json:
        print(
            f"Evaluated {found.evaluated:,} of {found.configs:,} configs; {found.failed:,} failed"
        )
        print(f"Best: {found.best_ms:.6g} ms, at evaluation {found.best_at:,}")
        print(f"  {found.family} {format_config(found.config or {})}")
        print(
            f"Optimum: {found.optimum_ms:.6g} ms ({found.optimum_ms / found.best_ms:.1%} reached)"
        )
