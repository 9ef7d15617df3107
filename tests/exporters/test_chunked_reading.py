"""Exports and reports that read the trials a chunk at a time."""

import csv
import io
import json
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import built_in_variant, store_winner, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Recipe, Status, Trial
from autotune.exporters.formats import export_pieces
from autotune.exporters.report.page import write_report
from autotune.store import chunks, details
from autotune.store.database import Database, database_path
from autotune.store.query import Query

TILED = {"tile": 16, "pad": 0, "bounds_check": 1}
KIND = {"op": "matmul", "dtype": "float64"}


@pytest.fixture
def mixed():
    """Passed, failed and stale trials, stored in no order, beside the shipped winners."""
    with Database(database_path(None), create=True) as database:
        for number in range(30):
            shape = ("100x8x8", "8x8x8", "4096x4096x4096")[number % 3]
            variant = built_in_variant(
                "matmul", shape, "tiled", TILED | {"tile": 1 + number}, "float64"
            )
            if number % 4 == 0:
                variant = replace(variant, source=variant.source + "int old;")
            outcome = (Status.OK, "", 1.0 + number * 7 % 11) if number % 5 else (Status.CRASHED,)
            problem = database.add_problem(H100, *tunable_and_problem("matmul", shape, "float64"))
            with patch("autotune.store.database._now", lambda: f"2026-01-0{9 - number % 7}"):  # noqa: B023
                database.add_trial(problem, Trial(variant, "nvcc", *outcome))


@pytest.mark.parametrize("format", ["json", "csv", "t4"])
def test_an_export_is_the_same_however_it_is_cut(mixed, monkeypatch, format):
    whole = autotune.export(**KIND, all=True, format=format)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 7)
    monkeypatch.setattr(details, "SOURCE_CHARACTERS", 1)
    assert autotune.export(**KIND, all=True, format=format) == whole


def test_exports_have_every_trial_in_order(mixed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 7)
    trials = autotune.query(**KIND, all=True)
    assert len(trials) > 30 and trials["stale"].any()
    rows = csv.DictReader(io.StringIO(autotune.export(**KIND, all=True, format="csv")))
    assert [row["variant_hash"] for row in rows] == trials["variant_hash"].tolist()
    results = json.loads(autotune.export(**KIND, format="t4"))["results"]
    by_time = trials.sort_values("measured_at", kind="stable")
    assert [result["variant_hash"] for result in results] == by_time["variant_hash"].tolist()


def test_a_report_is_the_same_however_it_is_cut(mixed, monkeypatch):
    write_report(Query(**KIND), Path("whole.html"))
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 2)
    write_report(Query(**KIND), Path("cut.html"))
    page = Path("whole.html").read_text()
    assert Path("cut.html").read_text() == page
    assert "30 trials" in page and "No valid kernel" not in page


def test_a_waiting_export_holds_no_lock(mixed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 7)
    with closing(export_pieces(Query(**KIND), True, "csv", None)) as pieces:
        assert len(next(pieces).splitlines()) > 7
        with closing(sqlite3.connect(database_path(None), timeout=0)) as writer, writer:
            assert writer.execute("UPDATE trials SET message = 'later'").rowcount == 30
        assert "later" in "".join(pieces)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["json", "csv", "t4", "report"])
def test_memory_does_not_grow_with_the_trials_text(monkeypatch, format):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 8)
    store_winner("matmul", "8x8x8", "tiled", TILED, db="t.db")

    def work():
        if format == "report":
            write_report(Query(db="t.db"), Path("report.html"))
        else:
            assert sum(map(len, export_pieces(Query(db="t.db"), True, format, None)))

    work()  # Imports are no part of it.
    before = peak_bytes(work)
    with closing(sqlite3.connect("t.db")) as sql, sql:
        [names] = sql.execute("SELECT group_concat(name) FROM pragma_table_info('trials')")
        others = names[0].removeprefix("id,").replace("variant_hash", "?")
        sql.executemany(
            f"INSERT INTO trials SELECT NULL, {others} FROM trials WHERE id = 1", zip(range(120))
        )
        sql.execute("UPDATE trials SET plan = plan || ? WHERE id > 1", [" " * 400_000])
    assert peak_bytes(work) - before < 120 * 400_000 / 2


def test_long_sources_are_exported_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(details, "SOURCE_CHARACTERS", 2000)
    variant = built_in_variant("matmul", "8x8x8", "tiled", TILED)
    with Database(Path("t.db"), create=True) as database:
        problem = database.add_problem(H100, *tunable_and_problem("matmul", "8x8x8"))
        for digit in "12345":
            own = replace(variant, recipe=Recipe("/moved.cu", {}), source=digit * 1000)
            database.add_trial(problem, Trial(own, "nvcc", Status.OK, time_us=1.0))
    pieces = export_pieces(Query(db="t.db"), True, "csv", None)
    assert [piece.count("/moved.cu") for piece in pieces] == [2, 2, 1]
