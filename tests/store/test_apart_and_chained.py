"""Times taken apart and back to back are kept side by side, and never compared."""

import csv
import io
import json
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import ROOT, Cli, built_in_variant, tunable_and_problem

import autotune
from autotune.codegen.space import narrow
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.runtime.kernel_cache import KernelCache
from autotune.store.database import Database
from autotune.store.imports.files import merge_files
from autotune.store.priors import read_priors
from autotune.store.results import Results
from autotune.tuner.bench_variants import StoredWinner, best_of_each_family
from autotune.tuner.history import read_history
from autotune.tuner.request import Job
from autotune.tuner.stored_trials import StoredTrials

SHAPE = "64x96x128"
TUNABLE, PROBLEM = tunable_and_problem("matmul", SHAPE)
SPACE = {"tile": [4, 16], "pad": [0], "bounds_check": [1]}


@pytest.fixture
def cli():
    return Cli(Path("t.db"))


def store(
    timing, tile, time_us, *, is_final=True, day=1, db="t.db", device=H100, joules=None, epilogue=""
):
    """Without a time, the kernel was wrong."""
    config = {"tile": tile, "pad": 0, "bounds_check": 1}
    variant = built_in_variant("matmul", SHAPE, "tiled", config, device=device, epilogue=epilogue)
    trial = Trial(variant, "nvcc", Status.OK if time_us else Status.WRONG_RESULT, "", time_us)
    with (
        patch("autotune.store.database._now", lambda: f"2026-01-{day:02}T10:00:00+00:00"),
        Database(Path(db), create=True) as database,
    ):
        problem = database.add_problem(device, TUNABLE, replace(PROBLEM, epilogue=epilogue), timing)
        database.add_trial(problem, trial)
        if time_us and is_final:
            finalist = Finalist(trial, time_us, 0.0, "cublas", 10.0, joules=joules)
            database.add_finals(problem, [finalist], 0)


def tiles(timing, **filters):
    """Of every stored trial."""
    trials = autotune.query(all=True, timing=timing, db="t.db", **filters)
    return sorted(config["tile"] for config in trials["config"])


def run_tile(cli, device, tile, *options, expect=0):
    space = ("--family=tiled", f"--set=tile={tile}", "--set=pad=0", "--set=bounds_check=1")
    return cli("run", "matmul", SHAPE, *space, "--device", device, *options, expect=expect)


def found(db="t.db", **filters):
    records = autotune.query("matmul", db=db, **filters).to_dict("records")
    return [(record["timing"], record["config"]["tile"], record["time_us"]) for record in records]


def served_tile(epilogue=""):
    kernels = KernelCache("matmul", "t.db").kernels(H100, PROBLEM.kind._replace(epilogue=epilogue))
    return kernels.decide((*PROBLEM.shape, 1), {}).choice.config["tile"]


def test_a_chained_winner_serves_until_one_has_been_timed_apart():
    store("chained", 8, 1.0)
    store("apart", 4, 3.0, is_final=False)
    assert (found(), served_tile()) == ([("chained", 8, 1.0)], 8)
    store("apart", 16, 5.0)
    assert (found(), served_tile()) == ([("apart", 16, 5.0)], 16)
    assert found(timing="Chained") == [("chained", 8, 1.0)]


def test_with_a_constant_weight_the_chained_winner_serves():
    store("apart", 16, 1.0, epilogue="constant_weight")
    assert found() == [("apart", 16, 1.0)]
    store("chained", 8, 5.0, epilogue="constant_weight")
    assert found() == [("chained", 8, 5.0)]
    assert served_tile("constant_weight") == 8
    [shipped] = csv.DictReader(io.StringIO(autotune.export(format="csv", db="t.db")))
    assert (shipped["timing"], shipped["time_us"]) == ("chained", "5.0")


def test_a_constant_weight_is_timed_chained_unless_the_user_says_otherwise(cli, device):
    def timings(records):
        return {record["epilogue"]: record["timing"] for record in records}

    Path("w.csv").write_text("m,n,k,epilogue\n16,16,16,none\n16,16,16,constant_weight\n")
    run = ("run", "--workload=w.csv", "--family=naive", "--trials=1", "--seconds=100")
    defaults = {"": "apart", "constant_weight": "chained"}
    assert timings(cli.json(*run, "--device", device)) == defaults
    assert set(timings(cli.json(*run, "--device", device, "--timing=apart")).values()) == {"apart"}
    assert timings(cli.json("bench", "--device", device)) == defaults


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


def test_a_provisional_chained_winner_takes_part_too(cli, session, device):
    store("chained", 8, 1.0, is_final=False, device=session.device)
    run_tile(cli, device, 4)
    assert tiles("apart") == [4, 8]


def test_the_chained_winner_for_energy_is_retimed_although_one_for_time_is_apart():
    store("chained", 16, 5.0, joules=0.1)
    store("apart", 8, 4.0)

    def retimed(objective):
        with Database(Path("t.db"), create=False) as database:
            results = Results(database, with_shipped=False, objective=objective)
            history = read_history(database, results, Job(TUNABLE, PROBLEM), H100, "apart")
        assert history.winner.variant.config["tile"] == 8
        return [variant.config["tile"] for variant in history.retimed_winners]

    assert (retimed("energy"), retimed("time")) == ([16], [])


@pytest.mark.parametrize(("failed", "asked"), [("apart", "chained"), ("chained", "apart")])
@pytest.mark.parametrize("passed_before", [False, True])
def test_only_a_retry_reopens_what_was_found_wrong_the_other_way(
    cli, session, device, failed, asked, passed_before
):
    if passed_before:
        store(asked, 8, 1.0, is_final=False, device=session.device)
    store(failed, 8, None, day=2, device=session.device)
    assert "wrong_result" in run_tile(cli, device, 8, "--timing", asked, expect=1).stdout
    assert found() == []
    for options in (["--retry"], []):
        run_tile(cli, device, 8, "--timing", asked, *options)
        assert [(timing, tile) for timing, tile, _ in found()] == [(asked, 8)]


def test_a_bench_of_another_cards_winner_times_the_chained_one_too(cli, session, device):
    store("chained", 8, 1.0, device=session.device)
    store("apart", 4, 1.0, device=replace(H100, name="Other"))
    records = cli.json("bench", "--gpu", "Other", "--device", device)
    assert sorted(record["config"]["tile"] for record in records) == [4, 8]
    assert tiles("apart", gpu=session.device.name) == [4, 8]


def test_a_chained_bench_of_the_apart_winner_keeps_the_chained_finalists(cli, session, device):
    store("chained", 8, 0.001, device=session.device)
    store("apart", 4, 1.0, device=session.device)
    cli("bench", "--timing", "chained", "--device", device)
    assert found(timing="chained") == [("chained", 8, 0.001)]
    assert not autotune.query(timing="chained", db="t.db")["provisional"].any()


def test_each_familys_best_comes_from_either_timing_and_is_never_a_wrong_one():
    def chosen():
        naive = built_in_variant("matmul", SHAPE, "naive", {"block_x": 8, "block_y": 8})
        with Database(Path("t.db"), create=False) as database:
            results = Results(database, with_shipped=False)
            stored = StoredTrials(database, results, PROBLEM, H100, "apart")
        tunable = replace(TUNABLE, families=narrow(TUNABLE.families, ["tiled"], SPACE))
        entry = StoredWinner(tunable, PROBLEM, naive, H100.name, "apart")
        return [variant.config["tile"] for variant in best_of_each_family(entry, stored, H100)[1:]]

    for tile, time_us in ((4, 1.0), (16, 2.0)):
        store("chained", tile, time_us)
    assert chosen() == [4]
    store("apart", 16, 3.0)
    assert chosen() == [16]
    for tile in (4, 16):
        store("chained", tile, None, day=2)
    assert chosen() == []


def test_the_report_charts_the_search_and_not_the_one_trial_of_a_bench(cli):
    for tile in (4, 8, 16):
        store("chained", tile, float(tile))
    store("apart", 4, 5.0)
    cli("report", "-o", "r.html")
    page = Path("r.html").read_text()
    assert "3 trials" in page
    assert "Only those that were timed chained are shown." in page


def test_an_unknown_timing_is_refused():
    for call in (autotune.tune, autotune.query):
        with pytest.raises(autotune.AutotuneError, match="unknown timing 'alone'"):
            call("matmul", SHAPE, timing="alone", db="t.db")
