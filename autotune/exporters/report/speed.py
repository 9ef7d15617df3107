"""Each winner's speed against its baseline."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from autotune.exporters.report.cases import Case, Winner, grouped, with_winners
from autotune.exporters.report.charts import (
    BLUE,
    GREY,
    RED,
    Chart,
    count_text,
    named_axis,
    rule,
    speedup_text,
    winner_marks,
)

MAX_BARS = 60
_COLOURS = {"faster": BLUE, "level": GREY, "slower": RED}


def speed_charts(cases: Sequence[Case]) -> list[Chart]:
    """One for each operation and type that has a baseline."""
    compared = [(case, winner) for case, winner in with_winners(cases) if winner.peer]
    groups = grouped(compared, lambda result: f"{result[0].op} {result[0].dtype}")
    return [_speed_chart(title, results) for title, results in groups.items()]


def _speed_chart(title: str, results: list[tuple[Case, Winner]]) -> Chart:
    caption = _summary([winner for _, winner in results])
    if len(results) > MAX_BARS:
        caption += f" The {MAX_BARS} that compare worst are drawn."
        results = sorted(results, key=lambda result: result[1].speedup)[:MAX_BARS]
    winners = [winner for _, winner in results]
    # Bars are logarithms, so that half and twice the speed are equally long.
    lengths = [math.log2(winner.speedup) for winner in winners]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [round(length, 4) for length in lengths],
        "text": [" ".join([speedup_text(w.speedup), *w.flags]) for w in winners],
        "textposition": "outside",
        "constraintext": "none",
        "cliponaxis": False,
        "textfont": {"color": [_COLOURS[winner.verdict] for winner in winners], "size": 11},
        "marker": {
            "color": [_COLOURS[winner.verdict] for winner in winners],
            "opacity": [0.4 if winner.flags else 1 for winner in winners],
        },
        **winner_marks(results),
    }
    low, high = min(*lengths, -0.25), max(*lengths, 0.25)
    room = (high - low) * (0.9 if any(winner.flags for winner in winners) else 0.3)
    step = 2 ** math.ceil(math.log2((high - low + 2 * room) / 4))
    ticks = [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
    layout = {
        "xaxis": {
            "range": [low - room, high + room],
            "tickvals": ticks,
            "ticktext": [speedup_text(2**tick) for tick in ticks],
        },
        "yaxis": {
            **named_axis(case.shape + case.manner for case, _ in results),
            "range": [len(results) - 0.5, -0.5],
        },
        "shapes": [rule("x", 0)],
    }
    return Chart(title, caption, [bars], layout, height=50 + 17 * len(results))


def _summary(winners: Sequence[Winner]) -> str:
    peers = ", ".join(sorted({winner.peer for winner in winners}))
    speedups = [winner.speedup for winner in winners]
    slower = sum(winner.verdict == "slower" for winner in winners)
    return (
        f"Against {peers}: geometric mean {speedup_text(geometric_mean(speedups))}, "
        f"at worst {speedup_text(min(speedups))}; "
        f"slower on {slower} of {count_text(len(winners), 'problem')}."
    )
