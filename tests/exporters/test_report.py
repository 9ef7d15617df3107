import html
import json
import math
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import plotly.graph_objects as go
import pytest
from helpers import built_in_variant, tunable_and_problem
from plotly.offline import get_plotlyjs

import autotune
from autotune.core.device import H100, Device
from autotune.core.trial import Finalist, Status, Trial
from autotune.exporters.report import page, parameters, progress, speed
from autotune.exporters.report.cases import Attempt
from autotune.exporters.report.importance import importance
from autotune.exporters.report.page import write_report
from autotune.store.database import Database
from autotune.store.query import Query

DB = Path("test.db")
SHAPE = "64x96x128"
CPU = Device("CPU (test)", "cpu", 1, 2**16, 2**20, 2**30)


class Page(HTMLParser):
    """The page as a browser would take it apart."""

    def __init__(self, markup):
        super().__init__()
        self.markup = markup
        self.tags, self.charts, self.sources = [], {}, []
        self._words, self._title = [], ""
        self._inside = None
        self.feed(markup)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._inside = dict(attributes).get("type", tag)

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/json":
            self.charts.setdefault(self._title, []).append(json.loads(data))
        elif self._inside == "template":
            self.sources.append(data)
        elif self._inside not in ("script", "style"):
            self._words.append(data)
            if self._inside == "b":
                self._title = data

    def traces(self, title):
        [figure] = self.charts[title]
        return figure["data"]

    def trace(self, title, name):
        [found] = [trace for trace in self.traces(title) if trace.get("name") == name]
        return found


def report(db=DB, **filters):
    write_report(Query(db=db, **filters), Path("report.html"))
    return Page(Path("report.html").read_text(encoding="utf-8"))


def trial(tile, time_us, pad=0, bounds_check=1, status=Status.OK, message="", stale=False):
    config = {"tile": tile, "pad": pad, "bounds_check": bounds_check}
    variant = built_in_variant("matmul", SHAPE, "tiled", config)
    if stale:
        variant = replace(variant, source=variant.source + "struct AsItOnceWas;")
    return Trial(variant, "nvcc", status, message, time_us)


def failure(tile, message="", status=Status.WRONG_RESULT, pad=0):
    return trial(tile, None, pad, status=status, message=message)


def store(trials, final=None, device=H100, shape=SHAPE, peer="cublas", warnings=()):
    """`final` is the last trial's time in the finals, and the baseline's."""
    with Database(DB, create=True) as database:
        problem = database.add_problem(device, *tunable_and_problem("matmul", shape))
        for entry in trials:
            database.add_trial(problem, entry)
        if final:
            finalist = Finalist(trials[-1], final[0], 0.0, peer, final[1], warnings)
            database.add_finals(problem, [finalist], 0)


def test_the_shipped_winners_alone_make_a_page():
    winners = autotune.query()
    shown = report(db=None)
    assert f"{len(winners)} problems and 0 trials" in shown.text
    charts = [chart for titled in shown.charts.values() for chart in titled]
    bars = [trace for chart in charts for trace in chart["data"] if trace["type"] == "bar"]
    drawn = sorted(2**length for bar in bars for length in bar["x"])
    worst = winners.groupby(["device", "op", "dtype"])["speedup"].nsmallest(speed.MAX_BARS).dropna()
    assert drawn == pytest.approx(sorted(worst), rel=1e-3)
    assert set(shown.charts) > {"Arithmetic", "Bandwidth"}
    assert "Search progress" not in shown.charts
    ids = {attributes.get("id") for _, attributes in shown.tags}
    wanted = [a["data-source"] for _, a in shown.tags if "data-source" in a]
    assert len(wanted) == len(winners) and set(wanted) <= ids
    assert all("__global__" in source for source in shown.sources)


def test_the_page_holds_plotly_once_and_refers_to_nothing_outside():
    store([trial(8, 5.0), failure(9)])
    shown = report()
    assert shown.markup.count(get_plotlyjs()) == 1
    links = [a[name] for _, a in shown.tags for name in ("src", "href") if name in a]
    assert links and all(link.startswith(("#", "data:")) for link in links)


def test_every_kind_of_chart_is_valid_for_plotly():
    grid = [trial(tile, 40 / tile + pad, pad) for tile in (4, 8, 16) for pad in (0, 1)]
    store([failure(7), trial(5, 1.0, stale=True), *grid], final=(3.0, 4.0))
    charts = {**report(db=None, op="transpose", dtype="int8", gpu="h100").charts, **report().charts}
    assert len(charts) == 9
    for [figure] in charts.values():
        assert len(go.Figure(figure).data) == len(figure["data"])


def test_losses_are_red_and_counted():
    for shape, peer_us in (("8x8x8", 5.0), ("16x16x16", 10.01), ("32x32x32", 20.0)):
        store([trial(8, 9.0)], final=(10.0, peer_us), shape=shape)
    shown = report()
    [bars] = shown.traces("matmul float32")
    assert bars["x"] == pytest.approx([-1, 0, 1], abs=0.01)
    assert bars["marker"]["color"] == [speed.RED, speed.GREY, speed.BLUE]
    assert "1 faster, 1 level, 1 slower" in shown.text
    assert "1 problem and 1 trial with shape 8x8x8" in report(shape="8x8x8").text


def test_the_roof_bends_where_the_devices_peaks_meet():
    store([trial(8, 9.0)], final=(10.0, 10.0))
    roof, point = report().traces("Arithmetic")
    assert (roof["x"][1], roof["y"][1]) == pytest.approx((60 / 3.02, 60))
    assert roof["y"][0] / roof["x"][0] == pytest.approx(3.02)
    flops, moved = 2 * 64 * 96 * 128, 4 * (64 * 96 + 64 * 128 + 96 * 128)
    assert [*point["x"], *point["y"]] == pytest.approx([flops / moved, flops / 1e7])


def test_a_device_without_peaks_gets_no_roof():
    store([trial(8, 9.0)], device=CPU)
    shown = report()
    assert [trace["mode"] for trace in shown.traces("Arithmetic")] == ["markers"]
    assert "peaks are not known" in shown.text and "say nothing of their speed" in shown.text


def test_progress_follows_the_order_and_the_times_of_the_search():
    stale = trial(5, 1.0, stale=True)
    store([trial(16, 9.0), failure(7), stale, trial(4, 12.0), trial(8, 5.0)], final=(7.0, 8.0))
    shown = report()
    best = shown.trace("Search progress", "best so far")
    assert (best["x"], best["y"]) == ([1, 5, 5], [9.0, 5.0, 5.0])
    assert shown.trace("Search progress", "failed")["x"] == [2]
    points = shown.trace("Search progress", "tiled")
    assert points["marker"]["symbol"] == ["circle", "circle-open", "circle", "circle"]


def test_the_heat_map_has_the_best_fresh_time_of_each_tile_and_padding():
    passed = [trial(16, 4.0), trial(16, 3.0, bounds_check=0), trial(4, 8.0), trial(4, 6.0, pad=1)]
    store([*passed, failure(16, pad=1), trial(4, 1.0, stale=True)])
    [figure] = report().charts["tile against pad"]
    heat, crosses = figure["data"]
    assert figure["layout"]["xaxis"]["ticktext"] == ["4", "16"]
    assert heat["text"] == [["8", "3"], ["6", ""]]
    assert (crosses["x"], crosses["y"]) == ([1], [1])


def test_importance_credits_the_cause_and_not_the_number_of_values():
    configs = [{"cause": i % 2, "idle": i // 2, "unique": i} for i in range(40)]
    attempts = [
        Attempt(1, "f", config, "ok", "", math.exp(config["cause"] + 0.01 * (i % 3)), False)
        for i, config in enumerate(configs)
    ]
    names = ["idle", "unique", "cause"]
    assert importance(attempts, names) == pytest.approx({"cause": 1, "idle": 0}, abs=0.01)
    assert importance(attempts[:5], names) == {}
    assert importance([replace(attempt, time_us=3.0) for attempt in attempts], names) == {}


def test_stale_and_provisional_winners_are_marked():
    store([trial(8, 9.0, stale=True)], final=(10.0, 20.0))
    small = built_in_variant("matmul", "8x8x8", "tiled", {"tile": 8, "pad": 0, "bounds_check": 1})
    store([Trial(small, "nvcc", Status.OK, time_us=9.0)], shape="8x8x8")
    shown = report()
    assert "stale 1 winner" in shown.text and "provisional 1 winner" in shown.text
    assert shown.traces("matmul float32")[0]["text"][0].endswith("stale")
    assert shown.trace("Arithmetic", "float32")["marker"]["symbol"] == ["circle-open"] * 2
    assert any(source.endswith("struct AsItOnceWas;") for source in shown.sources)


def test_a_problem_with_only_failures_is_reported_by_cause():
    alike = [failure(tile, f"c[{tile}] is off by 0.{tile}") for tile in (5, 7)]
    store([failure(3, "no such name", Status.COMPILE_ERROR), *alike])
    shown = report()
    assert "No valid kernel for 1 problem" in shown.text
    assert shown.traces("By cause and family")[0]["x"] == [2, 1]
    assert "and 1 more like it c[5] is off by 0.5" in shown.text and "c[7]" not in shown.text
    assert "compile_error: 1 trial" in shown.text and "no such name" in shown.text


def test_users_text_stays_text():
    text = '</script></template><!--<a href="#x">&amp; %{x} {{ 1 }}</a>'

    def renamed(entry, index):
        config = {text: f"{text}{index % 2}", "size": index // 2}
        variant = replace(entry.variant, family=text, config=config, source=text)
        return replace(entry, variant=variant, toolchain=text)

    entries = [failure(3, text), *(trial(8, 9.0 - i) for i in range(7))]
    trials = [renamed(entry, index) for index, entry in enumerate(entries)]
    store(trials, (1.0, 2.0), replace(H100, name=text), peer=text, warnings=[text])
    shown = report(family=text)
    assert '<a href="#x">' not in shown.markup and text in shown.text
    assert shown.sources == [text]
    assert len(shown.charts) == 7
    escaped = json.dumps(html.escape(text, quote=False))[1:-1]
    for [figure] in shown.charts.values():
        labels = json.dumps(figure)
        assert escaped in labels and "hovertemplate" not in labels
        assert "<" not in labels.replace("<br>", "")


def test_caps_are_stated_and_keep_what_matters(monkeypatch):
    monkeypatch.setattr(page, "MAX_CHARTED_PROBLEMS", 1)
    monkeypatch.setattr(speed, "MAX_BARS", 1)
    monkeypatch.setattr(progress, "MAX_POINTS", 2)
    monkeypatch.setattr(parameters, "MAX_VALUES", 2)
    store([trial(8, 9.0)], final=(1.0, 2.0), shape="8x8x8")
    store([trial(2 + i, us) for i, us in enumerate([5.0, 4.0, 6.0, 7.0, 8.0, 9.0])], (2.0, 1.0))
    shown = report()
    assert shown.traces("matmul float32")[0]["x"] == [-1]
    assert shown.trace("Search progress", "tiled")["x"] == [1, 2, 3, 6]
    assert shown.trace("Time by value", "best")["y"] == [5.0, 4.0]
    for note in (
        "1 longest searches",
        "1 that compare worst",
        "One trial in 3",
        "2 fastest values",
    ):
        assert note in shown.text


def test_the_command_reports_a_real_run(cli):
    cli("run", "matmul", "16x16x16", "--device", "cpu", "--family", "tiled", "--trials", 2)
    assert cli("report", "matmul", "-o", "run.html").stdout == "Wrote run.html\n"
    shown = Page(Path("run.html").read_text(encoding="utf-8"))
    assert len(shown.trace("Search progress", "tiled")["x"]) == 2
    assert "matmul_tiled" in shown.sources[0]


def test_no_match_writes_nothing_and_a_bad_output_is_refused_first(cli):
    assert "no stored result matches" in cli("report", expect=1).stderr
    assert not Path("report.html").exists()
    assert "cannot write" in cli("report", "-o", "absent/report.html", expect=2).stderr


def test_reporting_imports_neither_optuna_nor_pycuda():
    script = (
        "import sys, autotune.exporters.report.page; print({'optuna', 'pycuda'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
