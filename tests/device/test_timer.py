from types import SimpleNamespace

import numpy as np
import pytest
from helpers import tunable_and_problem

from autotune.core.device import H100
from autotune.device.measurement.arena import count_sets
from autotune.device.measurement.timer import Launchable, Timer, without_drift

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


def test_one_erratic_finalist_has_a_wide_spread():
    table = np.full((20, 3), 100.0)
    table[::2, 1] = 130
    assert [timing.spread > 0.2 for timing in without_drift(table)] == [False, True, False]


@pytest.mark.parametrize(("shape", "sets"), [("64x64", 64), ("1024x1024", 19), ("8192x8192", 1)])
def test_buffers_rotate_over_three_times_l2(shape, sets):
    tunable, problem = tunable_and_problem("transpose", shape)
    assert count_sets(tunable.operation, problem, H100) == sets


def test_a_constant_weight_rotates_over_more_since_its_kernels_choose_what_l2_keeps():
    def sets(epilogue):
        tunable, problem = tunable_and_problem("matmul", "1x28672x4096", "bf16", "nt", 1, epilogue)
        return count_sets(tunable.operation, problem, H100)

    assert (sets(""), sets("constant_weight")) == (1, 8)


def test_the_floor_is_the_slower_of_arithmetic_and_memory_plus_a_launch():
    assert H100.floor_us("float32", 60_000_000, 0) == pytest.approx(2.8)
    assert H100.floor_us("float32", 60_000_000, 30_200_000) == pytest.approx(11.8)
    assert H100.floor_us("int64", 1, 1) is None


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


def test_a_rough_timing_of_a_slow_kernel_leaves_the_first_buffers_cold():
    used = []
    runner = SimpleNamespace(
        record=lambda action: action,
        time=lambda actions: [400.0 * (-len(used) + (a(), len(used))[1]) for a in actions],
    )
    buffer = SimpleNamespace(rotates=True, in_set=lambda index: index)
    kernel = Launchable(lambda addresses: lambda: used.append(addresses["x"]), {"x": buffer})
    assert Timer(runner, PASSES_ALL, sets=12).time_alone(kernel, 400, rough_above_us=1000) == 400
    assert used == [9, 10, 11] * 3 + list(range(12))


def test_a_spacer_follows_every_launch_and_its_time_is_taken_off():
    clock = []
    runner = SimpleNamespace(
        record=lambda action: action,
        time=lambda actions: [(clock.clear(), action(), sum(clock))[2] for action in actions],
    )

    def kernel(us):
        """It takes 1 us less straight after itself, as one that starts early does."""
        return Launchable(lambda _: lambda: clock.append(us - (clock[-1:] in ([us], [us - 1]))), {})

    apart = Timer(runner, PASSES_ALL, 4, spacers=[lambda: clock.append(1.5)] * 4)
    assert apart.time_alone(kernel(5.0), single_us=20, rough_above_us=100) == 5.0
    assert apart.time_alone(kernel(5.0), single_us=20, rough_above_us=2) == 5.0
    assert [t.time_us for t in apart.time_interleaved([kernel(5.0), kernel(8.0)])] == [5.0, 8.0]
    chained = Timer(runner, PASSES_ALL, 4).time_alone(kernel(5.0), 20, 100)
    assert chained == pytest.approx(4.0, abs=0.01)
