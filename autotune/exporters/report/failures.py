"""Failed trials by cause, with messages that say the same thing shown once."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.exporters.report.cases import Attempt, Case, grouped
from autotune.exporters.report.charts import Chart, hover, label, named_axis, palette


@dataclass(frozen=True)
class Message:
    """One example, and how many trials of its family failed like it."""

    case: Case
    attempt: Attempt
    count: int


@dataclass(frozen=True)
class Cause:
    status: str
    families: Counter[str]
    messages: Sequence[Message]


def causes(cases: Sequence[Case]) -> list[Cause]:
    """The commonest first, and so are their messages."""
    failed = [(case, a) for case in cases for a in case.attempts if not a.passed]
    found = []
    for status, failures in grouped(failed, lambda failure: failure[1].status).items():
        alike = grouped(failures, lambda failure: _gist(failure[1])).values()
        messages = [
            Message(*group[0], len(group)) for group in sorted(alike, key=len, reverse=True)
        ]
        found.append(Cause(status, Counter(a.family for _, a in failures), messages))
    return sorted(found, key=lambda cause: -cause.families.total())


def failure_chart(found: Sequence[Cause]) -> Chart:
    colours = palette(family for cause in found for family in cause.families)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": label(family),
            "x": [cause.families[family] for cause in found],
            "marker": {"color": colour},
            **hover([label(f"{family}: {cause.families[family]:,}") for cause in found]),
        }
        for family, colour in colours.items()
    ]
    few = found[0].families.total() < 10
    layout = {
        "barmode": "stack",
        "showlegend": True,
        "xaxis": {"title": {"text": "trials"}, **({"dtick": 1} if few else {})},
        "yaxis": {**named_axis(cause.status for cause in found), "autorange": "reversed"},
    }
    return Chart("By cause and family", "", traces, layout, height=110 + 30 * len(found))


def _gist(attempt: Attempt) -> tuple[str, bool, str]:
    """Indices, sizes and line numbers differ between trials that have the same fault."""
    first_line = attempt.message.partition("\n")[0]
    return attempt.family, attempt.stale, re.sub(r"-?\d[\d.,]*(e[+-]?\d+)?", "0", first_line)
