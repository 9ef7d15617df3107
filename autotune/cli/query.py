"""The command that shows stored results."""

import sys

from autotune.cli import display, options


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
    timing: options.AnyTiming = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show the stored winners."""
    from autotune.runtime.lookup import find
    from autotune.store.query import Query
    from autotune.store.tables import to_json

    asked = Query(
        operation, shape, dtype, layout, batch, epilogue, family, gpu, db, objective, timing
    )
    records = find(asked, every_trial)
    if as_json:
        sys.stdout.write(to_json(records))
    else:
        display.show_records(display.console(stderr=False), records)
    if records.empty:
        raise asked.no_match()
