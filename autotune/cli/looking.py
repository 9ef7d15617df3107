"""The commands that show what is stored, generated or installed."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument

from autotune.cli import display, options
from autotune.cli.options import EXIT_BAD_INPUT
from autotune.kernel_files.options import KernelOptions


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
    objective: options.Objective = "time",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show the stored winners."""
    from autotune.commands.lookup import Query, find
    from autotune.store.tables import to_json

    asked = Query(operation, shape, dtype, layout, batch, epilogue, family, gpu, db, objective)
    records = find(asked, every_trial)
    if as_json:
        sys.stdout.write(to_json(records))
    else:
        display.show_records(display.console(stderr=False), records)
    if records.empty:
        raise asked.no_match()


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
