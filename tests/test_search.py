import json
import math
import statistics
from dataclasses import replace

import pytest
from helpers import family_of, subject_and_problem

from autotune.model.device import H100
from autotune.model.trial import config_key
from autotune.search import Search
from autotune.space import legal_spaces
from autotune.tuning.settings import SAMPLERS, Budget, Settings


def spaces_of(op, shape):
    subject, problem = subject_and_problem(op, shape)
    return legal_spaces(subject.families, problem, H100)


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


def test_every_family_is_tried_early_and_known_configs_not_at_all():
    spaces = spaces_of("matmul", "64x64x64")
    search = Search(spaces, "tpe", 0)
    search.tell("linear", {"block": 256}, 1.0)
    seen = explore(search, lambda *_: 1.0, 4)
    assert [name for name, _, _ in seen] == ["warp_tiled", "register_tiled", "tiled", "naive"]


def test_configs_that_cannot_win_come_last():
    family = replace(family_of("transpose", "naive"), least_us=lambda _, c, __: c["block_x"])
    _, problem = subject_and_problem("transpose", "64x64")
    search = Search(legal_spaces([family], problem, H100), "tpe", 0)
    seen = explore(search, lambda *_: 10.0, math.inf)
    hopeless = [json.loads(config)["block_x"] >= 10 for _, config, _ in seen]
    assert hopeless == sorted(hopeless)
    assert 0 < sum(hopeless) < len(seen)


def test_tpe_finds_faster_configs_than_chance():
    best = {"block_m": 64, "block_n": 256, "block_k": 16, "thread_m": 8, "thread_n": 8, "vector": 1}

    def time_of(family, config):
        if family != "register_tiled":
            return 50.0
        return 1 + sum(abs(math.log2(config[name] / value)) for name, value in best.items())

    spaces = spaces_of("matmul", "512x512x512")

    def typical(sampler):
        runs = [explore(Search(spaces, sampler, seed), time_of, 60) for seed in range(3)]
        return statistics.median(time for run in runs for _, _, time in run[30:])

    assert typical("tpe") < 0.7 * typical("random")


def test_the_default_budget_ends_on_the_clock_or_after_enough_measuring():
    budget = Budget(Settings())
    assert 20 < budget.seconds_left(best_us=100) < 30
    budget.busy_seconds = 8
    assert budget.seconds_left(best_us=100) == 0
    assert Budget(Settings(trials=5)).seconds_left(best_us=100) == math.inf
