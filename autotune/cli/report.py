"""The command that writes the HTML report."""

from pathlib import Path
from typing import Annotated

from typer import Option

from autotune.cli import options


def report(
    operation: options.AnyOperation = None,
    shape: options.AnyShape = None,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path(
        "report.html"
    ),
    dtype: options.AnyDtype = None,
    layout: options.AnyLayout = None,
    batch: options.AnyBatch = None,
    epilogue: options.AnyEpilogue = None,
    family: options.AnyFamily = None,
    gpu: options.Gpu = None,
    timing: options.AnyTiming = None,
    db: options.Db = None,
) -> None:
    """Chart the stored results in one HTML page that needs no network."""
    from autotune.exporters.report.page import write_report
    from autotune.store.query import Query

    asked = Query(operation, shape, dtype, layout, batch, epilogue, family, gpu, db, timing=timing)
    write_report(asked, output)
    print(f"Wrote {output}")
