"""`--symbol`, `--flags`, `--partial`, and structs in `--args`."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from header_program import run_header
from helpers import KERNELS, ROOT, kernel_variants, run_as_its_first_line_says, variant_of

import autotune as at
from autotune.core.errors import Notice
from autotune.core.plan import Plan
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.tuner.user_kernel import signature

SIGNATURE = "__global__ void k(float* a, float* b, float* c)"


def statuses(db="t.db"):
    trials = at.query(all=True, db=db)
    return [f"{t.status}: {t.message}" if t.status != "ok" else "ok" for t in trials.itertuples()]


def test_a_constant_array_is_filled_from_a_tensor(cli, device):
    run = run_as_its_first_line_says(cli, "constant.cu", device)
    assert "weights <- b" in run.stderr
    assert "nothing fills" not in run.stderr
    assert statuses(cli.db) == ["ok", "ok"]
    a, b = np.arange(128, dtype=np.float32).reshape(2, 8, 8)
    assert np.array_equal(at.load("matmul", "8x8x8", device=device, db=cli.db)(a, b), a @ b)
    cli("export", "--family", "constant.cu", "-o", "tuned.cuh")
    run_header("matmul_f32_nn", [a, b], a @ b, [8, 8, 8], device)


def test_a_variable_stays_although_the_kernel_does_not_read_it():
    text = f"const int N = 1;\nnamespace n {{ static __device__ float w[N]; }}\n{SIGNATURE} {{}}"
    variant = variant_of(text, {"N": 500}, symbols=["w=b"])
    assert variant.plan.entries == ("k", "&n::w")
    assert "N = 500" in variant.source
    assert Nvrtc.find("sm_90").compile(variant.source, variant.plan.entries)


@pytest.mark.parametrize(
    ("declaration", "body", "is_unfilled"),
    [
        ("__constant__ float w[4];", "c[0] = w[0];", True),
        ("#define C __constant__\nC float v[2] = {1}, w[4][2];", "c[0] = w[0][0] + v[0];", True),
        ("__constant__ float w; __device__ float f() { return w; }", "c[0] = f();", True),
        ("__constant__ float w[4] = {1};", "c[0] = w[0];", False),
        ("__constant__ float w[4], v[1]{2};", "c[0] = v[0];", False),
        ("__device__ float w[4];", "c[0] = w[0];", False),
    ],
)
def test_a_constant_that_nothing_fills_gets_one_line(declaration, body, is_unfilled):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        variant_of(f"{declaration}\n{SIGNATURE} {{ {body} }}", {})
    line = "k reads the __constant__ w, which nothing fills; give --symbol w=TENSOR"
    assert [str(warning.message) for warning in caught] == [line] * is_unfilled


def test_flags_are_tuned_stored_and_shown(cli, device):
    run_as_its_first_line_says(cli, "compiler_flags.cu", device)
    trials = {t["config"]["REGS"]: (t["status"], t["flags"]) for t in cli.json("query", "--all")}
    both = "--use_fast_math --maxrregcount=32"
    assert trials == {0: ("ok", "--use_fast_math"), 32: ("ok", both)}
    [winner] = cli.json("query")
    x = np.arange(63, dtype=np.float32).reshape(9, 7)
    assert np.array_equal(at.load("transpose", "9x7", device=device, db=cli.db)(x), x.T)
    cli("export", "--family", "compiler_flags.cu", "-o", "tuned.cuh")
    header = Path("tuned.cuh").read_text()
    assert f"//   {winner['flags']}\n" in header.partition("#ifndef")[0]
    assert f"// Tuned with {winner['flags']}\n" in header
    run_header("transpose_f32", [x], x.T, [9, 7], device)

    [record] = json.loads(at.export(format="json", db=cli.db))
    record["recipe"]["flags"] += ["-ccbin=g++"]
    Path("changed.json").write_text(json.dumps([record]))
    assert "-ccbin=g++ is not supported" in cli("import", "changed.json", expect=2).stderr


def test_source_shows_a_tuned_switch_and_macros(cli):
    Path("my headers").mkdir()
    Path("my headers/op.h").write_text("__device__ float twice(float x) { return 2 * x; }\n")
    Path("k.cu").write_text(f'#include "op.h"\n{SIGNATURE} {{ c[0] = OP(SCALE); }}')
    flags = "--flags=--use_fast_math={FAST} -DOP=twice '-DSCALE=(1 + {FAST})' -I 'my headers'"
    launch = ("--kernel", "k.cu", "--args", "a,b,c", "--block", "1", "--grid", "1", flags)
    off, on = (cli("source", "matmul", "4x4x4", *launch, f"--set=FAST={n}").stdout for n in (0, 1))
    assert on.startswith("#pragma autotune flags --use_fast_math\n")
    assert "#pragma" not in off
    assert "#define SCALE (1 + 0)\n" in off
    assert "float twice(" in off


def test_partial_sums_are_finished_wherever_the_winner_runs(cli, device):
    shutil.copytree(ROOT / "examples", "examples")
    run_as_its_first_line_says(cli, "partial_sums.cu", device)
    assert statuses(cli.db) == ["ok"] * 3
    x = np.arange(256, dtype=np.float32)
    assert at.load("sum", "256", device=device, db=cli.db)(x) == x.sum()
    cli("export", "-o", "tuned.cuh")
    run_header("sum_f32", [x], x.sum(keepdims=True), [256], device)


COLUMNS = """
import autotune as at

COLUMNS = at.Operation(
    name="columns",
    dims=("rows", "cols"),
    dtypes=("int32", "float16"),
    tensors=lambda p: [
        at.Tensor("x", p.shape, p.dtype),
        *(at.Tensor(name, p.shape[1:], p.dtype, "out") for name in ("low", "high", "peak")),
    ],
    reference=lambda p, x: {"low": x.min(0), "high": x.max(0), "peak": abs(x).max(0)},
    tolerance=lambda p: at.Tolerance(absolute=1e-9),
    inputs=lambda p, random: {"x": random.integers(-999, 999, p.shape)},
)
"""
SPREAD = """#include <cuda_fp16.h>
#define size 1
namespace mine { __device__ T larger(T a, T b) { return fmaxf(a, b); } }
__global__ void spread(const T* x, T* low, T* high, T* peak) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x * size;
  low[i] = high[i] = x[i], peak[i] = fabsf(x[i]);
}"""


@pytest.mark.parametrize(
    ("shape", "dtype", "ctype"),
    [("1x300", "int32", "int"), ("700x3", "int32", "int"), ("13x70", "float16", "__half")],
)
def test_parts_of_several_outputs_are_combined_element_by_element(shape, dtype, ctype, device):
    Path("columns.py").write_text(COLUMNS)
    Path("k.cu").write_text(SPREAD)
    partial = ["low=min(rows)", "high = max(rows)", "peak=mine::larger(rows)"]
    launch = {"args": "x,low,high,peak", "block": "cols", "grid": "rows", "partial": partial}
    options = {"dtype": dtype, "params": {"T": ctype}, "device": device, "db": "t.db"}
    at.tune("columns.py", shape, kernel="k.cu", **launch, **options)
    assert statuses() == ["ok"]
    launch["partials"] = launch.pop("partial")
    [variant] = kernel_variants("k.cu", {"T": ctype}, "columns.py", shape, dtype, **launch)
    assert Nvrtc.find("sm_90").compile(variant.source, variant.plan.entries)


@pytest.mark.parametrize(("parts", "status"), [("3", "wrong_result"), ("1", "out_of_bounds")])
def test_a_wrong_count_of_parts_is_caught(parts, status):
    launch = {"args": "x,total,n", "block": "32", "grid": "BLOCKS", "params": {"BLOCKS": 2}}
    with pytest.raises(at.NoResultError):
        at.tune(
            *(ROOT / "examples/reduction.py", "256"),
            **{"kernel": KERNELS / "partial_sums.cu", "partial": f"total=sum({parts})"},
            **{"device": "cpu", "db": "t.db", **launch},
        )
    assert statuses()[0].startswith(status)


STRUCTS = """
struct Matrix { signed char pad; const float* data; INDEX pitch; };
struct Problem {
  Matrix a, b; bool flag; alignas(16) float scale; int2 size; short k[2]; double beta;
};
__global__ void mm(Problem p, float* c, float alpha) {
  const int row = blockIdx.x, col = threadIdx.x;
  float sum = 0;
  for (int i = 0; i < p.k[1]; ++i)
    sum += p.a.data[row * p.a.pitch + i] * p.b.data[i * p.b.pitch + col];
  float& out = c[row * p.size.y + col];
  out = p.flag && p.a.pad == -7 ? 2 * p.scale * alpha * sum + p.beta * out : 0;
}"""
STRUCT = "{{-7, a, k}, {0, b, n}, 1, 0.5, int2(m, n), {0, k}, beta}, c, alpha"


def test_a_struct_has_pointers_numbers_and_coefficients(device):
    Path("k.cu").write_text(STRUCTS)
    manner = {"epilogue": "alpha+beta", "device": device, "db": "t.db"}
    launch = {"args": STRUCT, "block": "n", "grid": "m", "params": {"INDEX": ["short", "long"]}}
    at.tune("matmul", "3x4x5", kernel="k.cu", **launch, **manner)
    assert statuses() == ["ok", "ok"]
    a, b, c = (np.ones(shape, np.float32) for shape in ((3, 5), (5, 4), (3, 4)))
    assert np.all(at.load("matmul", "3x4x5", **manner)(a, b, c, alpha=2.0, beta=3.0) == 13)


FLIP = """struct Flip { short rows; const float* in; double scale; float* out; int cols; };
__global__ void flip(Flip f) {
  if (f.scale == 0.5)
    f.out[threadIdx.x * f.rows + blockIdx.x] = f.in[blockIdx.x * f.cols + threadIdx.x];
}"""


def test_a_struct_goes_into_a_header(device):
    Path("k.cu").write_text(FLIP)
    launch = {"args": "{rows, input, 0.5, output, cols}", "block": "cols", "grid": "rows"}
    at.tune("transpose", "3x4", kernel="k.cu", **launch, device=device, db="t.db")
    at.export(family="k.cu", output="tuned.cuh", db="t.db")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    run_header("transpose_f32", [x], x.T, [3, 4], device)


@pytest.mark.parametrize("only_nvrtc", [False, True])
def test_either_compiler_gives_a_structs_layout(only_nvrtc, monkeypatch):
    if only_nvrtc:
        monkeypatch.setattr(signature, "_toolchains", lambda: [Nvrtc.find("sm_90")])
    plan = variant_of(FLIP, {}, args="{m, a, 2, c, n}").plan
    [struct] = Plan.from_json(plan.to_json()).steps[0].args
    assert struct.members == [9, "a", 2.0, "c", 10]
    assert (struct.offsets, struct.widths) == ([0, 8, 16, 24, 32], [2, 8, 8, 8, 4])


PLAIN = f"__constant__ float w[4] = {{}};\n{SIGNATURE} {{ c[0] = R; }}"
WITH_ARRAY = "struct S { int v[3]; }; __global__ void k(S s) { R; }"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN, {"symbols": ["w"]}, "bad --symbol 'w': give VARIABLE=TENSOR"),
        (PLAIN, {"symbols": ["w[0]=b"]}, "bad --symbol"),
        (PLAIN, {"symbols": ["W=b"]}, "unknown device variable 'W'.*did you mean 'w'"),
        (PLAIN, {"symbols": ["w=c"]}, r"unknown input 'c' \(known: a, b\)"),
        (PLAIN, {"symbols": ["w=a", "w=b"]}, "names w twice"),
        (PLAIN, {"flags": ["-ccbin g++"]}, "-ccbin is not supported"),
        (PLAIN, {"flags": ["-maxrregcount={r}"]}, "unknown parameter 'r'.*did you mean 'R'"),
        (PLAIN, {"flags": ["--ftz={R}"]}, "--ftz cannot be '2'"),
        (PLAIN, {"flags": ["'-DA"]}, "--flags: no closing quotation"),
        (PLAIN, {"flags": ["-Inowhere"]}, "there is no folder"),
        (PLAIN, {"partials": ["c=sum"]}, r"give OUTPUT=FUNCTION\(PARTS\)"),
        (PLAIN, {"partials": ["a=sum(2)"]}, "a is an input"),
        (PLAIN, {"partials": ["d=sum(2)"]}, "unknown output 'd'"),
        (PLAIN, {"partials": ["c=summ(2)"]}, "not sum, min, max or a .*did you mean 'sum'"),
        (PLAIN, {"partials": ["c=sum(0)"]}, "gives c no parts"),
        (PLAIN, {"partials": ["c=sum(X)"]}, "--partial: unknown name 'X'"),
        (PLAIN, {"partials": ["c=sum(2)"], "args": "a,b,a"}, "must have c where the parts go"),
        (PLAIN, {"args": "a,b,{c}"}, r"\{c\} does not match `float\* c`"),
        (FLIP, {"args": "{m, a, R, c}"}, "does not match `Flip f`"),
        (FLIP, {"args": "{m, R, 1, c, n}"}, "R is an integer, .* with a pointer to float32 there"),
        (WITH_ARRAY, {"args": "{m}"}, "needs braces where it has m"),
    ],
)
def test_bad_input_is_one_line_before_tuning(text, options, message):
    with pytest.raises(at.AutotuneError, match=message):
        variant_of(text, {"R": [1, 2]}, **options)
