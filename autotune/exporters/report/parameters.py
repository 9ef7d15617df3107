"""Time by parameter, within one family on one problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from autotune.exporters.report.cases import Attempt, Case, grouped
from autotune.exporters.report.charts import (
    BLUE,
    GREY,
    RED,
    Chart,
    count_text,
    hover,
    label,
    log_axis,
    named_axis,
    time_text,
)
from autotune.exporters.report.importance import by_value, importance

MAX_VALUES = 32
_FEW_TRIALS = 30
_NARROW_COLUMNS, _NARROW_TICKS = 7, 24
_SUMMARIES: list[tuple[str, str, Callable[[list[float]], float]]] = [
    ("median", GREY, median),
    ("best", BLUE, min),
]


@dataclass(frozen=True)
class FamilyView:
    name: str
    trials: int
    best_us: float
    stale: bool
    charts: Sequence[Chart]


def family_views(case: Case, declared: dict[tuple[str, str], list[str]]) -> list[FamilyView]:
    """Fastest first. `declared` has the parameters of (operation, family), in its own order."""
    views = []
    # Stale trials ran other code: mixed in, they would blame a parameter for the difference.
    for (family, stale), attempts in grouped(case.attempts, lambda a: (a.family, a.stale)).items():
        if math.isfinite(best_us := _best_us(attempts)):
            charts = _charts(attempts, declared.get((case.op, family), []))
            views.append(FamilyView(family, len(attempts), best_us, stale, charts))
    return sorted(views, key=lambda view: (view.stale, view.best_us))


def _charts(attempts: Sequence[Attempt], declared: Sequence[str]) -> list[Chart]:
    passed = [attempt for attempt in attempts if attempt.passed]
    names = sorted({name for attempt in attempts for name in attempt.config})
    varied = [name for name in names if len(by_value(attempts, name)) > 1]
    shares = importance(passed, varied)
    # A family lists its main parameters first, and its maps then match from problem to problem.
    ranked = [name for name in dict.fromkeys([*declared, *shares, *varied]) if name in varied]
    charts = []
    if len(ranked) > 1:
        charts.append(_heat_map(attempts, *ranked[:2]))
    if ranked:
        charts.append(_time_by_value(passed, ranked))
    if shares:
        charts.append(_importance_chart(shares, len(passed)))
    return charts


def _heat_map(attempts: Sequence[Attempt], across: str, down: str) -> Chart:
    columns, rows = _fastest_values(attempts, across), _fastest_values(attempts, down)
    cells = [
        [cut.get(value, []) for value in columns]
        for cut in (by_value(row, across) for row in rows.values())
    ]
    times = [[_best_us(cell) for cell in row] for row in cells]
    fastest = _best_us(attempts)
    slowest = max(us for row in times for us in [fastest, *row] if math.isfinite(us))
    # The scale spans at least 10%, so that noise does not look like a finding.
    low, high = math.log(fastest), math.log(max(slowest, 1.1 * fastest))
    ticks = [low, (low + high) / 2, high]
    heat = {
        "type": "heatmap",
        "z": [[round(math.log(us), 4) if us < math.inf else None for us in row] for row in times],
        "zmin": low,
        "zmax": high,
        "colorscale": "Viridis",
        "reversescale": True,
        "colorbar": {
            "tickvals": ticks,
            "ticktext": [time_text(math.exp(tick)) for tick in ticks],
            "thickness": 10,
        },
        "text": [[_cell_text(us) for us in row] for row in times],
        "texttemplate": "%{text}",
        "xgap": 2,
        "ygap": 2,
        "hoverongaps": False,
        **hover([[_describe_best(cell) for cell in row] for row in cells]),
    }
    failed = [
        (x, y, cell[0].status)
        for y, row in enumerate(cells)
        for x, cell in enumerate(row)
        if cell and times[y][x] == math.inf
    ]
    crosses = {
        "type": "scatter",
        "mode": "markers",
        "x": [x for x, _, _ in failed],
        "y": [y for _, y, _ in failed],
        "marker": {"color": RED, "size": 10, "symbol": "x"},
        **hover([label(status) for _, _, status in failed]),
    }
    layout = {
        "xaxis": {**named_axis(columns, across), "range": [-0.5, len(columns) - 0.5]},
        "yaxis": {**named_axis(rows, down), "range": [-0.5, len(rows) - 0.5]},
        "showlegend": False,
    }
    caption = "Best time in µs over the other parameters. Blank: not tried. Cross: all failed."
    caption += _cap_note(attempts, [across, down])
    height, wide = max(340, 80 + 18 * len(rows)), len(columns) > _NARROW_COLUMNS
    return Chart(f"{across} against {down}", caption, [heat, crosses], layout, height, wide)


def _time_by_value(passed: Sequence[Attempt], names: Sequence[str]) -> Chart:
    ticks: list[str] = []
    times: list[list[float]] = []
    for name in names:
        for value, group in _fastest_values(passed, name).items():
            ticks.append(f"{name}={value}")
            times.append([attempt.time_us for attempt in group])
        # An empty place breaks the lines between one parameter and the next.
        ticks.append("")
        times.append([])
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "y": [round(summarise(group), 3) if group else None for group in times[:-1]],
            "line": {"color": colour},
            "hoverinfo": "x+y",
        }
        for name, colour, summarise in _SUMMARIES
    ]
    drawn = [summarise(group) for group in times if group for _, _, summarise in _SUMMARIES]
    layout = {
        "xaxis": {**named_axis(ticks), "tickfont": {"size": 10}, "tickangle": -90},
        "yaxis": log_axis("µs", drawn),
    }
    caption = f"Over the passing trials with each value.{_cap_note(passed, names)}"
    return Chart("Time by value", caption, traces, layout, wide=len(ticks) > _NARROW_TICKS)


def _importance_chart(shares: dict[str, float], trials: int) -> Chart:
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [round(share, 3) for share in shares.values()],
        "text": [f"{share:.0%}" for share in shares.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": BLUE},
        "hoverinfo": "skip",
    }
    layout = {
        "xaxis": {"range": [0, 1.15], "tickformat": ".0%"},
        "yaxis": {**named_axis(shares), "range": [max(len(shares), 6) - 0.5, -0.5]},
    }
    caption = (
        "Share of the variance of log time that each explains alone (one-way ANOVA, ε²), "
        f"from {trials:,} trials{': only a hint' if trials < _FEW_TRIALS else ''}."
    )
    return Chart("Parameter importance", caption, [bars], layout)


def _fastest_values(attempts: Sequence[Attempt], name: str) -> dict[object, list[Attempt]]:
    groups = by_value(attempts, name)
    kept = sorted(groups, key=lambda value: _best_us(groups[value]))[:MAX_VALUES]
    return {value: group for value, group in groups.items() if value in kept}


def _cap_note(attempts: Sequence[Attempt], names: Sequence[str]) -> str:
    capped = [name for name in names if len(by_value(attempts, name)) > MAX_VALUES]
    return f" Only the {MAX_VALUES} fastest values of {', '.join(capped)}." if capped else ""


def _best_us(attempts: Sequence[Attempt]) -> float:
    return min((attempt.time_us for attempt in attempts if attempt.passed), default=math.inf)


def _cell_text(us: float) -> str:
    if us == math.inf:
        return ""
    return f"{us:.0f}" if us >= 100 else f"{us:.3g}"


def _describe_best(cell: Sequence[Attempt]) -> str:
    if not (passed := [attempt for attempt in cell if attempt.passed]):
        return ""
    best = min(passed, key=lambda attempt: attempt.time_us)
    return label(best.variant, f"{time_text(best.time_us)}, of {count_text(len(cell), 'trial')}")
