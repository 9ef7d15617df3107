"""`--objective energy` keeps winners of its own."""

import json
from dataclasses import replace

import pytest
from helpers import built_in_variant, jobs_for, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.store.database import Database, database_path
from autotune.store.imports.files import merge_files
from autotune.tuner.recorder import RunRecorder
from autotune.tuner.settings import Settings

SHAPE = "64x64x64"


def hold_finals(*entries, status=Status.OK):
    """Each entry is a tile, its time and its joules."""
    tunable, problem = tunable_and_problem("matmul", SHAPE)
    with Database(database_path("t.db"), create=True) as database:
        problem_id, finalists = database.add_problem(H100, tunable, problem), []
        for tile, time_us, joules in entries:
            config = {"tile": tile, "pad": 0, "bounds_check": 1}
            variant = built_in_variant("matmul", SHAPE, "tiled", config)
            trial = Trial(variant, "nvcc", Status.OK, time_us=time_us)
            database.add_trial(problem_id, replace(trial, status=status))
            finalists.append(
                Finalist(trial, time_us, 0.0, joules=joules, peer_joules=joules and 9.0)
            )
        database.add_finals(problem_id, finalists, database.latest_finalist())


def tiles(objective, shape=SHAPE, db="t.db"):
    return [
        c["tile"] for c in autotune.query("matmul", shape, objective=objective, db=db)["config"]
    ]


def test_each_objective_keeps_its_own_winner():
    hold_finals((8, 1.0, None))
    assert (tiles("time"), tiles("energy")) == ([8], [])
    hold_finals((8, 1.0, 5.0), (16, 1.1, 4.0))
    assert (tiles("time"), tiles("energy"), tiles("energy", "72x72x72")) == ([8], [16], [16])
    hold_finals((32, 0.5, None))
    assert (tiles("time"), tiles("energy")) == ([32], [16])
    assert "tile=16" in autotune.export(format="cuda", objective="Energy", db="t.db")
    hold_finals((16, 1.0, None), status=Status.WRONG_RESULT)
    assert tiles("energy") == [8]


def test_a_problem_that_gets_no_time_stands_only_on_a_winner_for_energy():
    [job] = jobs_for("matmul", SHAPE)

    def priority_and_outcome():
        with Database(database_path("t.db"), create=True) as database:
            recorder = RunRecorder(database, Settings(objective="energy"), with_shipped=False)
            return *recorder.priorities([job], H100), recorder.stored_outcome(job, H100)

    assert priority_and_outcome()[0].is_new
    hold_finals((8, 1.0, None))
    priority, outcome = priority_and_outcome()
    assert (priority.is_new, outcome) == (True, None)
    hold_finals((8, 1.0, 5.0), (16, 1.1, 4.0))
    priority, outcome = priority_and_outcome()
    assert (priority.is_new, outcome.winner["joules"].tolist()) == (False, [4.0])


@pytest.mark.parametrize("file", ["t.db", "t.csv", "t.json"])
def test_energy_survives_an_import(tmp_path, file):
    hold_finals((8, 1.0, 5.0), (16, 1.1, 4.0))
    if file != "t.db":
        autotune.export(all=True, output=file, db="t.db")
    list(merge_files([tmp_path / file], "copy.db"))
    [record] = json.loads(autotune.export(objective="energy", db="copy.db"))
    assert (record["config"]["tile"], record["joules"], record["peer_joules"]) == (16, 4.0, 9.0)


@pytest.mark.gpu
def test_the_winner_for_energy_is_the_finalist_that_needs_least():
    [winner] = autotune.tune(
        *("transpose", "4096x4096"), family="vectorized", trials=2, objective="energy", db="t.db"
    ).to_dict("records")
    measured = autotune.query(all=True, db="t.db")["joules"].dropna()
    assert winner["joules"] <= 1.005 * measured.min()
    assert min(winner["joules"], winner["peer_joules"]) > 0
