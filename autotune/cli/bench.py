"""The command that times stored winners again."""

import sys
from typing import Annotated

from typer import Option

from autotune.cli import display, options
from autotune.tuner.settings import COMPILERS, Settings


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
    timing: options.Timing = None,
    compiler: options.Compiler = COMPILERS[0],
    gpu: options.Gpu = None,
    device: options.Device = "auto",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Verify the stored winners again, re-time them beside their peers, and write a CSV."""
    from autotune.exporters.output import check_output, write_output
    from autotune.store.query import Query
    from autotune.store.tables import to_json
    from autotune.tuner.bench import (
        bench_winners,
        benchmark_csv,
        benchmark_records,
        require_all_passed,
    )
    from autotune.tuner.progress import ProgressBar

    if output:
        check_output(output)
    asked = Query(operation, shape, dtype, layout, batch, epilogue, None, gpu, db)
    kind = (memory or "pinned").lower() if transfers or memory else None
    settings = Settings(compiler=compiler.lower(), timing=timing and timing.lower())
    with ProgressBar(visible=True) as bar:
        benched = list(bench_winners(asked, device, settings, bar, families=families, memory=kind))
    records = benchmark_records(benched)
    show = display.show_round_trips if "round_trip_us" in records else display.show_records
    show(display.console(stderr=as_json or not output), records)
    if output:
        write_output(output, [benchmark_csv(benched)])
    if as_json or not output:
        sys.stdout.write(to_json(records) if as_json else benchmark_csv(benched))
    require_all_passed(benched)
