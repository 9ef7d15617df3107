"""Zeros, one sign and extreme magnitudes: what a variant meets before it may win."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_all_pass, family_of, handmade, measure, tunable_and_problem

import autotune
from autotune.core.operation import Operation
from autotune.core.trial import Status
from autotune.device.backends import find_toolchains, open_runner
from autotune.device.measurement import datasets, inspector

MATMUL = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__global__ void kernel(const {element}* a, const {element}* b, {result}* c, int n, int k) {{
  {sum} sum = 0;
  for (int i = 0; i < k; ++i) {{
    {sum} x = {sum}(a[blockIdx.x * k + i]), y = {sum}(b[i * n + threadIdx.x]);
    {step};
  }}
  c[blockIdx.x * n + threadIdx.x] = {result}({finish});
}}
"""
HALF = "__half2float(__float2half({}))".format
FAULTS = {
    "stops at a zero": ("float32", 32, "if (x == 0) break; sum += x * y", "sum", "many zeros"),
    "sums int8 in float": ("int8", 4096, "sum += x * y", "sum", "positive inputs"),
    "clamps -128": ("int8", 2, "sum += (x + y < -254 ? x + 1 : x) * y", "sum", "negative inputs"),
    "clamps its sum": ("float32", 4096, "sum += x * y", "fminf(sum, 1000)", "positive inputs"),
    "reads through half": ("bfloat16", 32, f"sum += {HALF('x')} * y", "sum", "very small to very"),
    "writes through half": ("bfloat16", 32, "sum += x * y", HALF("sum"), "on very large inputs"),
    "drops tiny sums": ("float32", 32, "sum += x * y", "fabsf(sum) < 1e-20f ? 0 : sum", "small in"),
    "doubles in float's range": ("float64", 32, "sum += fmin(x, 3e38) * y", "sum", "small to very"),
}


def matmul(session, dtype, k, step, finish):
    tunable, problem = tunable_and_problem("matmul", (8, 16, k), dtype)
    a, _, c = tunable.operation.tensors(problem)
    types = {"element": a.dtype.ctype, "result": c.dtype.ctype}
    total = "double" if dtype == "float64" else "float"
    session.begin(tunable, problem, seed=0)
    source = MATMUL.format(**types, sum=total, step=step, finish=finish)
    return handmade(source, (8,), (16,), ("a", "b", "c", 16, k))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_ordinary_data_hides_is_caught_before_it_can_win(session, fault):
    *kernel, data = FAULTS[fault]
    variant = matmul(session, *kernel)
    assert session.measure(variant, session.compile(variant), best_us=1e-3).status is Status.OK
    trial = measure(session, variant)
    assert trial.status is Status.WRONG_RESULT
    assert data in trial.message


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize("k", [1, 300, 5000])
def test_a_plain_sequential_sum_passes(session, dtype, k):
    trial = measure(session, matmul(session, dtype, k, "sum += x * y", "sum"))
    assert trial.status is Status.OK, trial.message


@pytest.mark.parametrize("dtype", ["float64", "float16", "float8_e4m3"])
def test_an_honest_epilogue_passes(session, dtype):
    tunable, problem = tunable_and_problem("matmul", "40x30x3", dtype, "tt", 2, "beta+bias+gelu")
    naive = family_of("matmul", "naive")
    assert_all_pass(session, tunable, problem, naive, naive.starts[:1])


def test_a_transpose_must_write_its_zeros(session):
    session.begin(*tunable_and_problem("transpose", "1x64", "int32"), seed=0)
    source = """__global__ void kernel(const int* input, int* output) {
        if (input[threadIdx.x]) output[threadIdx.x] = input[threadIdx.x]; }"""
    assert (
        "many zeros" in measure(session, handmade(source, (1,), (64,), ("input", "output"))).message
    )


def test_a_users_sum_meets_them_too():
    for name in ("reduction.py", "reduction.cu.j2"):
        shutil.copy(ROOT / "examples" / name, name)
    options = {"trials": 1, "device": "cpu"}
    assert autotune.tune("reduction.py", "900", **options)["status"][0] == "ok"
    template = Path("reduction.cu.j2")
    template.write_text(template.read_text().replace("value += x[i]", "value += x[i] ? x[i] : 1"))
    with pytest.raises(autotune.AutotuneError):
        autotune.tune("reduction.py", "900", **options, db="other.db")
    assert "many zeros" in autotune.query(all=True, db="other.db")["message"][0]


@pytest.mark.parametrize("memory_bytes", [2**34, 1], ids=["kept", "borrowed"])
def test_the_data_is_as_described_and_leaves_the_ordinary_data_alone(memory_bytes):
    runner = open_runner("cpu")
    binary = find_toolchains(runner.device)[0].compile(
        inspector.SOURCE.read_text(), inspector.ENTRIES
    )
    runner.device = replace(runner.device, memory_bytes=memory_bytes)
    tools, seen = inspector.Inspector(runner, binary), {}
    tunable, problem = tunable_and_problem("matmul", "64x64x256")
    made = datasets.Datasets(tools, tunable.operation, problem, None, seed=0)

    def read(dataset):
        return tools.read(dataset.inputs["a"].address, problem.dtype, 64 * 256).reshape(64, 256)

    before = read(made.ordinary[0])
    made.for_each_edge_case(lambda dataset: seen.update({dataset.case.description: read(dataset)}))
    assert np.array_equal(before, read(made.ordinary[0]))
    zeros, positive, negative, mixed, large, small = seen.values()
    assert 0.45 < np.mean(zeros == 0) < 0.7
    assert not zeros.any(axis=1).all()
    assert positive.min() > 0 > negative.max()
    assert np.abs(mixed[:, 0]).mean() > 2**98 and np.abs(mixed[:, 1]).mean() < 2**-98
    assert np.abs(large).mean() > 2**45 and np.abs(small).mean() < 2**-45


SUM = """
import autotune as at
F32 = at.DTYPES["float32"]
OP = at.Operation(
    "dot", ("m", "k"), ("float16", "float32"),
    lambda p: [at.Tensor("x", p.shape, p.dtype), at.Tensor("y", p.shape[:1], F32, "out")],
    lambda p, x: {"y": (x**POWER).sum(1)},
    lambda p: at.Tolerance.of_sum(F32, p.shape[1]),
)
def plan(p, config, device):
    launch = at.Launch("dot", p.shape[:1], (1,), ("x", "y", p.shape[1]))
    return at.Plan([launch], {"T": p.dtype.ctype, "power": POWER})
ROWS = at.Family("rows", "dot", "dot.cu.j2", plan, {"slow": [0, 1]}, starts=[{"slow": 0}])
"""
SUM_KERNEL = """#include <cuda_fp16.h>
__global__ void dot(const {{ T }}* x, float* y, int k) {
  float sum = 0;
  for (int i = 0; i < k; ++i) {
    const float value = x[blockIdx.x * k + i];
{% if slow %}
    for (volatile int wait = 0; wait < 2000; wait = wait + 1);
    if (value == 0) break;
{% else %}
    sum += 0;
{% endif %}
    sum += value{{ " * value" * (power - 1) }};
  }
  y[blockIdx.x] = sum;
}"""


def tune_sum(power, shape, **options):
    Path("dot.py").write_text(f"POWER = {power}{SUM}")
    Path("dot.cu.j2").write_text(SUM_KERNEL)
    return autotune.tune("dot.py", shape, device="cpu", db="t.db", **options)


def test_an_honest_sum_of_cubes_is_not_held_to_a_bound_for_squares():
    assert tune_sum(3, "1000x27", dtype="float16", params={"slow": 0})["status"][0] == "ok"


def test_a_users_kernel_that_has_not_met_them_never_wins():
    tune_sum(1, "64x64", params={"slow": 0})
    tune_sum(1, "64x64")
    assert autotune.query(all=True, db="t.db")["status"].tolist() == ["ok", "wrong_result"]

    Path("t.db").unlink()
    tune_sum(1, "64x64", sampler="exhaustive")  # Both are compiled by now, so the fast one leads.
    assert "not tried on the edge" in autotune.query(all=True, db="t.db")["message"][1]
    Path("dot.cu.j2").write_text(SUM_KERNEL.replace("sum += 0;", ""))
    served = autotune.query(db="t.db")
    assert [(c, stale) for c, stale in zip(served["config"], served["stale"], strict=True)] == [
        ({"slow": 0}, True)
    ]


def test_a_run_verifies_a_winner_again_that_was_stored_without_them(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Operation, "edge_cases", lambda *_: [])
        assert tune_sum(1, "4x64", params={"slow": 1})["status"][0] == "ok"
    with pytest.raises(autotune.NoResultError):
        tune_sum(1, "4x64", params={"slow": 1})
    assert autotune.query(db="t.db").empty
