"""When a search stops, and which of its trials are timed again."""

from dataclasses import replace

import pytest
from helpers import built_in_variant, tunable_and_problem

from autotune.core.device import H100
from autotune.core.trial import Status, Trial
from autotune.device.measurement.timer import MedianTime
from autotune.device.measurement.worker import InterleavedTimes
from autotune.tuner.early_stop import EarlyStop, floor_to_stop_at
from autotune.tuner.finals import shortlist, time_finalists


def test_a_wide_spread_becomes_a_warning():
    class ErraticSession:
        def time_interleaved(self, variants):
            return InterleavedTimes(
                [MedianTime(5.0, 0.01), MedianTime(5.0, 0.2)], "copy", 4.0, ["busy"]
            )

    trial = Trial(None, "nvcc", Status.OK)
    steady, erratic = time_finalists(ErraticSession(), [trial, trial], on_failure=pytest.fail)
    assert steady.warnings == ("busy",)
    assert erratic.warnings == ("busy", "its timings spread by 20%")


def test_each_family_that_is_close_has_a_finalist():
    def trial(family, config, time_us):
        return Trial(
            built_in_variant("matmul", "8x8x8", family, config), "", Status.OK, "", time_us
        )

    crowd = [trial("linear", {"block": block}, 1 + block / 1000) for block in range(1, 12)]
    rival = trial("naive", {"block_x": 8, "block_y": 8}, 1.1)
    slow = trial("tiled", {"tile": 8, "pad": 0, "bounds_check": 1}, 1.5)
    assert shortlist([slow, rival, *crowd]) == [crowd[0], rival, *crowd[1:7]]


@pytest.mark.parametrize(
    ("floor_us", "is_ahead", "times", "stops"),
    [
        (10, True, [10.1] * 21, True),
        (10, True, [10.1] * 20, False),
        (10, False, [10.1] * 21, False),
        (10, True, [11] * 99, False),
        (None, True, [10] * 99, False),
        (10, True, [10] * 20 + [9.8] * 20, False),
        (10, True, [10] + [None, 50] * 20, False),
    ],
)
def test_a_search_stops_early_only_at_the_floor_and_ahead(floor_us, is_ahead, times, stops):
    stop = EarlyStop(floor_us, lambda: is_ahead)
    for time_us in times:
        stop.observe(time_us)
    assert stop.is_due() is stops


def test_an_operation_without_a_baseline_has_no_floor_to_stop_at():
    tunable, problem = tunable_and_problem("transpose", "4096x4096", "float32")
    assert floor_to_stop_at(tunable.operation, problem, H100) == pytest.approx(46.2, abs=0.1)
    assert floor_to_stop_at(replace(tunable.operation, peers=()), problem, H100) is None
