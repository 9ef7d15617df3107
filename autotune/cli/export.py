"""The command that writes stored results as CSV, JSON, T4 or a C++ header."""

import sys
from typing import Annotated

from typer import Option

from autotune.cli import options


def export(
    operation: options.AnyOperation = None,
    shape: options.AnyShape = None,
    format: Annotated[
        str | None, Option(help="json, csv, t4 or cuda. Default: by the file's suffix.")
    ] = None,
    output: options.Output = None,
    dtype: options.AnyDtype = None,
    layout: options.AnyLayout = None,
    batch: options.AnyBatch = None,
    epilogue: options.AnyEpilogue = None,
    family: options.AnyFamily = None,
    gpu: options.Gpu = None,
    every_trial: options.EveryTrial = False,
    objective: options.Objective = "time",
    timing: options.AnyTiming = None,
    db: options.Db = None,
) -> None:
    """Write the stored winners to a file, or to stdout."""
    from autotune.exporters.formats import export_pieces
    from autotune.exporters.output import write_output
    from autotune.store.query import Query

    asked = Query(
        operation, shape, dtype, layout, batch, epilogue, family, gpu, db, objective, timing
    )
    pieces = export_pieces(asked, every_trial, format, output)
    if output:
        write_output(output, pieces)
    else:
        sys.stdout.writelines(pieces)
