"""The commands that move results between databases, files and programs."""

import sys
from typing import Annotated

from typer import Option

from autotune.cli import options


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
    from autotune.commands.export import export_text
    from autotune.commands.lookup import Query
    from autotune.commands.output import write_output

    asked = Query(operation, shape, dtype, layout, batch, epilogue, family, gpu, db)
    text = export_text(asked, every_trial, format, output)
    if output:
        write_output(output, text)
    else:
        sys.stdout.write(text)
