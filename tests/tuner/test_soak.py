"""The soak: what it draws, and what it catches."""

import itertools
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import Cli, assert_all_pass, family_of, tunable_and_problem

import autotune
from autotune.codegen.catalog import built_in_operations, load_tunable
from autotune.codegen.source import make_variant
from autotune.core.device import H100
from autotune.core.family import check_plan
from autotune.core.problem import name_and_numbers
from autotune.core.strides import Strides
from autotune.core.trial import Status
from autotune.tuner import tuner
from autotune.tuner.bug_report import describe_our_bug
from autotune.tuner.soak.draws import Draw, Draws
from autotune.tuner.soak.loop import soak

TUNABLES = [load_tunable(op) for op in built_in_operations()]
NAIVE = family_of("matmul", "naive")


def first(count, seed=0):
    return list(itertools.islice(Draws(TUNABLES, H100, seed), count))


def test_every_family_is_drawn_on_every_kind_of_problem():
    draws = first(3000)
    for draw in draws:
        check_plan(draw.family, draw.problem, draw.config, H100)
    counts = Counter((draw.problem.op, draw.family.name) for draw in draws)
    assert counts.keys() == {(f.operation, f.name) for t in TUNABLES for f in t.families}
    assert min(counts.values()) > 20

    matmul = built_in_operations()["matmul"]
    problems = [draw.problem for draw in draws if draw.problem.op == "matmul"]
    assert {problem.dtype.name for problem in problems} == set(matmul.dtypes)
    assert {problem.layout for problem in problems} == set(matmul.layouts)
    assert {problem.is_batched for problem in problems} == {False, True}
    assert 0.25 < sum(bool(problem.strides) for problem in problems) / len(problems) < 0.6
    batches = [problem.strides for problem in problems if problem.is_batched]
    broadcast = {name for strides in batches for name in strides if not strides[name].batch}
    assert {"a", "b", "b2"} <= broadcast <= {"a", "b", "b2", "b3", "b4", "residual"}


def is_drawn(family, condition):
    """Within the 5,000 draws of a default soak of that family."""
    tunable = replace(load_tunable("matmul"), families=(family_of("matmul", family),))
    return any(map(condition, itertools.islice(Draws([tunable], H100, seed=0), 5000)))


def test_every_epilogue_step_is_drawn():
    for step in built_in_operations()["matmul"].step_names:
        family = "wgmma" if step.startswith(("int4", "zero_points", "blockwise")) else "naive"
        assert is_drawn(
            family, lambda draw, step=step: step in {*draw.problem.steps, *names_of(draw.problem)}
        ), step


def names_of(problem):
    return [name_and_numbers(step)[0] for step in problem.steps]


@pytest.mark.parametrize(
    "condition",
    [
        lambda draw: {"weights_1_1", "swiglu"} <= set(draw.problem.steps),
        lambda draw: "b4" in draw.problem.strides,
        lambda draw: "pre_activation" in draw.problem.strides,
        lambda draw: draw.config["prefetch_kib"] > 0,
    ],
    ids=["separate gates", "a fourth weight's strides", "an output's strides", "a prefetch"],
)
def test_the_steps_are_drawn_together(condition):
    assert is_drawn("few_rows", condition)


@pytest.mark.parametrize(
    "is_extreme",
    [
        lambda m, row_bytes, block_m: row_bytes <= 128,
        lambda m, row_bytes, block_m: m < block_m,
        lambda m, row_bytes, block_m: m > 100 * H100.sm_count * block_m,
    ],
    ids=["one stage of K", "under one tile", "a hundred waves"],
)
def test_clusters_are_drawn_at_the_extremes(is_extreme):
    def condition(draw):
        (m, _, k), config = draw.problem.shape, draw.config
        return config["cluster"] == 2 and is_extreme(
            m, k * draw.problem.dtype.size, config["block_m"]
        )

    assert is_drawn("wgmma", condition)


def test_a_seed_repeats_its_draws():
    assert first(50) == first(50) != first(50, seed=1)


def test_the_command_passes(device):
    shown = Cli(None)("soak", "--draws", 12, "--device", device).stdout
    assert "All 12 draws passed" in shown


@pytest.mark.parametrize(
    "arguments", [("--draws", 0), ("conv",), ("--family", "tiled"), ("matmul", "--family", "x")]
)
def test_bad_input_is_refused(arguments):
    Cli(None)("soak", *arguments, expect=2)


@pytest.mark.parametrize(("good_launches", "status"), [(10**6, None), (9, Status.WRONG_RESULT)])
def test_a_kernel_that_goes_wrong_only_after_its_verification_fails(session, good_launches, status):
    """Verifying takes two launches, and the edge cases six."""
    tunable, problem = tunable_and_problem("matmul", "1x1x4")
    source = make_variant(NAIVE, problem, NAIVE.starts[0], session.device).source
    head, kernel = source.split("__global__")
    tiring = (
        f"{{ if (threadIdx.x + threadIdx.y == 0 && ++launches > {good_launches}) return;"
        + kernel.partition("{")[2]
    )
    text = f"{head}__device__ int launches; __global__{kernel.partition('{')[0]}{tiring}"
    Path("tiring.cu.j2").write_text(f"{{% raw %}}{text}{{% endraw %}}")
    family = replace(NAIVE, template=Path("tiring.cu.j2").resolve())
    [(_, failure)] = soak(session, [Draw(tunable, problem, family, NAIVE.starts[0])], seed=0)
    assert (failure and failure.status) == status


@pytest.mark.parametrize(
    ("right", "wrong", "status"),
    [
        ("", "", None),
        ("a_strides.pitch", "k", Status.WRONG_RESULT),
        ("b_strides.offset(coord.item)", "coord.item * n * k", Status.WRONG_RESULT),
        ("i < k;", "i < k + (coord.item + row == 0 && a_strides.pitch > k);", Status.WRONG_RESULT),
        ("  Accumulator acc = 0;", "  Accumulator acc = c.c[n] = 0;", Status.OUT_OF_BOUNDS),
    ],
    ids=["nothing", "a dense pitch", "no broadcast", "padding is read", "padding is written"],
)
def test_a_mistake_with_strides_fails(session, right, wrong, status):
    tunable, dense = tunable_and_problem("matmul", "5x6x7", batch=3, epilogue="beta")
    strides = {"a": Strides(50, 9), "b": Strides(0, 6), "c": Strides(8, 24)}
    variant = make_variant(
        NAIVE, problem := replace(dense, strides=strides), NAIVE.starts[0], session.device
    )
    assert right in variant.source
    source = variant.source.replace(right, wrong)
    Path("wrong.cu.j2").write_text(f"{{% raw %}}{source}{{% endraw %}}")
    family = replace(NAIVE, template=Path("wrong.cu.j2").resolve())
    [(_, failure)] = soak(session, [Draw(tunable, problem, family, NAIVE.starts[0])], seed=0)
    assert (failure and failure.status) == status


def test_a_failure_with_strides_is_repeated_by_its_soak():
    problem = replace(tunable_and_problem("matmul", "5x6x7")[1], strides={"a": Strides(0, 9)})
    report = describe_our_bug(problem, "naive", {}, Status.CRASHED, "", soak="autotune soak")
    assert "5x6x7 float32, where a has Strides(batch=0, pitch=9)" in report
    assert report.endswith("\n  autotune soak")


def test_a_run_says_that_a_built_in_familys_failure_is_our_bug(monkeypatch):
    def broken(*arguments):
        variant = make_variant(*arguments)
        return replace(variant, source=variant.source + "not C++")

    monkeypatch.setattr(tuner, "make_variant", broken)
    values = {"tile": 8, "pad": 0, "bounds_check": 1}
    named = "kernel tiled bounds_check=1 pad=0 tile=8 failed.*bug in autotune"
    with pytest.warns(UserWarning, match=named), pytest.raises(autotune.AutotuneError):
        autotune.tune("matmul", "5x6x7", family="tiled", params=values, device="cpu")


def test_a_users_failure_is_not_called_our_bug(cli):
    Path("k.cu").write_text("__global__ void k(const float* input, float* output) {}")
    launch = ("--kernel", "k.cu", "--args", "input,output", "--block", 1, "--grid", 1)
    shown = cli("run", "transpose", "2x2", *launch, "--device", "cpu", expect=1)
    assert "wrong_result" in shown.stdout
    assert "bug in autotune" not in shown.stdout + shown.stderr


def test_the_command_in_a_bug_report_runs_that_very_kernel(cli):
    _, problem = tunable_and_problem("matmul", "5x6x7", "int8", "nt", 3, "bias+relu")
    config = {"tile": 8, "pad": 1, "bounds_check": 1}
    command = describe_our_bug(problem, "tiled", config, Status.CRASHED, "").splitlines()[-1]
    [record] = cli.json(*shlex.split(command)[1:], "--device", "cpu")
    found = [record[key] for key in ("shape", "dtype", "layout", "batch", "epilogue", "config")]
    assert found == [[5, 6, 7], "int8", "nt", 3, "bias+relu", config]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize("shape", ["500000x64x64", "20000x24x40"])
def test_a_block_outlives_its_neighbours_arrivals(session, shape):
    tunable, problem = tunable_and_problem("matmul", shape, "bfloat16")
    wgmma = family_of("matmul", "wgmma")
    faulted = [(128, 64, 1, 3, 2, 2, 16), (128, 64, 2, 8, 2, 1, 8), (32, 64, 1, 3, 2, 2, 8)]
    names = ("block_m", "block_n", "consumers", "stages", "cluster", "resident", "group")
    configs = [wgmma.completed(dict(zip(names, values, strict=True))) for values in faulted]
    assert_all_pass(session, tunable, problem, wgmma, configs)
    draws = [Draw(tunable, problem, wgmma, config) for config in configs]
    assert [failure for _, failure in soak(session, draws, seed=0)] == [None] * 3
