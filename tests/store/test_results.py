import csv
import io
import json
from dataclasses import replace

import pytest
from helpers import built_in_variant, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.store.database import Database, database_path
from autotune.store.tables import read_csv

SHAPE = "64x96x128"


def trial(tile, time_us, status=Status.OK, message="", stale=False):
    variant = built_in_variant(
        "matmul", SHAPE, "tiled", {"tile": tile, "pad": 0, "bounds_check": 1}
    )
    if stale:
        variant = replace(variant, source=variant.source + "struct AsItOnceWas;")
    return Trial(variant, "nvcc", status, message, time_us)


def store(
    trials=(), finalists=(), device=H100, shape=SHAPE, dtype="float32", replaces=True, peer="cublas"
):
    """`finalists` are (trial, time, baseline's time)."""
    tunable, problem = tunable_and_problem("matmul", shape, dtype)
    with Database(database_path(None), create=True) as database:
        known = database.latest_finalist() if replaces else 0
        problem_id = database.add_problem(device, tunable, problem)
        for entry in [*trials, *(finalist[0] for finalist in finalists)]:
            database.add_trial(problem_id, entry)
        finals = [Finalist(entry, us, 0.0, peer, peer_us) for entry, us, peer_us in finalists]
        database.add_finals(problem_id, finals, known)


def winner(**filters):
    [record] = autotune.query("matmul", SHAPE, **filters).to_dict("records")
    return record["config"]["tile"], record["provisional"], record["stale"]


def test_only_finalists_times_rank_winners():
    store([trial(4, 1.0)], [(trial(8, 5.0), 9.0, 10.0), (trial(16, 7.0), 8.0, 10.0)])
    assert winner() == (16, False, False)
    [record] = autotune.query("matmul", SHAPE).to_dict("records")
    assert (record["time_us"], record["speedup"]) == (8.0, 1.25)
    assert record["tflops"] == pytest.approx(2 * 64 * 96 * 128 / 8e6)


def test_without_finals_the_best_trial_is_provisional():
    store([trial(4, 3.0), trial(8, 2.0), trial(9, None, Status.WRONG_RESULT)])
    assert winner() == (8, True, False)


@pytest.mark.parametrize("times", [(10.0, 10.03), (10.03, 10.0)])
def test_ties_within_noise_always_go_the_same_way(times):
    store(finalists=[(trial(20, 9.0), times[0], 10.0), (trial(12, 9.0), times[1], 10.0)])
    assert winner() == (12, False, False)


def test_finals_of_different_runs_compare_by_their_ratio_to_the_baseline():
    store(finalists=[(trial(8, 9.0), 9.0, 9.0)])
    store(finalists=[(trial(16, 10.0), 10.0, 12.0)], replaces=False)
    assert winner() == (16, False, False)


def test_ratios_to_different_baselines_do_not_compare():
    store(finalists=[(trial(8, 9.0), 100.0, 150.0)])
    store(finalists=[(trial(16, 9.0), 300.0, 900.0)], replaces=False, peer="cupy")
    store(finalists=[(trial(4, 9.0), 105.0, None)], replaces=False, peer=None)
    assert winner() == (8, False, False)
    store(finalists=[(trial(12, 9.0), 101.0, 200.0)], replaces=False)
    assert winner() == (12, False, False)


def test_a_stale_built_in_winner_stands_until_todays_code_has_been_in_the_finals():
    store(finalists=[(trial(8, 1.0, stale=True), 1.0, 10.0), (trial(16, 5.0), 5.0, 10.0)])
    store([trial(4, 50.0), trial(8, 2.0)])
    assert winner() == (8, False, True)
    store([trial(8, None, Status.WRONG_RESULT)])
    assert winner() == (16, False, False)


def test_a_stale_trial_gives_way_to_one_of_todays_code():
    store([trial(8, 1.0, stale=True), trial(4, 50.0)])
    assert winner() == (8, True, True)
    store([trial(8, 60.0)])
    assert winner() == (4, True, False)


def test_a_finalist_that_fails_later_is_no_winner():
    store(finalists=[(trial(8, 1.0), 1.0, 10.0), (trial(4, 2.0), 2.0, 10.0)])
    store([trial(8, None, Status.WRONG_RESULT)])
    assert winner() == (4, False, False)


def test_each_device_has_its_own_winner():
    store([trial(8, 1.0)])
    store([trial(4, 2.0)], device=replace(H100, name="NVIDIA H200"))
    assert len(autotune.query("matmul", SHAPE)) == 2
    assert winner(gpu="h200") == (4, True, False)
    with pytest.raises(autotune.AutotuneError, match="several devices"):
        autotune.query(gpu="nvidia")


def test_exports_hold_the_whole_record():
    store(finalists=[(trial(8, 1.0), 2.0, 3.0)])
    [record] = json.loads(autotune.export("matmul", SHAPE))
    assert (record["shape"], record["config"]["tile"], record["time_us"]) == ([64, 96, 128], 8, 2.0)
    assert record["plan"]["steps"][0]["grid"] == [96]
    assert "constexpr int TILE = 8;" in record["source"]
    [row] = csv.DictReader(io.StringIO(autotune.export("matmul", SHAPE, format="csv")))
    assert (row["shape"], row["speedup"]) == (SHAPE, "1.5")
    assert json.loads(row["config"]) == record["config"]


@pytest.mark.parametrize("message", ["=1+1", "@x", "-2'); DROP TABLE trials;--", "'=quoted", "NA"])
def test_messages_stay_text(message):
    store([trial(8, None, Status.COMPILE_ERROR, message)])
    text = autotune.export("matmul", SHAPE, format="csv", all=True)
    [row] = csv.DictReader(io.StringIO(text))
    assert row["message"][0] not in "=+-@"
    assert read_csv(text)["message"].tolist() == [message]
