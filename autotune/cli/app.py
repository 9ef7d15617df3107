"""The commands. Each imports what it needs only once its input has been checked."""

import json
import re
import signal
import sys
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from autotune.cli import display, options
from autotune.errors import AutotuneError, NoResultError
from autotune.kernel_files.options import KernelOptions
from autotune.model.problem import parse_shape
from autotune.tuning.settings import SAMPLERS, Settings

EXIT_NO_RESULT, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Generates CUDA kernel variants, proves each one right, and keeps the fastest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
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


@app.command()
def query(
    operation: options.AnyOperation = None,
    shape: options.AnyShape = None,
    dtype: options.AnyDtype = None,
    layout: options.AnyLayout = None,
    batch: options.AnyBatch = None,
    epilogue: options.AnyEpilogue = None,
    family: options.AnyFamily = None,
    gpu: options.Gpu = None,
    every_trial: options.EveryTrial = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show the stored winners."""
    from autotune.commands.lookup import Query, find
    from autotune.store.tables import to_json

    asked = Query(operation, shape, dtype, layout, batch, epilogue, family, gpu, db)
    records = find(asked, every_trial)
    if as_json:
        sys.stdout.write(to_json(records))
    else:
        display.show_records(display.console(stderr=False), records)
    if records.empty:
        raise asked.no_match()


@app.command()
def export(
    operation: options.AnyOperation = None,
    shape: options.AnyShape = None,
    format: Annotated[str | None, Option(help="json or csv. Default: the file's suffix.")] = None,
    output: options.Output = None,
    dtype: options.AnyDtype = None,
    layout: options.AnyLayout = None,
    batch: options.AnyBatch = None,
    epilogue: options.AnyEpilogue = None,
    family: options.AnyFamily = None,
    gpu: options.Gpu = None,
    every_trial: options.EveryTrial = False,
    db: options.Db = None,
) -> None:
    """Write the stored winners to a file, or to stdout."""
    from autotune.commands.lookup import Query, export_text, write_output

    asked = Query(operation, shape, dtype, layout, batch, epilogue, family, gpu, db)
    text = export_text(asked, every_trial, format, output)
    if output:
        write_output(output, text)
    else:
        sys.stdout.write(text)


@app.command()
def source(
    operation: options.Operation,
    shape: Annotated[str, Argument(metavar="SHAPE")],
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
    gpu: options.Gpu = None,
    db: options.Db = None,
) -> None:
    """Print the CUDA that one config generates, for an H100 unless --gpu says otherwise."""
    from autotune.commands.request import Request
    from autotune.commands.source import generate_source

    chosen, fixed = options.parse_families(families), options.parse_values(values)
    file = KernelOptions(kernel, args, block, grid, shared, entry, include_dirs or ())
    bar = display.ProgressBar()
    request = Request(operation, [shape], dtype, layout, batch, epilogue, chosen, fixed, file)
    subject, [problem] = request.resolve(bar)
    sys.stdout.write(generate_source(subject, problem, gpu, db, bar))


@app.command()
def bench(
    operation: options.AnyOperation = None,
    shape: options.AnyShape = None,
    output: options.Output = None,
    dtype: options.AnyDtype = None,
    layout: options.AnyLayout = None,
    batch: options.AnyBatch = None,
    epilogue: options.AnyEpilogue = None,
    families: Annotated[
        bool, Option("--families", help="Time every family's best for one shape.")
    ] = False,
    transfers: Annotated[
        bool, Option("--transfers", help="Also time the round trip from the host, and NumPy.")
    ] = False,
    memory: Annotated[
        str | None, Option(help="For --transfers: pinned (default) or managed.")
    ] = None,
    gpu: options.Gpu = None,
    device: options.Device = "auto",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Verify the stored winners again, re-time them beside their peers, and write a CSV."""
    from autotune.commands.bench import (
        bench_winners,
        benchmark_csv,
        benchmark_records,
        require_all_passed,
    )
    from autotune.commands.lookup import Query, check_output, write_output
    from autotune.store.tables import to_json

    if output:
        check_output(output)
    asked = Query(operation, shape, dtype, layout, batch, epilogue, None, gpu, db)
    kind = (memory or "pinned").lower() if transfers or memory else None
    with display.ProgressBar() as bar:
        benched = list(bench_winners(asked, device, bar, families=families, memory=kind))
    records = benchmark_records(benched)
    show = display.show_round_trips if "round_trip_us" in records else display.show_records
    show(display.console(stderr=as_json or not output), records)
    if output:
        write_output(output, benchmark_csv(benched))
    if as_json or not output:
        sys.stdout.write(to_json(records) if as_json else benchmark_csv(benched))
    require_all_passed(benched)


@app.command()
def doctor(
    device: options.Device = "auto", db: options.Db = None, as_json: options.Json = False
) -> None:
    """Say what is installed, what is missing and how to get it."""
    from autotune.commands.doctor import examine

    findings = examine(device, db)
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        rows = ([f.item, "ok" if f.ok else "missing", f.detail] for f in findings)
        display.show_findings(display.console(stderr=False), rows)
    if not findings[-1].ok:
        raise typer.Exit(EXIT_BAD_INPUT)


def main() -> None:
    # Schedulers stop jobs with SIGTERM, and shells start background jobs with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        # A negative shape would otherwise be reported as an unknown option.
        for argument in filter(re.compile(r"-[0-9]+[xX]").match, sys.argv[1:]):
            parse_shape(argument)
        app(prog_name="autotune")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except (AutotuneError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_NO_RESULT if isinstance(error, NoResultError) else EXIT_BAD_INPUT)
