"""`report`: puts the charts, tables and sources into one HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from autotune.codegen.catalog import built_in_operations, load_tunable
from autotune.core.device import Device
from autotune.exporters.output import check_output, write_output
from autotune.exporters.report import charts
from autotune.exporters.report.cases import Case, gather_cases, grouped, with_winners
from autotune.exporters.report.failures import Cause, causes, failure_chart
from autotune.exporters.report.history import search_history
from autotune.exporters.report.parameters import FamilyView, family_views
from autotune.exporters.report.progress import progress_chart
from autotune.exporters.report.roofline import roofline_charts
from autotune.exporters.report.speed import speed_charts
from autotune.store.chunks import TrialChunks, winner_chunks
from autotune.store.database import Database, database_path
from autotune.store.query import Query

MAX_CHARTED_PROBLEMS = 250


@dataclass(frozen=True)
class _DeviceView:
    name: str
    is_cpu: bool
    cases: Sequence[Case]
    speed: Sequence[charts.Chart]
    rooflines: Sequence[charts.Chart]


@dataclass(frozen=True)
class _SearchView:
    progress: charts.Chart
    families: Sequence[FamilyView]
    causes: Sequence[Cause]


def write_report(query: Query, output: Path) -> None:
    check_output(output)
    with Database(database_path(query.db), create=False) as database:
        results = query.results(database)
        selection = query.selection(results)
        trials = TrialChunks(results, selection, ["status", "message"]).index
        if trials.empty:
            raise query.no_match()
        devices, history = results.devices(), search_history(database, trials)
        cases = gather_cases(trials, history, winner_chunks(results, selection), results.source)
    write_output(output, render_page(cases, devices, selection.conditions()))


def render_page(
    cases: Sequence[Case], devices: Mapping[str, Device], filters: Mapping[str, object]
) -> Iterator[str]:
    winners = [winner for _, winner in with_winners(cases)]
    failures = causes(cases)
    template = _environment().get_template("page.html.j2")
    return template.generate(
        filters=filters,
        cases=cases,
        winners=winners,
        devices=[
            _device_view(name, devices.get(name), group)
            for name, group in grouped(cases, lambda case: case.device).items()
        ],
        searches=_search_views(cases),
        max_charted=MAX_CHARTED_PROBLEMS,
        failures=failures,
        failure_chart=failure_chart(failures) if failures else None,
        sources={winner.source_hash: winner.source for winner in winners if winner.source},
        plotly=get_plotlyjs(),
    )


def _device_view(name: str, device: Device | None, cases: Sequence[Case]) -> _DeviceView:
    is_cpu = device is not None and device.is_cpu
    return _DeviceView(name, is_cpu, cases, speed_charts(cases), roofline_charts(cases, device))


def _search_views(cases: Sequence[Case]) -> dict[str, _SearchView]:
    declared = {
        (op, family.name): list(family.space)
        for op in built_in_operations()
        for family in load_tunable(op).families
    }
    longest = sorted(cases, key=lambda case: -len(case.attempts))[:MAX_CHARTED_PROBLEMS]
    return {
        case.anchor: _SearchView(progress_chart(case), family_views(case, declared), causes([case]))
        for case in longest
        if case.attempts
    }


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("autotune.exporters.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        time=charts.time_text,
        rate=charts.rate_text,
        speedup=charts.speedup_text,
        counted=charts.count_text,
    )
    return environment
