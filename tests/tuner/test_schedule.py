"""How a workload's seconds are shared among its problems."""

import time

import pytest
from helpers import tunable_and_problem

from autotune.core.device import H100
from autotune.tuner import schedule
from autotune.tuner.schedule import Priority, Schedule, expected_gain


def test_the_expected_gain_grows_with_size_and_with_distance_from_the_floor_or_baseline():
    tunable, problem = tunable_and_problem("matmul", "4096x4096x4096", "bf16")
    _, small = tunable_and_problem("matmul", "256x256x256", "bf16")
    floor = H100.floor_us("bfloat16", *tunable.operation.work(problem))

    def gain(*times):
        return expected_gain(tunable.operation, problem, H100, *times)

    assert gain() > gain(2 * floor) > gain(floor, floor / 1.2) > gain(floor, 2 * floor) > 0
    assert gain() > expected_gain(tunable.operation, small, H100)


def test_many_calls_of_a_small_problem_weigh_as_much_as_one_call_of_the_same_time():
    tunable, large = tunable_and_problem("matmul", "4096x4096x4096", "bf16", batch=32)
    _, small = tunable_and_problem("matmul", "4096x4096x4096", "bf16")
    assert expected_gain(tunable.operation, small, H100, count=32) == pytest.approx(
        expected_gain(tunable.operation, large, H100), rel=0.02
    )


def test_shares_follow_the_expected_gain_and_what_is_left(monkeypatch):
    now = 0
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now)
    shares = Schedule(
        83, [Priority(1, True), Priority(0.001, False), Priority(1, True), Priority(2, True)]
    )
    assert shares.next_share() == pytest.approx(1 + 80 / 4, abs=0.1)
    now = 3
    assert shares.next_share() == 0
    assert shares.next_share() == 1 + 78 / 3
    now = 90
    assert shares.next_share() == 0


def test_when_time_is_short_the_stored_problems_with_most_to_gain_get_it():
    priorities = [Priority(gain, is_new=False) for gain in range(40, 0, -1)]
    shares = Schedule(time.monotonic() + 10, priorities)
    assert shares.share(priorities[0], priorities[1:]) > 1
    assert shares.share(priorities[-1], priorities[:-1]) == 0
