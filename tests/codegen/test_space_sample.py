"""Listing only a part of a space, for a short search."""

import random
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from helpers import family_of, tunable_and_problem

from autotune import AutotuneError, require
from autotune.codegen.space import legal_spaces, narrow
from autotune.codegen.space_sample import Sample, check_legal, sampled_spaces
from autotune.core.device import H100
from autotune.core.trial import Prior
from autotune.tuner.assignment import Assignment, History
from autotune.tuner.budget import Budget
from autotune.tuner.settings import Settings

TUNABLE, PROBLEM = tunable_and_problem("matmul", "200x768x768", "bf16")


def made_up(name, size, is_legal, starts=()):
    def plan(problem, config, device):
        require(is_legal(config["x"]), "not this one")

    changes = {"space": {"x": range(size)}, "starts": starts, "least_us": None}
    return replace(family_of("matmul", "naive"), name=name, plan=plan, **changes)


def is_rare(x):
    """Seed 0 draws none of these."""
    return 100 <= x < 103


def short_run(families, seconds, priors=()):
    """What a run of so many seconds lists, if it has no time to list anything whole."""
    assignment = Assignment(History(priors=priors), in_workload=False, share=None)
    sample = assignment.sample(families, Settings(seconds=seconds))
    return sampled_spaces(families, PROBLEM, H100, replace(sample, whole_seconds=0))


@pytest.fixture
def ticking(monkeypatch):
    """A second passes for each combination."""
    monkeypatch.setattr(
        "autotune.codegen.space_sample.time", SimpleNamespace(monotonic=count().__next__)
    )


def test_one_legal_config_is_found_without_listing_the_space(monkeypatch):
    monkeypatch.setattr(
        "autotune.codegen.space_sample.legal_spaces", lambda *_: pytest.fail("listed them all")
    )
    check_legal(narrow(TUNABLE.families, ["wgmma"], {}), PROBLEM, H100)


def test_families_are_listed_whole_until_the_time_is_up(ticking):
    families = narrow(TUNABLE.families, ["linear", "wgmma_split_k", "mma"], {})
    whole = legal_spaces(families, PROBLEM, H100)
    sample = Sample(200, 0, whole_seconds=100)
    (first, *others), is_sample = sampled_spaces(families, PROBLEM, H100, sample)
    assert first == whole[0] and is_sample
    assert others == sampled_spaces(families, PROBLEM, H100, Sample(200, 0))[0][1:]
    assert all(len(a.configs) < len(b.configs) for a, b in zip(others, whole[1:], strict=True))


def test_the_time_is_up_among_illegal_configs_too(ticking):
    tried = []
    family = made_up("late", 10_000, lambda x: tried.append(x) or x >= 5_000)
    sampled_spaces([family], PROBLEM, H100, Sample(200, 0, whole_seconds=100))
    assert len(tried) <= 100 + 200


def test_a_sample_is_legal_and_keeps_what_is_known():
    families = narrow(TUNABLE.families, ["wgmma_split_k"], {})
    [whole] = legal_spaces(families, PROBLEM, H100)
    sample = Sample(200, 0, [("wgmma_split_k", whole.configs[-7])])
    [part], _ = sampled_spaces(families, PROBLEM, H100, sample)
    assert part.configs == [config for config in whole.configs if config in part.configs]
    assert whole.configs[-7] in part.configs and len(part.configs) < len(whole.configs) / 4
    greedy = replace(sample, least_new=500)
    assert sampled_spaces(families, PROBLEM, H100, greedy) == ([whole], False)


def test_a_sample_keeps_the_runners_up_of_a_prior():
    best = [{"x": x} for x in random.Random(1).sample(range(100_000), 4)]
    prior = Prior(2.0, [("wide", config, 10.0 + place) for place, config in enumerate(best)])
    [space], is_sample = short_run([made_up("wide", 100_000, lambda x: True)], 1, [prior])
    assert is_sample and all(config in space.configs for config in best)


def test_a_sparse_family_is_not_lost():
    dense, sparse = (
        made_up("dense", 100, lambda x: True),
        made_up("sparse", 20_000, is_rare),
    )
    spaces, is_sample = short_run([dense, sparse], 1)
    assert [len(space.configs) for space in spaces] == [100, 3] and not is_sample


def test_a_family_that_is_passed_over_makes_the_rest_a_sample():
    unsuited = made_up("unsuited", 20_000, is_rare, starts=[{"x": 7}])
    [space], is_sample = short_run([made_up("dense", 100, lambda x: True), unsuited], 1)
    assert space.family.name == "dense" and is_sample


def test_a_sample_too_small_to_fill_the_time_gives_way_to_the_whole_space():
    [space], is_sample = short_run([made_up("thin", 20_000, lambda x: x % 100 == 0)], 2)
    assert len(space.configs) == 200 and not is_sample


def test_a_short_run_with_nothing_legal_says_why():
    with pytest.raises(AutotuneError, match="never: not this one"):
        short_run([made_up("never", 1000, lambda x: False)], 1)


@pytest.mark.parametrize(("listing", "share", "left"), [(2, None, 6), (20, None, 5), (20, 9, 0)])
def test_a_long_listing_leaves_the_search_its_time(monkeypatch, listing, share, left):
    now = 0
    monkeypatch.setattr("autotune.tuner.budget.time", SimpleNamespace(monotonic=lambda: now))
    budget = Budget(Settings(seconds=9), share)
    now = listing
    budget.discount_long_listing()
    assert budget.seconds_left(None) == left


@pytest.mark.parametrize("name", ["wgmma", "wgmma_one_tile"])
@pytest.mark.parametrize("shape", ["333x6144x4096", "24x2560x9728", "1576x1024x4096"])
def test_a_small_sample_has_configs_that_the_estimate_likes_as_well_as_any(name, shape):
    families, (_, problem) = (
        [family_of("matmul", name)],
        tunable_and_problem("matmul", shape, "bf16"),
    )
    [whole] = legal_spaces(families, problem, H100)
    [part], _ = sampled_spaces(families, problem, H100, Sample(200, seed=0))
    assert len(part.configs) < len(whole.configs) / 2
    assert min(part.estimates.values()) <= 1.03 * min(whole.estimates.values())
