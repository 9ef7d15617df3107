import itertools
import math
import statistics
from concurrent.futures import Future
from dataclasses import replace
from functools import cache

import pytest

from autotune.search.lookahead import Lookahead
from autotune.search.replay.formats import RecordedTime
from autotune.search.replay.recorded_space import make_recorded_space
from autotune.search.replay.simulation import Pace, Simulation
from autotune.search.search import Search
from autotune.tuner.settings import SAMPLERS

SLOW_COMPILERS, SLOW_DEVICE = Pace(16, 3.0, 0.005), Pace(16, 0.1, 0.05)


@cache
def table_of(size):
    """A bowl, beside a region where every config fails."""

    def time_of(a, b, c, d):
        return None if c + d > 10 else 1 + math.dist((a, b, c, d), (2, 5, 3, 6))

    points = itertools.product(range(size), repeat=4)
    return make_recorded_space(
        RecordedTime("kernel", dict(zip("abcd", point, strict=True)), time_of(*point))
        for point in points
    )


def simulate(pace, trials, sampler="surrogate", seed=0, size=9):
    table = table_of(size)
    return list(Simulation(table, Search(table.spaces, sampler, seed), pace, seed).run(trials))


class Compilers:
    """They finish when the test says so."""

    def __init__(self, trials=math.inf, starts=0):
        [space] = table_of(9).spaces
        family = replace(space.family, starts=space.configs[:starts])
        self.search = Search([replace(space, family=family)], "surrogate", 0)
        self.lookahead = Lookahead(self.search, self.start, trials)
        self.binaries = []

    def start(self, family, config):
        self.binaries.append(Future())
        return self.binaries[-1]


@pytest.mark.parametrize("pace", [SLOW_COMPILERS, SLOW_DEVICE, Pace(1, 0, 0)])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_small_space_is_compiled_and_measured_once(sampler, pace):
    trials = simulate(pace, math.inf, sampler, size=3)
    assert sorted(trial.time_us for trial in trials) == sorted(table_of(3).times.values())
    assert trials[-1].compiles == 81


@pytest.mark.parametrize("sampler", ["tpe", "random", "exhaustive"])
def test_only_the_surrogate_compiles_more_than_it_measures(sampler):
    assert simulate(SLOW_DEVICE, 30, sampler)[-1].compiles == 30


def test_slow_compilers_stay_busy_with_configs_that_are_measured():
    last = simulate(SLOW_COMPILERS, 160)[-1]
    assert last.compiles <= 162
    assert last.seconds < (160 / 16 + 2) * SLOW_COMPILERS.compile_seconds


def test_a_slow_device_stays_busy_and_has_a_choice():
    last = simulate(SLOW_DEVICE, 60)[-1]
    assert 70 < last.compiles <= 60 + 25
    assert last.seconds < 60 * SLOW_DEVICE.measure_seconds + 0.2


def test_choosing_again_beats_the_order_of_asking(monkeypatch):
    def typical():
        runs = [simulate(SLOW_DEVICE, 30, seed=seed) for seed in range(3)]
        return statistics.median(trial.time_us or math.inf for run in runs for trial in run[15:])

    chosen = typical()
    monkeypatch.setattr(Search, "most_promising", lambda *_: 0)
    assert chosen < 0.8 * typical()


@pytest.mark.parametrize("pace", [SLOW_COMPILERS, SLOW_DEVICE])
def test_a_region_of_failures_is_left(pace):
    times = [trial.time_us for trial in simulate(pace, 100)]
    assert times[50:].count(None) < 7, "a quarter of the space fails"
    assert 1 in times


@pytest.mark.parametrize(("starts", "compilers", "begun"), [(0, 16, 17), (40, 16, 25), (40, 0, 1)])
def test_starts_queue_for_the_compilers_but_guesses_wait_for_times(starts, compilers, begun):
    pool = Compilers(starts=starts)
    pool.lookahead.fill(compilers)
    assert len(pool.binaries) == begun


def test_a_compile_error_goes_before_the_other_guesses():
    pool = Compilers()
    pool.lookahead.fill(4)
    pool.binaries[1].set_result(b"")
    pool.binaries[3].set_exception(ValueError())
    taken = [pool.lookahead.take() for _ in range(3)]
    assert taken == [pool.binaries[3], pool.binaries[1], None]


def test_a_start_that_compiles_slowly_keeps_its_trial():
    pool = Compilers(trials=3)
    pool.lookahead.fill(16)
    start = pool.binaries[0]
    for _ in range(3):
        for binary in pool.binaries[1:]:
            if not binary.done():
                binary.set_result(b"")
        pool.lookahead.fill(16)
        taken = pool.lookahead.take()
    assert (taken, pool.lookahead.awaited(), pool.lookahead.holds_first) == (None, [start], True)
    start.set_result(b"")
    assert (pool.lookahead.take(), pool.lookahead.holds_first) == (start, False)
