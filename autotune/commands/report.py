"""`report`: stored results as one HTML page, with no GPU, PyCUDA or Optuna."""

from pathlib import Path

from autotune.commands.lookup import Query, reading
from autotune.commands.output import check_output, write_output
from autotune.model.device import KNOWN_DEVICES
from autotune.report.cases import gather_cases
from autotune.report.page import render_page
from autotune.store.database import Database, database_path
from autotune.store.history import search_history


def write_report(query: Query, output: Path) -> None:
    check_output(output)
    with reading(query, every_trial=True) as (results, trials):
        if trials.empty:
            raise query.no_match()
        with Database(database_path(query.db), create=False) as database:
            devices = {**KNOWN_DEVICES, **database.devices()}
            history = search_history(database, trials)
        selection = query.selection(results)
        cases = gather_cases(trials, history, results.winners(selection), results.source)
    write_output(output, render_page(cases, devices, selection.conditions()))
