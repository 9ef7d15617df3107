from types import SimpleNamespace

import numpy as np
import pytest
from helpers import built_in_variant, tunable_and_problem

from autotune.core.device import H100
from autotune.core.trial import Status, Trial
from autotune.device.measurement.arena import count_sets
from autotune.device.measurement.timer import Launchable, Timer, Timing, without_drift
from autotune.device.measurement.worker import InterleavedTimes
from autotune.tuner.early_stop import EarlyStop
from autotune.tuner.finals import shortlist, time_finalists

PASSES_ALL = SimpleNamespace(
    datasets=SimpleNamespace(ordinary=[None]), tensors=[], stage=lambda *_: 0, check=lambda *_: 0
)


def test_a_card_that_slows_down_changes_neither_ratios_nor_spreads():
    table = np.outer(np.linspace(1.0, 1.2, 21), [100.0, 101.0, 150.0])
    table[5, 0] = 900  # One burst that was interrupted.
    first, second, third = without_drift(table)
    assert second.time_us / first.time_us == pytest.approx(1.01)
    assert third.time_us == pytest.approx(165, rel=0.01)
    assert first.spread == pytest.approx(0, abs=1e-6)


def test_one_erratic_contender_has_a_wide_spread():
    table = np.full((20, 3), 100.0)
    table[::2, 1] = 130
    assert [timing.spread > 0.2 for timing in without_drift(table)] == [False, True, False]


@pytest.mark.parametrize(("shape", "sets"), [("64x64", 64), ("1024x1024", 19), ("8192x8192", 1)])
def test_buffers_rotate_over_three_times_l2(shape, sets):
    tunable, problem = tunable_and_problem("transpose", shape)
    assert count_sets(tunable.operation.tensors(problem), H100) == sets


def test_the_floor_is_the_slower_of_arithmetic_and_memory_plus_a_launch():
    assert H100.floor_us("float32", 60_000_000, 0) == pytest.approx(2.8)
    assert H100.floor_us("float32", 60_000_000, 30_200_000) == pytest.approx(11.8)
    assert H100.floor_us("int64", 1, 1) is None


def test_a_wide_spread_becomes_a_warning():
    class ErraticSession:
        def time_interleaved(self, variants):
            return InterleavedTimes([Timing(5.0, 0.01), Timing(5.0, 0.2)], "copy", 4.0, ["busy"])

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


def test_a_slow_launch_from_python_does_not_make_a_fast_kernel_hopeless():
    clock = []
    runner = SimpleNamespace(
        record=lambda action: action,
        time=lambda actions: [(clock.clear(), action(), sum(clock))[2] for action in actions],
    )
    kernel = Launchable(bind=lambda addresses: lambda: clock.append(3.0), buffers={})
    assert (
        Timer(runner, PASSES_ALL, sets=4).time_alone(kernel, single_us=200, rough_above_us=12)
        == 3.0
    )


def test_a_glance_at_a_slow_kernel_leaves_the_first_buffers_cold():
    used = []
    runner = SimpleNamespace(
        record=lambda action: action,
        time=lambda actions: [400.0 * (-len(used) + (a(), len(used))[1]) for a in actions],
    )
    buffer = SimpleNamespace(rotates=True, in_set=lambda index: index)
    kernel = Launchable(lambda addresses: lambda: used.append(addresses["x"]), {"x": buffer})
    assert Timer(runner, PASSES_ALL, sets=12).time_alone(kernel, 400, rough_above_us=1000) == 400
    assert used == [9, 10, 11] * 3 + list(range(12))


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
