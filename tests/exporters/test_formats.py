"""What the T4 format holds, and what the header refuses."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import built_in_variant, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.store.database import Database
from autotune.store.imports.files import merge_files

SHAPE = "64x96x128"


def tiled(tile):
    return built_in_variant("matmul", SHAPE, "tiled", {"tile": tile, "pad": 0, "bounds_check": 1})


def store(tile, status=Status.OK, final_us=None, compile_seconds=None, db="a.db"):
    time_us = 4.0 if status is Status.OK else None
    trial = Trial(tiled(tile), "nvcc", status, "", time_us, 1 / 7, 32, compile_seconds)
    with Database(Path(db), create=True) as database:
        problem = database.add_problem(H100, *tunable_and_problem("matmul", SHAPE))
        with patch("autotune.store.database._now", lambda: f"2026-01-{tile:02}T10:00:00+00:00"):
            database.add_trial(problem, trial)
            database.add_finals(problem, [Finalist(trial, final_us, 0.01)] if final_us else [], 0)


def test_t4_holds_every_trial_in_milliseconds():
    store(4, final_us=2500.0)
    for tile, status in enumerate(list(Status)[1:], 5):
        store(tile, status)
    passed, *failed = json.loads(autotune.export(db="a.db", output="a.t4"))["results"]
    assert passed["configuration"] == {"family": "tiled", **tiled(4).config}
    assert passed["measurements"][0] == {"name": "time", "value": 2.5, "unit": "ms"}
    assert (passed["invalidity"], passed["correctness"]) == ("correct", 1)
    assert (passed["problem"]["shape"], passed["times"]) == ([64, 96, 128], {"runtimes": [2.5]})
    causes = ["correctness", "correctness", "compile", "runtime", "runtime", "timeout"]
    assert [(r["invalidity"], r["correctness"]) for r in failed] == [(c, 0) for c in causes]


def t4(db="a.db"):
    return json.loads(autotune.export(db=db, format="t4"))["results"]


def test_t4_has_each_time_that_a_run_measured():
    started = time.monotonic()
    autotune.tune("transpose", "8x8", trials=2, device="cpu", db="a.db")
    elapsed_ms = (time.monotonic() - started) * 1e3
    times = [result["times"] for result in t4()]
    serial = ("framework", "search_algorithm", "validation")
    assert [set(each) for each in times] == [{"compilation", "runtimes", *serial}] * 2
    assert all(each["compilation"] > 1 and each[name] > 0 for each in times for name in serial)
    assert sum(each[name] for each in times for name in serial) < elapsed_ms


def test_t4_begins_with_a_pass_and_leaves_out_what_was_not_measured():
    store(2, Status.COMPILE_ERROR, compile_seconds=0.25)
    store(4)
    store(8, compile_seconds=1.5)
    assert [(result["configuration"]["tile"], result["times"]) for result in t4()] == [
        (4, {"runtimes": [0.004]}),
        (2, {"compilation": 250.0}),
        (8, {"compilation": 1500.0, "runtimes": [0.004]}),
    ]


def test_a_trial_that_is_measured_again_loses_its_earlier_times():
    store(4, compile_seconds=1.5)
    store(4, Status.CRASHED)
    assert t4()[0]["times"] == {}


@pytest.mark.parametrize("file", ["a.db", "a.json", "a.csv"])
def test_times_survive_an_import_even_after_a_copy_without_them(file):
    store(4, final_us=2.0, compile_seconds=1.5)
    store(4, final_us=2.0, db="b.db")
    with closing(sqlite3.connect("b.db")) as sql, sql:
        sql.execute("DELETE FROM costs")
    if file != "a.db":
        autotune.export(db="a.db", all=True, output=file)
    for target in ("b.db", "new.db"):
        list(merge_files([Path(file)], target))
        assert t4(target)[0]["times"] == {"compilation": 1500.0, "runtimes": [0.002]}


def test_an_import_refuses_a_time_that_is_none():
    store(4, compile_seconds=-1.0)
    autotune.export(db="a.db", all=True, output="a.json")
    for file, place in (("a.db", "row 1 of costs: its"), ("a.json", "index 0:")):
        with pytest.raises(autotune.AutotuneError, match=f"{place} compile_seconds"):
            list(merge_files([Path(file)], "b.db"))


def test_a_header_takes_winners_only():
    with pytest.raises(autotune.AutotuneError, match="leave out --all"):
        autotune.export(output="tuned.cuh", all=True)
