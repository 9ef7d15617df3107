"""Candidates, which compete by their estimates for shapes that nobody tuned."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import ROOT, family_of, store_winner

import autotune
from autotune.core.device import H100
from autotune.core.distance import NEAR_DISTANCE, WINNER_EDGE
from autotune.core.problem import Kind
from autotune.core.trial import Status
from autotune.runtime import warmup
from autotune.runtime.kernel_cache import KernelCache

MANNER = {"dtype": "bfloat16", "layout": "nt", "db": "t.db"}
KIND = Kind("matmul", "bfloat16", "nt", False, "")
WGMMA, SPLIT_K = (family_of("matmul", name) for name in ("wgmma", "wgmma_split_k"))
FIRST, SECOND, TUNED = WGMMA.starts[:3]
ONE_ROW = {"block_m": 1, "block_n": 4, "threads": 256, "loads": 4}


@pytest.fixture(autouse=True)
def times(monkeypatch, set_candidates):
    """Made-up estimates of FIRST, SECOND and TUNED, which a test may change."""
    times = [1_100_000, 1_000_000, 1_000_000]

    def estimate(problem, config, device):
        configs = [FIRST, SECOND, TUNED]
        return times[configs.index(config)] if config in configs else None

    monkeypatch.setitem(vars(WGMMA), "estimate", estimate)
    set_candidates(wgmma=[FIRST, SECOND])
    return times


def decide(*shape, device=H100, origin="matmul", **addresses):
    return KernelCache(origin, "t.db").kernels(device, KIND).decide((*shape, 1), addresses)


def answer(shape, **filters):
    [record] = autotune.query("matmul", shape, **MANNER, **filters).to_dict("records")
    return record


@pytest.mark.parametrize("device", [H100, replace(H100, name="Another Hopper", sm_count=78)])
def test_the_best_estimate_serves_with_nothing_stored(device):
    assert decide(300, 512, 512, device=device).choice.config == SECOND


def test_a_candidate_without_an_estimate_is_not_offered(times):
    times[1] = None
    assert decide(300, 512, 512).choice.config == FIRST


def test_an_exact_winner_serves_whatever_its_estimate(times):
    times[2] = 9_000_000
    store_winner("matmul", "512x512x512", "wgmma", TUNED, **MANNER)
    assert decide(512, 512, 512).choice.config == TUNED
    assert decide(511, 512, 512).choice.config == SECOND
    assert decide(511, 512, 512).displaced.choice.config == TUNED


def test_a_near_winner_has_an_edge_and_a_far_one_neither_edge_nor_handicap(times):
    store_winner("matmul", "512x512x512", "wgmma", TUNED, **MANNER)
    far = round(512 * NEAR_DISTANCE)
    times[2] = round(times[1] * (1 + WINNER_EDGE / 2))
    assert decide(511, 512, 512).choice.config == TUNED
    assert decide(far, 512, 512).choice.config == SECOND
    times[2] = times[1] - 1
    assert decide(100 * far, 512, 512).choice.config == TUNED


def test_a_winner_without_an_estimate_serves_only_nearby_or_where_no_candidate_is_legal():
    store_winner("matmul", "1x6144x4096", "few_rows", ONE_ROW, **MANNER)
    assert decide(1, 6400, 4096).choice.family == "few_rows"
    assert decide(3, 8704, 6144).choice.config == SECOND
    assert decide(3, 8704, 6144).displaced is None
    assert decide(3, 8704, 6144, c=8).choice.family == "few_rows"
    ampere = replace(H100, name="A100", arch="sm_80")
    store_winner("matmul", "1x6144x4096", "few_rows", ONE_ROW, ampere, **MANNER)
    assert decide(3, 8704, 6144, device=ampere).choice.family == "few_rows"


def test_query_names_the_cost_model():
    store_winner("matmul", "64x64x64", "linear", {"block": 64}, db="t.db")
    record = answer("300x512x512")
    assert (record["config"], record["exact"], record["from_shape"]) == (SECOND, False, None)
    assert record["message"] == "not measured: the cost model's choice"


def test_a_candidate_that_was_wrong_anywhere_is_not_offered():
    store_winner("matmul", "512x512x512", "wgmma", SECOND, status=Status.WRONG_RESULT, **MANNER)
    assert answer("300x512x512")["config"] == FIRST


def test_a_family_narrows_the_candidates(set_candidates):
    set_candidates(wgmma=[FIRST], wgmma_split_k=SPLIT_K.starts[:1])
    store_winner("matmul", "1x64x64", "few_rows", ONE_ROW, **MANNER)
    for family in ("wgmma", "wgmma_split_k", "few_rows"):
        assert answer("3x512x8192", family=family)["family"] == family


def test_a_family_file_gets_no_built_in_candidates(tmp_path):
    template = ROOT / "templates/matmul/cuda_cores/linear.cu.j2"
    (tmp_path / "mine.py").write_text(
        "from autotune import Family\n"
        "from autotune.templates.matmul.cuda_cores.linear import plan\n"
        f"MINE = Family('mine', 'matmul', {str(template)!r}, plan, {{'block': [64]}})\n"
    )
    assert not decide(300, 512, 512, origin="mine.py").choice.is_candidate


def test_warmup_compiles_the_candidates(monkeypatch):
    compiled = []
    monkeypatch.setattr(warmup, "target_at", lambda place: SimpleNamespace(device=H100))
    monkeypatch.setattr(KernelCache, "compile", lambda _, device, choices: compiled.extend(choices))
    autotune.warmup("matmul", device="cpu", **MANNER)
    assert [choice.config for choice in compiled if choice.is_candidate] == [FIRST, SECOND]
