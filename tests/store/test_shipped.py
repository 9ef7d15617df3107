"""The results that ship with the package."""

import json
from dataclasses import replace

import pytest
from helpers import built_in_variant, family_of, tunable_and_problem

import autotune
from autotune.core.device import H100, KNOWN_DEVICES
from autotune.core.trial import Finalist, Status, Trial
from autotune.store.database import Database, database_path
from autotune.store.results import Results
from autotune.store.shipped import SHIPPED_HASHES, describe_templates, read_winners
from autotune.tuner.history import read_history
from autotune.tuner.request import Job

HEADLINE = {"op": "matmul", "shape": "4096x4096x4096", "dtype": "bfloat16", "epilogue": ""}


def test_query_answers_on_a_fresh_install_and_creates_nothing(tmp_path):
    [winner] = autotune.query(**HEADLINE, layout="nn", gpu="h100").to_dict("records")
    assert (winner["family"], winner["device"], winner["peer"]) == ("wgmma", H100.name, "cublas")
    assert not list(tmp_path.iterdir())
    assert autotune.query(**HEADLINE, db="other.db").empty


@pytest.mark.parametrize("gpu", KNOWN_DEVICES)
def test_shipped_winners_are_what_todays_families_generate(gpu):
    """If a template or plan has changed, docs/benchmarks.md says how to refresh them."""
    for record in json.loads(autotune.export(gpu=gpu)):
        keys = ("op", "shape", "family", "config", "dtype", "layout", "batch", "epilogue")
        problem = {key: record[key] for key in keys}
        assert (
            built_in_variant(**problem, device=KNOWN_DEVICES[record["device"]]).identity
            == record["variant_hash"]
        )


@pytest.mark.parametrize("status", [Status.OK, Status.WRONG_RESULT])
def test_what_was_measured_here_overrides_a_shipped_winner(status):
    [shipped] = autotune.query(**HEADLINE, layout="nn", gpu="h100").to_dict("records")
    tunable, problem = tunable_and_problem(**HEADLINE)
    variant = built_in_variant(**HEADLINE, family=shipped["family"], config=shipped["config"])
    trial = Trial(variant, "nvcc", Status.OK, time_us=999.0)
    with Database(database_path(None), create=True) as database:
        problem_id = database.add_problem(H100, tunable, problem)
        database.add_trial(problem_id, replace(trial, status=status))
        database.add_finals(problem_id, [Finalist(trial, 999.0, 0.0, "cublas", 100.0)], 0)
    [record] = autotune.query(**HEADLINE, layout="nn", gpu="h100").to_dict("records")
    if status is Status.OK:
        assert record["time_us"] == 999.0
    else:
        assert not record["exact"]
        assert record["config"] != shipped["config"]


@pytest.mark.parametrize("gpu", KNOWN_DEVICES)
def test_no_shipped_winner_beats_its_familys_bound(gpu):
    """Or the search would put such configs last."""
    for record in autotune.query("matmul", gpu=gpu).to_dict("records"):
        manner = (record[key] for key in ("shape", "dtype", "layout", "batch", "epilogue"))
        _, problem = tunable_and_problem("matmul", *manner)
        device = KNOWN_DEVICES[record["device"]]
        bound = family_of("matmul", record["family"]).least_us(problem, record["config"], device)
        assert bound < record["time_us"], problem


def test_the_hashes_are_those_of_todays_templates():
    is_current = SHIPPED_HASHES.read_text().strip() == describe_templates()
    assert is_current, 'run: python -c "from autotune.store.shipped import *; write_hashes()"'


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_run_times_a_stale_shipped_winner_again(monkeypatch, is_stale):
    if is_stale:
        monkeypatch.setattr("autotune.store.results.read_hashes", lambda: (False, {}))
        shipped = read_winners().assign(source_hash="of older code", variant_hash="older")
        monkeypatch.setattr("autotune.store.results.read_winners", lambda: shipped)
    [winner] = autotune.query(**HEADLINE, layout="nn", gpu="h100").to_dict("records")
    with Database(database_path(None), create=True) as database:
        job, results = Job(*tunable_and_problem(**HEADLINE)), Results(database, with_shipped=True)
        history = read_history(database, results, job, H100, "apart")
    assert [v.config for v in history.retimed_winners] == [winner["config"]] * is_stale
