"""What the T4 format holds, and what the header refuses."""

import json
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import built_in_variant, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.store.database import Database

SHAPE = "64x96x128"


def tiled(tile):
    return built_in_variant("matmul", SHAPE, "tiled", {"tile": tile, "pad": 0, "bounds_check": 1})


def store(tile, status=Status.OK, final_us=None):
    time_us = 4.0 if status is Status.OK else None
    trial = Trial(tiled(tile), "nvcc", status, "", time_us, 1 / 7, 32)
    with Database(Path("a.db"), create=True) as database:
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


def test_a_header_takes_winners_only():
    with pytest.raises(autotune.AutotuneError, match="leave out --all"):
        autotune.export(output="tuned.cuh", all=True)
