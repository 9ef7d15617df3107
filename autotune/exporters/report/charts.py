"""What all charts share. A figure is a plain dict in plotly's schema: its classes are too slow."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from plotly.colors import qualitative

from autotune.exporters.report.cases import Case, Winner

Spec = dict[str, Any]

BLUE, RED, GREY, INK = "#2b6cb0", "#d62728", "#8a929c", "#1c2430"


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    traces: Sequence[Spec]
    layout: Spec
    height: int = 340
    wide: bool = False
    """Whether it needs a row of the page to itself."""

    @property
    def figure(self) -> Spec:
        return {"data": self.traces, "layout": {**self.layout, "height": self.height}}


def label(*lines: str) -> str:
    """Plotly reads tags and entities in every label, so all stored text goes through here."""
    return "<br>".join(html.escape(line, quote=False) for line in lines if line)


def hover(texts: Sequence[object]) -> Spec:
    """Not `hovertemplate`, which would expand a `%{x}` in a name."""
    return {"hovertext": texts, "hoverinfo": "text"}


def log_axis(title: str, values: Sequence[float]) -> Spec:
    """Over a decade or two, plotly's own ticks crowd each other out."""
    span = max(values, default=1) / min(values, default=1)
    ticks = {} if 1 < span < 8 else {"dtick": "D2" if span < 200 else 1}
    digits = {"minorloglabels": "complete", "exponentformat": "none"}
    return {"type": "log", "title": {"text": title}, **digits, **ticks}


def named_axis(names: Iterable[object], title: str = "") -> Spec:
    """For data at 0, 1, 2 and so on. Given the names, plotly would read some as numbers."""
    ticks = [label(str(name)) for name in names]
    return {
        "tickvals": list(range(len(ticks))),
        "ticktext": ticks,
        "title": {"text": label(title)},
        "showgrid": False,
        "ticklabelstandoff": 4,
        "ticklabeloverflow": "allow",
    }


def rule(axis: str, at: float, text: str = "") -> Spec:
    """A line across the whole chart where `axis` has the value `at`."""
    across = "y" if axis == "x" else "x"
    return {
        "type": "line",
        **{f"{axis}0": at, f"{axis}1": at, f"{across}0": 0, f"{across}1": 1},
        f"{across}ref": "paper",
        "line": {"color": INK, "width": 1, "dash": "dash" if text else "solid"},
        "name": label(text),
        "showlegend": bool(text),
    }


def palette(names: Iterable[str]) -> dict[str, str]:
    """Red is kept for losses and failures."""
    colours = [colour for colour in qualitative.D3 if colour.lower() != RED]
    return dict(zip(dict.fromkeys(names), cycle(colours)))


def figure_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.95 else f"{value:.4g}"


def time_text(us: float) -> str:
    return f"{figure_text(us)} µs" if us < 10_000 else f"{figure_text(us / 1e3)} ms"


def rate_text(winner: Winner) -> str:
    rate, unit = winner.rate
    return f"{figure_text(rate)} {unit}"


def speedup_text(speedup: float) -> str:
    digits = ".2g" if speedup < 0.1 else ".2f" if speedup < 10 else ".1f"
    return f"{speedup:{digits}}\N{MULTIPLICATION SIGN}"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def winner_marks(results: Sequence[tuple[Case, Winner]]) -> Spec:
    """Makes each mark of a trace describe its winner, and open its problem when clicked."""
    texts = [
        label(
            case.name,
            winner.variant,
            f"{time_text(winner.time_us)}, {rate_text(winner)}",
            winner.peer and f"{winner.peer}: {time_text(winner.peer_us)}",
            ", ".join(winner.flags),
        )
        for case, winner in results
    ]
    return {**hover(texts), "customdata": [case.anchor for case, _ in results]}
