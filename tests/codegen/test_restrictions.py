import itertools
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, run_as_its_first_line_says, tunable_and_problem

import autotune as at
from autotune.codegen.expressions import parse
from autotune.codegen.space import legal_spaces, narrow
from autotune.codegen.space_sample import Sample, sampled_spaces
from autotune.core.device import H100
from autotune.core.trial import config_key
from autotune.tuner.request import Request
from autotune.tuner.user_kernel.options import KernelOptions

_, PROBLEM = tunable_and_problem("transpose", "12x20")


def restriction(text):
    expression = parse("a condition", text)
    return at.Restriction(text, expression.names, lambda _, config: expression.evaluate(config))


def family_with(space, *texts, plan=lambda *_: None, **more):
    restrictions = [restriction(text) if isinstance(text, str) else text for text in texts]
    return at.Family("mine", "transpose", "k.j2", plan, space, restrictions=restrictions, **more)


def listed(family):
    return legal_spaces(narrow([family], (), {}), PROBLEM, H100)[0].configs


@pytest.mark.parametrize("seed", range(20))
def test_the_listing_is_what_trying_every_combination_gives(seed):
    rng = random.Random(seed)
    space = {name: rng.sample(range(1, 7), rng.randint(3, 5)) for name in "abcde"}
    forms = ("({} + {} + {}) % 3 != 1", "{} != {}", "{} * {} < 20", "{} != 2")
    texts = [rng.choice(forms).format(*rng.sample("abcde", 3)) for _ in range(rng.randint(1, 3))]
    first, second = rng.sample("abcde", 2)

    def plan(problem, config, device):
        at.require(config[first] != 3 and config[second] != 4, "refused")

    family = family_with(space, *texts, plan=plan)
    every = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    expected = [
        config
        for config in every
        if config[first] != 3 and config[second] != 4
        if all(given.holds(PROBLEM, config) for given in family.restrictions)
    ]
    found = listed(family)
    assert sorted(map(config_key, found)) == sorted(map(config_key, expected))
    assert all(list(config) == list(space) for config in found)


def test_a_restriction_sees_each_combination_of_its_own_parameters_once():
    calls = Counter()

    def holds(problem, config):
        calls[config_key(config)] += 1
        return config["b"] < config["c"]

    space = dict.fromkeys("abcd", range(5))
    listed(family_with(space, "a != b", at.Restriction("b < c", frozenset("bc"), holds)))
    assert len(calls) == calls.total() == 25


def test_samples_starts_and_descents_keep_to_the_restrictions():
    starts = [{"a": 4, "z": 0, "b": 2}, {"a": 3, "z": 0, "b": 2}]
    space = {"a": range(1, 50), "z": range(50), "b": range(49, 0, -1)}
    family = family_with(space, "a % b == 0", starts=starts, estimate=lambda p, c, d: 99 - c["b"])
    known = [("mine", {"a": 9, "z": 7, "b": 3}), ("mine", {"a": 9, "z": 7, "b": 4})]
    [found], is_sample = sampled_spaces([family], PROBLEM, H100, Sample(20, 0, known))
    assert is_sample
    assert starts[0] in found.configs
    assert known[0][1] in found.configs
    assert all(config["a"] % config["b"] == 0 for config in found.configs)


def test_the_limit_counts_what_is_left():
    space = dict.fromkeys("abcdefghijklmnop", range(20))
    chain = [f"{left} == {right}" for left, right in itertools.pairwise(space)]
    assert len(listed(family_with(space, *chain))) == 20


@pytest.mark.parametrize(
    ("sizes", "text", "message"),
    [
        ([100] * 5, "a + b + c + d + e > 9", "leave about 10,000,000,000 combinations"),
        ([101, 101, 100], "a != b", "leave 1,010,000 combinations"),
        ([1000] * 5, "a == b == c == d == e", "would take too long on its 1,000,000,000,000,000"),
        ([4, 4], "a > b + 3", r"no config is legal .*no values satisfy 'a > b \+ 3'"),
    ],
)
def test_a_space_that_cannot_be_listed_is_refused_quickly(sizes, text, message):
    start = time.process_time()
    with pytest.raises(at.AutotuneError, match=message):
        listed(family_with(dict(zip("abcde", map(range, sizes), strict=False)), text))
    assert time.process_time() - start < 3


def test_dividing_by_zero_rules_a_config_out():
    in_python = at.Restriction("6 % b == 0", frozenset("b"), lambda _, config: 6 % config["b"] == 0)
    family = family_with({"a": [0, 2], "b": [0, 3]}, "6 % a == 0", in_python)
    assert listed(family) == [{"a": 2, "b": 3}]


def requested(*texts, op="matmul", families=(), values=None, kernel=None, shape="64x96x32"):
    manner = ("float32", "nn", 1, "")
    request = Request(op, [shape], *manner, families, values or {}, kernel or KernelOptions())
    tunable, [problem] = replace(request, restrictions=texts).resolve()
    return {s.family.name: s.configs for s in legal_spaces(tunable.families, problem, H100)}


def test_built_in_families_are_chosen_as_with_set():
    values = {"tile": [8, 12, 16, 20]}
    found = requested("n % tile == 0", "tile > 8", values=values)
    assert "naive" not in found
    assert {config["tile"] for config in found["tiled"]} == {12, 16}
    named = requested("tile == 8", families=["naive", "tiled"])
    assert named["naive"] == requested(families=["naive"])["naive"]
    assert {config["tile"] for config in named["tiled"]} == {8}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Tile > 1", "--restrict: unknown name 'Tile'.*did you mean 'tile'"),
        ("tile < stages", "no one family has all of stages, tile"),
        ("tile < 'big'", "cannot work out"),
        ("tile = 8", "cannot read"),
        ("m > 64 and pad", "no values satisfy 'm > 64 and pad'"),
    ],
)
def test_a_bad_restriction_is_one_line(text, message):
    with pytest.raises(at.AutotuneError, match=message):
        requested(text)


def test_a_kernels_parameter_stands_for_its_worked_out_value():
    Path("k.cu").write_text("__global__ void k(float* a, float* b, T* c) { c[W] = 0; }")
    values = {"T": ["double", "float"], "B": [1, 2, 3], "W": ["n/B", 5]}
    kernel = KernelOptions("k.cu", "a,b,c", "B", "1")
    found = requested("T == 'float'", "W > 40", values=values, kernel=kernel)
    assert found["k.cu"] == [{"T": "float", "B": size, "W": "n/B"} for size in (1, 2)]


def test_a_family_file_has_its_own_and_takes_more():
    text = (ROOT / "examples/reduction.py").read_text()
    own = "restrictions=[at.Restriction('small', {'block'}, lambda p, c: c['block'] < 100)],"
    Path("sum.py").write_text(text.replace("any_shape=True,", own))
    found = requested("block * items <= n", op="sum.py", shape="256")
    assert found["shuffle"] == [{"block": 64, "items": 1}, {"block": 64, "items": 4}]
    Path("sum.py").write_text(text.replace("any_shape=True,", own.replace("c['block']", "c['x']")))
    with pytest.raises(at.AutotuneError, match=r"sum\.py:\d+: KeyError"):
        requested(op="sum.py", shape="256")


def test_millions_of_combinations_are_listed_in_seconds():
    Path("k.cu").write_text("__global__ void k(float* a, float* b, float* c) {}")
    ten, widths = range(1, 11), [1, 2, 4, 8, 16, *range(32, 1025, 32)]
    values = {"X": widths, "Y": widths[:6], "P": [0, 1], **dict.fromkeys(("W", "H", "T", "U"), ten)}
    fits = "(X*W + 2*T) * (Y*H + 2*T) * (2 + P) * 4 <= 49152"
    kernel = KernelOptions("k.cu", "a,b,c", "X,Y", "cdiv(n,X*W),cdiv(m,Y*H)")
    start = time.process_time()
    found = requested("32 <= X*Y <= 1024", "T % U == 0", fits, values=values, kernel=kernel)
    assert len(found["k.cu"]) == 82_984
    assert time.process_time() - start < 15


def test_a_run_leaves_out_what_is_restricted(cli, device):
    run_as_its_first_line_says(cli, "restrictions.cu", device)
    assert [trial["status"] for trial in cli.json("query", "--all")] == ["ok"] * 3


def test_each_problem_of_a_workload_has_its_own_configs():
    Path("w.csv").write_text("op,shape\ntranspose,8x12\ntranspose,8x16\n")
    launch = {"args": "input,output,rows,cols", "block": "TILE,ROWS", "grid": "4,4"}
    kernel, params = ROOT / "tests/fixtures/kernels/restrictions.cu", {"TILE": [4, 8], "ROWS": 4}
    options = {"restrict": "cols % TILE == 0", "device": "cpu", "db": "t.db"}
    at.tune(workload="w.csv", kernel=kernel, params=params, **launch, **options)
    trials = at.query(all=True, db="t.db")
    assert Counter(map(tuple, trials["shape"])) == {(8, 12): 1, (8, 16): 2}
