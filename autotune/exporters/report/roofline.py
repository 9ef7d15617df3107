"""The winners' rates under their device's peaks."""

from collections.abc import Callable, Sequence

from autotune.core.device import Device
from autotune.exporters.report.cases import Case, Winner, grouped, with_winners
from autotune.exporters.report.charts import (
    Chart,
    Spec,
    figure_text,
    hover,
    label,
    log_axis,
    palette,
    rule,
    winner_marks,
)

_NO_PEAKS = "This device's peaks are not known, so no roof is drawn."


def roofline_charts(cases: Sequence[Case], device: Device | None) -> list[Chart]:
    """An operation without arithmetic has no place on a roofline, so it gets its own chart."""
    colours = palette(case.dtype for case in cases)
    results = grouped(with_winners(cases), lambda result: result[1].tflops > 0)
    return [
        draw(results[computes], device, colours)
        for computes, draw in ((True, _roofline), (False, _bandwidth))
        if computes in results
    ]


def _roofline(
    results: Sequence[tuple[Case, Winner]], device: Device | None, colours: dict[str, str]
) -> Chart:
    points = _points(results, colours, _intensity, lambda winner: winner.tflops)
    intensities = [_intensity(winner) for _, winner in results]
    roofs: list[Spec] = []
    if device and device.peak_gb_per_s:
        slope = device.peak_gb_per_s / 1e3
        for dtype in dict.fromkeys(case.dtype for case, _ in results):
            if peak := device.peak_tflops.get(dtype):
                reach = [*intensities, peak / slope]
                corners = [min(reach) / 2, peak / slope, max(reach) * 2]
                text = label(dtype, f"{figure_text(peak)} TFLOP/s, {figure_text(slope * 1e3)} GB/s")
                roofs.append(
                    {
                        "type": "scatter",
                        "mode": "lines",
                        "x": corners,
                        "y": [min(peak, slope * corner) for corner in corners],
                        "line": {"color": colours[dtype], "width": 1.5},
                        "legendgroup": dtype,
                        "showlegend": False,
                        **hover([text] * len(corners)),
                    }
                )
    caption = (
        "The roofs are the attainable rates of memory and of each type's arithmetic. "
        "Double-click a type to see it alone."
    )
    traces = [*roofs, *points]
    layout = {
        "xaxis": log_axis("operations per byte", [x for trace in traces for x in trace["x"]]),
        "yaxis": log_axis("TFLOP/s", [y for trace in traces for y in trace["y"]]),
    }
    return Chart("Arithmetic", caption if roofs else _NO_PEAKS, traces, layout, 460)


def _bandwidth(
    results: Sequence[tuple[Case, Winner]], device: Device | None, colours: dict[str, str]
) -> Chart:
    points = _points(results, colours, _megabytes, lambda winner: winner.gb_per_s)
    peak = device.peak_gb_per_s if device else None
    layout = {
        "xaxis": log_axis("MB moved", [_megabytes(winner) for _, winner in results]),
        "yaxis": {"title": {"text": "GB/s"}, "rangemode": "tozero"},
        "shapes": [rule("y", peak, f"peak, {figure_text(peak)} GB/s")] if peak else [],
    }
    caption = f"Operations that count no arithmetic. {'' if peak else _NO_PEAKS}"
    return Chart("Bandwidth", caption, points, layout, 460)


def _points(
    results: Sequence[tuple[Case, Winner]],
    colours: dict[str, str],
    x: Callable[[Winner], float],
    y: Callable[[Winner], float],
) -> list[Spec]:
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": label(dtype),
            "legendgroup": dtype,
            "showlegend": True,
            "x": [x(winner) for _, winner in group],
            "y": [y(winner) for _, winner in group],
            "marker": {
                "color": colours[dtype],
                "size": 8,
                "symbol": ["circle-open" if winner.flags else "circle" for _, winner in group],
            },
            **winner_marks(group),
        }
        for dtype, group in grouped(results, lambda result: result[0].dtype).items()
    ]


def _intensity(winner: Winner) -> float:
    return winner.tflops * 1e3 / winner.gb_per_s


def _megabytes(winner: Winner) -> float:
    return winner.gb_per_s * winner.time_us / 1e3
