"""Tables for people. Results go to stdout, and everything else to stderr.

Rich is imported where it is used, so that `--json` does not wait for it.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from autotune.cli.table import Column, lay_out
from autotune.core.problem import describe_manner, format_shape
from autotune.core.trial import CHAINED, Status, Trial, format_kernel, format_number, format_time
from autotune.exporters.report.rates import limiting_rate

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import Console

    from autotune.tuner.recorder import Outcome

_FAILURES_SHOWN = 12
_FIGURES = [Column(heading, is_figure=True) for heading in ("time", "rate", "vs baseline")]
_KERNEL = Column("kernel", "moves")


def console(*, stderr: bool) -> Console:
    """Markup is off, so that users' text stays text. Tables in a pipe are not squeezed."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 400
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show_outcome(out: Console, outcome: Outcome, winner: pd.DataFrame) -> None:
    assert outcome.listed, "only a workload's problems go without a search"
    pool = "a sample of" if outcome.listed.is_sample else "the"
    out.print(
        f"{outcome.problem}: measured {outcome.measured} configs; "
        f"{len(outcome.trials)} of {pool} {outcome.listed.count} legal ones are known",
        style="bold",
    )
    passed = sorted((t for t in outcome.trials if t.time_us), key=lambda t: t.time_us or 0)
    for record in winner.to_dict("records"):
        rows = [["winner", *_figures(record), format_kernel(record["family"], record["config"])]]
        for family in dict.fromkeys(trial.variant.family for trial in passed):
            if family == record["family"]:  # The winner stands for it, with its time in the finals.
                continue
            trial = next(trial for trial in passed if trial.variant.family == family)
            scale = record["time_us"] / (trial.time_us or 1)
            rates = {key: record[key] * scale for key in ("tflops", "gb_per_s")}
            # A trial was not timed beside the baseline, so it gets no ratio to it.
            cells = _figures({**record, **rates, "time_us": trial.time_us, "peer": ""})
            rows.append(["best trial", *cells, format_kernel(family, trial.variant.config)])
        show_table(out, [Column(""), *_FIGURES, _KERNEL], rows)
        out.print(f"Device: {record['device']}. {_verdict(record)}", soft_wrap=True)
        if notes := _notes(record):
            out.print(f"Note: {notes}", soft_wrap=True)
    _show_failures(out, [trial for trial in outcome.trials if trial.status is not Status.OK])


def _verdict(record: Mapping[Any, Any]) -> str:
    if not record["peer"]:
        return "No baseline."
    baseline = f"The baseline, {record['peer']}, takes {format_time(record['peer_us'])}"
    return f"{baseline}{' and is faster' if record['speedup'] < 1 else ''}."


def _show_failures(out: Console, failures: Sequence[Trial]) -> None:
    causes = Counter(trial.status.value for trial in failures)
    out.print(
        f"Failures: {', '.join(f'{n} {cause}' for cause, n in causes.most_common()) or 'none'}"
    )
    for trial in failures[:_FAILURES_SHOWN]:
        name = format_kernel(trial.variant.family, trial.variant.config)
        out.print(f"  {name}: {trial.status.value}: {_first_line(trial.message)}", soft_wrap=True)
    if len(failures) > _FAILURES_SHOWN:
        out.print(
            f"  and {len(failures) - _FAILURES_SHOWN} more; `autotune query --all` lists them"
        )


def show_records(out: Console, records: pd.DataFrame) -> None:
    problem = [Column("shape"), Column("dtype", "wraps")]
    for (device, op), group in records.groupby(["device", "op"], sort=False):
        rows = [
            [
                format_shape(record["shape"]),
                record["dtype"]
                + describe_manner(record["layout"], record["batch"], record["epilogue"]),
                *_figures(record),
                format_kernel(record["family"], record["config"]),
                _notes(record),
            ]
            for record in group.to_dict("records")
        ]
        out.print(f"{op} on {device}", style="bold")
        show_table(out, [*problem, *_FIGURES, _KERNEL, Column("notes", "moves")], rows)


def show_round_trips(out: Console, records: pd.DataFrame) -> None:
    rows = [
        [
            f"{r['op']} {format_shape(r['shape'])} {r['dtype']}"
            + describe_manner(r["layout"], r["batch"], r["epilogue"]),
            r["memory"],
            *(format_time(r[column]) for column in ("time_us", "round_trip_us", "numpy_us")),
            f"{r['numpy_us'] / r['round_trip_us']:.2f}x",
            f"{r['max_difference']:.2g}",
        ]
        for r in records.dropna(subset="round_trip_us").to_dict("records")
    ]
    headings = ("kernel", "round trip", "NumPy", "gain", "difference")
    figures = [Column(heading, is_figure=True) for heading in headings]
    show_table(out, [Column("problem", "wraps"), Column("memory"), *figures], rows)


def show_findings(out: Console, rows: Iterable[Sequence[str]]) -> None:
    show_table(out, [Column(""), Column(""), Column("detail", "wraps")], list(rows))


def show_table(out: Console, columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> None:
    if lines := lay_out(columns, rows, out.width):
        out.out(lines[0], style="bold", highlight=False)
        out.out("\n".join(lines[1:]), highlight=False)


def _figures(record: Mapping[Any, Any]) -> list[str]:
    """The time, the rate and the ratio to the baseline."""
    if not record["time_us"] > 0:
        return ["", "", ""]
    rate, unit = limiting_rate(record)
    ratio = f"{record['speedup']:.2f}x {record['peer']}" if record["peer"] else ""
    return [format_time(record["time_us"]), f"{format_number(rate)} {unit}", ratio]


def _notes(record: Mapping[Any, Any]) -> str:
    notes = [flag for flag in ("stale", "provisional") if record[flag]]
    if record["timing"] == CHAINED:
        notes.append("timed back to back")
    if record["joules"] > 0:
        baseline = (
            f", the baseline {_energy(record['peer_joules'])}" if record["peer_joules"] > 0 else ""
        )
        notes.append(f"{_energy(record['joules'])} a launch{baseline}")
    if record["status"] != Status.OK:
        notes.append(f"{record['status']}: {_first_line(record['message'])}")
    elif not record.get("exact", True):
        notes.append(record["message"])
    return "; ".join(filter(None, [*notes, record["warning"]]))


def _energy(joules: float) -> str:
    return f"{format_number(joules * 1e3)} mJ"


def _first_line(message: str) -> str:
    return message.partition("\n")[0]
