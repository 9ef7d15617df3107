"""The command that tunes."""

import sys
from typing import Annotated

from typer import Argument, Option

from autotune.cli import display, options
from autotune.kernel_files.options import KernelOptions
from autotune.tuning.settings import SAMPLERS, Settings


def run(
    operation: options.Operation,
    shapes: Annotated[
        list[str] | None, Argument(metavar="SHAPE...", help="As 512x512x512.")
    ] = None,
    dtype: options.Dtype = "float32",
    layout: options.Layout = "nn",
    batch: options.Batch = 1,
    epilogue: options.Epilogue = "",
    families: options.Families = None,
    values: options.Values = None,
    kernel: options.Kernel = None,
    args: options.Args = None,
    block: options.Block = None,
    grid: options.Grid = None,
    shared: options.Shared = None,
    entry: options.Entry = None,
    include_dirs: options.IncludeDirs = None,
    trials: Annotated[int | None, Option(help="New configs to measure for each shape.")] = None,
    seconds: Annotated[float | None, Option(help="Time for each shape. Default: up to 30.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a variant, and its compile.")] = None,
    sampler: Annotated[str, Option(help=f"One of {', '.join(SAMPLERS)}.")] = SAMPLERS[0],
    seed: Annotated[int, Option(help="Seeds the search and the test data.")] = 0,
    retry: Annotated[bool, Option("--retry", help="Measure known failures again.")] = False,
    sanitize: Annotated[
        bool, Option("--sanitize", help="Run the winner under a sanitizer.")
    ] = False,
    device: options.Device = "auto",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Tune an operation for one or more shapes. Running again resumes."""
    from autotune.commands.request import Request

    settings = Settings(trials, seconds, timeout, sampler.lower(), seed, retry, sanitize)
    chosen, fixed = options.parse_families(families), options.parse_values(values)
    file = KernelOptions(kernel, args, block, grid, shared, entry, include_dirs or ())
    request = Request(operation, shapes or (), dtype, layout, batch, epilogue, chosen, fixed, file)
    bar = display.ProgressBar()
    subject, problems = request.resolve(bar, device)

    from autotune.commands.run import require_winners, tune_problems, winners_of
    from autotune.store.tables import to_json

    outcomes = []
    try:
        with bar:
            for outcome in tune_problems(subject, problems, settings, device, db, bar):
                outcomes.append(outcome)
                bar.hide()
                display.show_outcome(
                    display.console(stderr=as_json), outcome, winners_of([outcome])
                )
    finally:
        if as_json and outcomes:
            sys.stdout.write(to_json(winners_of(outcomes)))
    require_winners(outcomes)
