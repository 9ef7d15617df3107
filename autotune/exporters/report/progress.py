"""How the best time fell as the search went on."""

import math
from collections.abc import Iterable, Sequence

from autotune.exporters.report.cases import Attempt, Case, grouped
from autotune.exporters.report.charts import (
    GREY,
    INK,
    RED,
    Chart,
    Spec,
    hover,
    label,
    log_axis,
    palette,
    rule,
    time_text,
)

MAX_POINTS = 200


def progress_chart(case: Case) -> Chart:
    total = len(case.attempts)
    passed = [attempt for attempt in case.attempts if attempt.passed]
    # A stale time cannot win, so it must not hide the progress of the fresh ones.
    records = {
        stale: _records(attempts)
        for stale, attempts in grouped(passed, lambda attempt: attempt.stale).items()
    }
    stride = math.ceil(total / MAX_POINTS)
    kept = {record.number for found in records.values() for record in found}
    drawn = [a for a in case.attempts if a.number % stride == 0 or a.number in kept]

    colours = palette(attempt.family for attempt in passed)
    families = grouped((a for a in drawn if a.passed), lambda attempt: attempt.family)
    traces = [
        *(_best_so_far(found, total, stale) for stale, found in records.items()),
        *(_times(family, attempts, colours[family]) for family, attempts in families.items()),
    ]
    if failed := [attempt for attempt in drawn if not attempt.passed]:
        traces.append(_failures(failed))
    winner = case.winner if case.winner and case.winner.timing == case.search_timing else None
    baseline = {winner.peer: winner.peer_us} if winner and winner.peer else {}
    times = [*(attempt.time_us for attempt in passed), *baseline.values()]
    layout = {
        "xaxis": {"title": {"text": "trial"}, **({"dtick": 1} if total < 20 else {})},
        "yaxis": {
            **log_axis("µs", times),
            "domain": [0, 0.92 if failed else 1],
            "visible": bool(passed),
        },
        "yaxis2": {"domain": [0.94, 1], "visible": False},
        "shapes": [rule("y", us, peer) for peer, us in baseline.items()],
        "showlegend": True,
    }
    caption = "Times as the search measured them, before the finals."
    if passed:
        caption += f" Only those that were timed {case.search_timing} are shown."
    if stride > 1:
        caption += f" One trial in {stride} is drawn, and every improvement."
    return Chart("Search progress", caption, traces, layout)


def _records(attempts: Iterable[Attempt]) -> list[Attempt]:
    records: list[Attempt] = []
    for attempt in attempts:
        if not records or attempt.time_us < records[-1].time_us:
            records.append(attempt)
    return records


def _best_so_far(records: Sequence[Attempt], total: int, stale: bool) -> Spec:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": "best stale" if stale else "best so far",
        "x": [*(record.number for record in records), total],
        "y": [record.time_us for record in [*records, records[-1]]],
        "line": {"shape": "hv", **({"color": GREY, "dash": "dot"} if stale else {"color": INK})},
        "hoverinfo": "skip",
    }


def _times(family: str, attempts: Sequence[Attempt], colour: str) -> Spec:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": label(family),
        "x": [attempt.number for attempt in attempts],
        "y": [round(attempt.time_us, 3) for attempt in attempts],
        "marker": {
            "color": colour,
            "size": 8,
            "symbol": ["circle-open" if attempt.stale else "circle" for attempt in attempts],
        },
        **hover([_describe(attempt, time_text(attempt.time_us)) for attempt in attempts]),
    }


def _failures(attempts: Sequence[Attempt]) -> Spec:
    """They have no time, so they get a strip above the chart."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": "failed",
        "x": [attempt.number for attempt in attempts],
        "y": [0] * len(attempts),
        "yaxis": "y2",
        "marker": {"color": RED, "size": 8, "symbol": "x"},
        **hover([_describe(attempt, attempt.status) for attempt in attempts]),
    }


def _describe(attempt: Attempt, outcome: str) -> str:
    return label(attempt.variant, outcome, "stale" if attempt.stale else "")
