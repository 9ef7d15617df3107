import itertools
import json
import math
import pickle
import random
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import threadpoolctl
from helpers import built_in_variant, family_of, store_winner, tunable_and_problem

from autotune.codegen.space import Space, legal_spaces
from autotune.core.device import H100
from autotune.core.trial import Finalist, Prior, Status, Trial, config_key
from autotune.search.posterior import Posterior
from autotune.search.search import Search
from autotune.store.database import Database, database_path
from autotune.store.results import Results
from autotune.tuner.budget import Budget
from autotune.tuner.history import read_history
from autotune.tuner.request import Job
from autotune.tuner.settings import SAMPLERS, Settings


@cache
def spaces_of(op, shape):
    tunable, problem = tunable_and_problem(op, shape)
    return legal_spaces(tunable.families, problem, H100)


def explore(search, time_of, count):
    """Gives each proposal and its made-up time."""
    seen = []
    while len(seen) < count and (proposal := search.ask()):
        family, config = proposal
        seen.append((family.name, config_key(config), time_of(family.name, config)))
        search.tell(family.name, config, seen[-1][2])
    return seen


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_legal_config_is_proposed_exactly_once(sampler):
    spaces = spaces_of("transpose", "63x84")
    seen = explore(Search(spaces, sampler, 0), lambda _, c: c.get("tile"), math.inf)
    legal = [(space.family.name, config_key(c)) for space in spaces for c in space.configs]
    assert sorted(entry[:2] for entry in seen) == sorted(legal)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_seed_repeats_the_search(sampler):
    def run():
        search = Search(spaces_of("transpose", "64x64"), sampler, seed=3)
        return explore(search, lambda _, config: config.get("tile", 9), 30)

    assert run() == run()


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_family_is_tried_early_and_known_configs_not_at_all(sampler):
    spaces = spaces_of("matmul", "64x64x64")
    search = Search(spaces, sampler, 0)
    search.tell("linear", {"block": 256}, 1.0)
    seen = explore(search, lambda *_: 1.0, 4)
    assert [name for name, _, _ in seen] == ["warp_tiled", "register_tiled", "tiled", "naive"]


@pytest.mark.parametrize("sampler", ["surrogate", "tpe"])
def test_configs_that_cannot_win_come_last(sampler):
    family = replace(family_of("transpose", "naive"), least_us=lambda _, c, __: c["block_x"])
    _, problem = tunable_and_problem("transpose", "64x64")
    search = Search(legal_spaces([family], problem, H100), sampler, 0)
    seen = explore(search, lambda *_: 10.0, math.inf)
    hopeless = [json.loads(config)["block_x"] >= 10 for _, config, _ in seen]
    assert hopeless == sorted(hopeless)
    assert 0 < sum(hopeless) < len(seen)


@pytest.mark.parametrize("sampler", ["surrogate", "tpe"])
def test_a_model_finds_faster_configs_than_chance(sampler):
    best = {"block_m": 64, "block_n": 256, "block_k": 16, "thread_m": 8, "thread_n": 8, "vector": 1}

    def time_of(family, config):
        if family != "register_tiled":
            return 50.0
        return 1 + sum(abs(math.log2(config[name] / value)) for name, value in best.items())

    spaces = spaces_of("matmul", "512x512x512")

    def typical(sampler):
        runs = [explore(Search(spaces, sampler, seed), time_of, 60) for seed in range(3)]
        return statistics.median(time for run in runs for _, _, time in run[30:])

    assert typical(sampler) < 0.7 * typical("random")


def grid(name="grid", size=6, starts=(), **values):
    """Four parameters; a third of the combinations are illegal."""
    space = dict.fromkeys("abcd", range(1, size + 1)) | values
    configs = [dict(zip(space, point, strict=True)) for point in itertools.product(*space.values())]
    family = replace(family_of("transpose", "naive"), name=name, space=space, starts=starts)
    return Space(family, [config for config in configs if (config["a"] + config["b"]) % 3])


def bowl(*bottom):
    return lambda _, c: 1 + sum((c[n] - at) ** 2 for n, at in zip("abcd", bottom, strict=True)) / 9


def prior_of(space, time_of, distance=2):
    seen = explore(Search([space], "surrogate", 9), time_of, 60)
    return Prior(distance, [(name, json.loads(config), time) for name, config, time in seen])


def best_of(seen):
    return min(time for _, _, time in seen if time)


@pytest.mark.parametrize("seed", range(3))
def test_the_surrogate_finds_the_optimum_beside_failures(seed):
    def time_of(family, config):
        return None if config["c"] * config["d"] > 15 else bowl(2, 5, 3, 5)(family, config)

    seen = explore(Search([grid(size=9)], "surrogate", seed), time_of, 70)
    assert best_of(seen) == 1


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_times_may_come_late_and_in_any_order(sampler):
    space, shuffler = grid(size=4), random.Random(0)
    search, pending, asked = Search([space], sampler, 0), [], []
    while proposal := search.ask():
        pending.append(proposal[1])
        asked.append(config_key(proposal[1]))
        if len(pending) == 25:
            config = pending.pop(shuffler.randrange(25))
            search.tell("grid", config, bowl(2, 2, 3, 1)("grid", config))
    assert sorted(asked) == sorted(map(config_key, space.configs))
    assert search.best_us == 1


def test_outstanding_asks_spread_out():
    line = {"x": range(100)}
    family = replace(family_of("transpose", "naive"), space=line, starts=())
    search = Search([Space(family, [{"x": x} for x in line["x"]])], "surrogate", 0)
    for x in range(0, 100, 9):
        search.tell("naive", {"x": x}, 2 + math.cos(x / 8))
    asked = [search.ask()[1]["x"] for _ in range(17)]
    assert all(any(abs(x - valley) < 3 for x in asked) for valley in (25, 75))


def test_a_guess_that_can_no_longer_win_is_measured_last():
    space = grid()
    search = Search([replace(space, least_us=[c["a"] for c in space.configs])], "surrogate", 0)
    first, *guesses = [("grid", search.ask()[1]) for _ in range(20)]
    guesses.sort(key=lambda guess: -guess[1]["a"])
    assert search.most_promising(guesses) == 0
    search.tell(*first, 1.5)
    assert guesses[search.most_promising(guesses)][1]["a"] == 1


def test_a_search_goes_on_from_thousands_of_stored_trials():
    space, time_of = grid(size=9), bowl(2, 5, 3, 5)
    search = Search([space], "surrogate", 0)
    for config in space.configs[::2]:
        if time_of("grid", config) > 1:
            search.tell("grid", config, time_of("grid", config))
    assert best_of(explore(search, time_of, 15)) == 1


def test_a_space_where_everything_fails_is_still_gone_through():
    space = grid(size=3)
    search = Search([space], "surrogate", 0)
    assert len(explore(search, lambda *_: None, math.inf)) == len(space.configs)
    assert search.best_us is None


def test_trials_go_to_the_families_that_promise_most():
    slowness = {"fast": 1, "close": 1.1, "slow": 3}
    search = Search([grid(name) for name in slowness], "surrogate", 0)
    counts = Counter(name for name, _, _ in explore(search, lambda name, _: slowness[name], 100))
    assert counts["fast"] > counts["close"] > 15
    assert 1 <= counts["slow"] < 6


def test_every_start_is_tried_in_turns_with_the_model():
    starts = grid().configs[::30]
    seen = explore(Search([grid(starts=starts)], "surrogate", 0), bowl(2, 5, 3, 5), 2 * len(starts))
    asked = [json.loads(config) for _, config, _ in seen]
    assert asked[:12] == starts[:12]
    assert all(start in asked for start in starts)
    assert asked[: len(starts)] != starts


def test_a_slow_familys_starts_do_not_use_up_the_search():
    spaces = [grid("fast"), grid("slow", starts=grid().configs[::10])]
    seen = explore(Search(spaces, "surrogate", 0), lambda name, _: 1 if name == "fast" else 4, 80)
    assert [name for name, _, _ in seen[12:]].count("slow") < 5


def test_optuna_is_not_imported_until_a_model_is_needed():
    script = """
import sys
from autotune.search.replay.formats import RecordedTime
from autotune.search.replay.replay import replay_search
from autotune.search.replay.recorded_space import make_recorded_space
table = make_recorded_space(RecordedTime("kernel", {"x": x}, 1.0) for x in range(9))
for sampler, trials in ("random", 9), ("exhaustive", 9), ("surrogate", 1), ("surrogate", 2):
    replay_search(table, sampler, 0, trials)
    print("optuna" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "False", "False", "True"]


def test_a_posterior_is_the_same_whether_configs_come_together_or_one_by_one():
    def covariance(few, many):
        return np.exp(-np.abs(few[:, None] - many) / 10)

    def gains(*batches):
        posterior = Posterior(covariance, 0.01, np.arange(30), np.ones(30), capacity=5)
        for batch in batches:
            posterior.add(batch)
        return posterior.log_improvement([3, 20, 9], np.array([1.0, -1.0, 0.0]), np.zeros(30))

    together, pending = gains([3, 9, 14, 20, 27])
    apart, pending_apart = gains([27], [9, 3], [20], [14])
    assert apart == pytest.approx(together, rel=1e-3)
    assert pending_apart == pytest.approx(pending, rel=1e-3)
    assert 14 < together.argmax() < 27
    assert pending[27] == pytest.approx(gains([3, 9, 20])[0][27], abs=0.05)


def test_blas_has_one_thread_during_the_search_and_its_own_count_afterwards(monkeypatch):
    blas, solve, during = threadpoolctl.ThreadpoolController(), np.linalg.solve, set()

    def threads():
        return min(library["num_threads"] for library in blas.select(user_api="blas").info())

    monkeypatch.setattr(np.linalg, "solve", lambda *args: during.add(threads()) or solve(*args))
    space, time_of = grid(), bowl(2, 5, 3, 5)
    with blas.limit(limits=2, user_api="blas"):
        explore(Search([space], "surrogate", 0, [prior_of(space, time_of)]), time_of, 10)
        assert (during, threads()) == ({1}, 2)


def test_a_near_prior_leads_and_a_far_one_follows_the_starts():
    start, winner = dict.fromkeys("abcd", 1), dict.fromkeys("abcd", 2)

    def first_two(distance):
        prior = Prior(distance, [("gone", {}, 1.0), ("grid", start, None), ("grid", winner, 5.0)])
        search = Search([grid(starts=[start])], "surrogate", 0, [prior])
        return [search.ask()[1], search.ask()[1]]

    assert first_two(2) == [winner, start]
    assert first_two(10**6) == [start, winner]


def test_the_nearest_legal_config_stands_in_for_a_priors_winner():
    prior = Prior(2, [("grid", {"a": 1, "b": 1, "c": 40, "d": 3, "retired": "yes"}, 1.0)])
    _, first = Search([grid()], "surrogate", 0, [prior]).ask()
    assert first == {"a": 1, "b": 1, "c": 6, "d": 3}


@pytest.mark.parametrize("seed", range(3))
def test_a_nearby_problem_leads_to_the_optimum_within_twenty_trials(seed):
    space = grid(size=9)
    search = Search([space], "surrogate", seed, [prior_of(space, bowl(3, 5, 4, 6))])
    assert best_of(explore(search, bowl(2, 5, 3, 5), 20)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_misleading_prior_is_overturned(seed):
    space, time_of = grid(size=9), bowl(2, 5, 3, 5)
    upside_down = prior_of(space, lambda *asked: 1 / time_of(*asked))
    assert best_of(explore(Search([space], "surrogate", seed, [upside_down]), time_of, 70)) == 1


def test_resumed_trials_are_not_their_own_prior():
    space, time_of = grid(), bowl(2, 5, 3, 5)
    own = prior_of(space, time_of, distance=1)

    def resumed(priors):
        search = Search([space], "surrogate", 0, priors)
        for trial in own.times:
            search.tell(*trial)
        return explore(search, time_of, 10)

    assert resumed([own]) == resumed([])


def priors_for(shape, device=H100, *, with_shipped=False, **manner):
    job = Job(*tunable_and_problem("matmul", shape, **manner))
    with Database(database_path(None), create=True) as database:
        database.add_problem(device, job.tunable, job.problem)
        results = Results(database, with_shipped=with_shipped)
        return read_history(database, results, job, device, "apart").priors


def tiled(tile):
    return {"tile": tile, "pad": 0, "bounds_check": 1}


def test_priors_come_from_the_nearest_problems_first():
    store_winner("matmul", "64x64x64", "tiled", tiled(2))
    store_winner("matmul", "64x64x64", "tiled", tiled(3), replace(H100, name="Another card"))
    store_winner("matmul", "128x64x64", "tiled", tiled(4))
    store_winner("matmul", "64x64x512", "tiled", tiled(5), status=Status.WRONG_RESULT)
    store_winner("matmul", "64x64x64", "tiled", tiled(6), dtype="float64")
    store_winner("matmul", "64x64x64", "tiled", tiled(7), replace(H100, name="CPU", arch="cpu"))
    store_winner("transpose", "64x64", "naive", {"block_x": 32, "block_y": 8})
    priors = priors_for("64x64x64")
    assert priors == [
        Prior(distance, [("tiled", tiled(tile), None if tile == 5 else 10.0)])
        for distance, tile in [(1, 2), (2, 3), (4, 4), (8, 5), (128, 6)]
    ]
    assert pickle.loads(pickle.dumps(priors)) == priors


def test_shipped_winners_are_priors_only_where_they_are_seen():
    assert priors_for("4000x4096x4096", dtype="bfloat16") == []
    priors = priors_for("4000x4096x4096", dtype="bfloat16", with_shipped=True)
    assert len(priors) == 8
    assert priors[0].distance == pytest.approx((4096 / 4000) ** 2)
    assert [family for family, _, _ in priors[0].times] == ["wgmma"]


def test_a_long_search_is_sampled_but_keeps_its_finalists():
    tunable, problem = tunable_and_problem("matmul", "64x64x64")
    variant = built_in_variant("matmul", "64x64x64", "tiled", tiled(2))
    trials = [
        Trial(replace(variant, config=tiled(n)), "nvcc", Status.OK, time_us=n + 1.0)
        for n in range(700)
    ]
    last = max(trials, key=lambda trial: trial.variant.identity)
    with Database(database_path(None), create=True) as database:
        database.select("PRAGMA journal_mode = MEMORY")
        problem_id = database.add_problem(H100, tunable, problem)
        for trial in trials:
            database.add_trial(problem_id, trial)
        database.add_finals(problem_id, [Finalist(last, 1.0, 0.0)], 0)
    [prior] = priors_for("64x64x128")
    assert len(prior.times) == 601
    assert ("tiled", last.variant.config, last.time_us) in prior.times


def test_the_default_budget_ends_on_the_clock_or_after_enough_measuring():
    budget = Budget(Settings())
    assert 20 < budget.seconds_left(best_us=100) < 30
    budget.busy_seconds = 8
    assert budget.seconds_left(best_us=100) == 0
    assert Budget(Settings(trials=5)).seconds_left(best_us=100) == math.inf


def test_a_brief_budget_sets_less_aside_for_the_finals():
    brief, full = Budget(Settings(seconds=3)), Budget(Settings(seconds=4))
    assert brief.is_brief and not full.is_brief
    assert brief.seconds_left(best_us=10) == pytest.approx(2.5, abs=0.1)
    assert full.seconds_left(best_us=10) == pytest.approx(3, abs=0.1)
    assert not Budget(Settings(seconds=600), share=1).is_brief


def test_the_first_trials_have_the_tiles_that_fit_this_shape():
    _, problem = tunable_and_problem("matmul", "320x3584x4096", "bf16")
    search = Search(legal_spaces([family_of("matmul", "wgmma")], problem, H100), "surrogate", 0)
    configs = [search.ask()[1] for _ in range(13)]
    tiles = [(config["block_m"], config["block_n"]) for config in configs]
    assert tiles[1] == (80, 128), "112 of these fill one wave, and no start has them"
    assert len(set(tiles)) >= 6
