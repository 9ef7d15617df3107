"""Times taken apart and back to back are kept side by side, and never compared."""

import csv
import io
import json
import shutil
import sqlite3
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import ROOT, built_in_variant, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.runtime.kernel_cache import KernelCache
from autotune.store.database import Database
from autotune.store.imports.files import merge_files
from autotune.store.priors import read_priors
from autotune.store.results import Results

SHAPE = "64x96x128"
TUNABLE, PROBLEM = tunable_and_problem("matmul", SHAPE)


def store(timing, tile, time_us, *, is_final=True, day=1, db="t.db"):
    """Without a time, the kernel was wrong."""
    variant = built_in_variant(
        "matmul", SHAPE, "tiled", {"tile": tile, "pad": 0, "bounds_check": 1}
    )
    trial = Trial(variant, "nvcc", Status.OK if time_us else Status.WRONG_RESULT, "", time_us)
    with (
        patch("autotune.store.database._now", lambda: f"2026-01-{day:02}T10:00:00+00:00"),
        Database(Path(db), create=True) as database,
    ):
        problem = database.add_problem(H100, TUNABLE, PROBLEM, timing)
        database.add_trial(problem, trial)
        if time_us and is_final:
            database.add_finals(problem, [Finalist(trial, time_us, 0.0, "cublas", 10.0)], 0)


def found(db="t.db", **filters):
    records = autotune.query("matmul", db=db, **filters).to_dict("records")
    return [(record["timing"], record["config"]["tile"], record["time_us"]) for record in records]


def served_tile():
    kernels = KernelCache("matmul", "t.db").kernels(H100, PROBLEM.kind)
    return kernels.decide((*PROBLEM.shape, 1), {}).choice.config["tile"]


def test_a_chained_winner_serves_until_one_has_been_timed_apart():
    store("chained", 8, 1.0)
    store("apart", 4, 3.0, is_final=False)
    assert (found(), served_tile()) == ([("chained", 8, 1.0)], 8)
    store("apart", 16, 5.0)
    assert (found(), served_tile()) == ([("apart", 16, 5.0)], 16)
    assert found(timing="Chained") == [("chained", 8, 1.0)]


def test_one_kernel_keeps_both_of_its_times():
    store("apart", 8, 5.0)
    store("chained", 8, 4.0)
    assert found(all=True) == [("apart", 8, 5.0), ("chained", 8, 4.0)]


@pytest.mark.parametrize(("passed", "failed"), [("apart", "chained"), ("chained", "apart")])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_kernel_that_is_found_wrong_one_way_wins_neither_way(passed, failed, elsewhere):
    store(passed, 8, 1.0)
    store(passed, 16, 2.0)
    store(failed, 8, None, day=2, db="other.db" if elsewhere else "t.db")
    if elsewhere:
        list(merge_files([Path("other.db")], "t.db"))
    assert found() == found(timing=passed) == [(passed, 16, 2.0)]
    store(passed, 8, 1.0, day=3)
    assert found() == [(passed, 8, 1.0)]


@pytest.mark.parametrize("file", ["all.json", "all.csv", "t.db"])
def test_an_import_keeps_each_records_timing(file):
    store("apart", 8, 5.0)
    store("chained", 8, 4.0)
    if file != "t.db":
        autotune.export(all=True, output=file, db="t.db")
    list(merge_files([Path(file)], "new.db"))
    assert found("new.db", all=True) == [("apart", 8, 5.0), ("chained", 8, 4.0)]


def test_an_export_without_the_field_was_chained_and_another_word_is_refused():
    store("apart", 8, 5.0)
    [record] = json.loads(autotune.export(db="t.db"))
    Path("odd.json").write_text(json.dumps([{**record, "timing": "alone"}]))
    with pytest.raises(autotune.AutotuneError, match="index 0: unknown timing 'alone'"):
        list(merge_files([Path("odd.json")], "new.db"))
    del record["timing"]
    Path("old.json").write_text(json.dumps([record]))
    list(merge_files([Path("old.json")], "new.db"))
    assert found("new.db") == [("chained", 8, 5.0)]


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_database_was_chained_whether_it_is_read_imported_or_upgraded(version):
    old = Path(shutil.copy(ROOT / f"tests/fixtures/schema-{version}.db", "old.db"))
    content, exported = old.read_bytes(), autotune.export(all=True, format="csv", db=old)
    assert {row["timing"] for row in csv.DictReader(io.StringIO(exported))} == {"chained"}
    list(merge_files([old], "new.db"))
    assert old.read_bytes() == content
    with Database(old, create=True):
        pass
    assert sqlite3.connect(old).execute("PRAGMA foreign_key_check").fetchall() == []
    for db in (old, "new.db"):
        assert autotune.export(all=True, format="csv", db=db) == exported


def test_a_prior_has_times_of_one_kind():
    def prior(timing):
        with Database(Path("t.db"), create=False) as database:
            results = Results(database, with_shipped=False)
            [only] = read_priors(database, results, "matmul", timing, lambda key: 1.0)
        return [time_us for _, _, time_us in only.times]

    store("chained", 8, 1.0)
    assert prior("apart") == [1.0]
    store("apart", 16, 5.0)
    assert (prior("apart"), prior("chained")) == ([5.0], [1.0])


def test_a_run_measures_anew_and_starts_from_the_other_timings_winner(device):
    options = {"family": "tiled", "device": device, "db": "t.db", "trials": 1}
    unusual = {"tile": 5, "pad": 1, "bounds_check": 1}
    autotune.tune("matmul", SHAPE, params=unusual, timing="chained", **options)
    [winner] = autotune.tune("matmul", SHAPE, **options).to_dict("records")
    assert (winner["timing"], winner["config"]) == ("apart", unusual)
    assert [timing for timing, _, _ in found(all=True)] == ["apart", "chained"]


def test_a_chained_winner_takes_part_in_the_finals_that_replace_it(device):
    options = {"device": device, "db": "t.db", "trials": 1}
    autotune.tune("matmul", SHAPE, family="tiled", timing="chained", **options)
    autotune.tune("matmul", SHAPE, family="naive", **options)
    trials = autotune.query(all=True, timing="apart", db="t.db")
    assert sorted(trials["family"]) == ["naive", "tiled"]
    assert not trials["provisional"].any()


def test_an_unknown_timing_is_refused():
    for call in (autotune.tune, autotune.query):
        with pytest.raises(autotune.AutotuneError, match="unknown timing 'alone'"):
            call("matmul", SHAPE, timing="alone", db="t.db")
