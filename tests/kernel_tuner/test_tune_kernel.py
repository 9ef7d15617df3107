"""Calls as Kernel Tuner's users write them."""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune import AutotuneError, NoResultError
from autotune.core.errors import Notice
from autotune.kernel_tuner import run_kernel, tune_kernel

pytestmark = pytest.mark.filterwarnings("ignore::autotune.core.errors.Notice")
N = 300
AXPY = """
__global__ void axpy(float* y, const float* x, float a, int n) {
  const int i = blockIdx.x * block_size_x + threadIdx.x;
  if (i < n && (block_size_x != 96 || i != 7)) y[i] += a * x[i];
}
"""
BLOCK_SUMS = """
__global__ void block_sums(float* sums, const float* x, int n) {
  __shared__ float part[block_size_x];
  float sum = 0;
  #pragma unroll loop_unroll_factor_x
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n - skip; i += grid_size_x * blockDim.x)
    sum += x[i];
  part[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int i = 0; i < block_size_x; ++i) sums[blockIdx.x] += part[i];
}
"""
BLUR = """
#include "width.h"
__constant__ float taps[16];
__global__ void blur(float* out, const float* in) {
  extern __shared__ float row[];
  const int y = blockIdx.y, first = blockIdx.x * THREADS * each;
  for (int i = threadIdx.x; i < THREADS * each + 2 && first + i < WIDTH + 2; i += THREADS)
    row[i] = in[y * (WIDTH + 2) + first + i];
  __syncthreads();
  for (int i = threadIdx.x; i < THREADS * each && first + i < WIDTH; i += THREADS)
    out[y * WIDTH + first + i] =
        GAIN * (taps[0] * row[i] + taps[1] * row[i + 1] + taps[2] * row[i + 2]);
}
"""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def configs(results, *names):
    return sorted(tuple(result[name] for name in names) for result in results)


@pytest.fixture
def tune(device):
    return partial(tune_kernel, device=device, quiet=True)


@pytest.fixture
def axpy():
    """Its arguments, and its answer."""
    x = normal(N)
    y = x[::-1].copy()
    return [y, x, np.float32(2), np.int32(N)], [y + 2 * x, None, None, None]


def test_results_have_kernel_tuners_form_and_hold_no_wrong_config(tune, axpy):
    arguments, answer = axpy
    before, space = arguments[0].copy(), {"block_size_x": np.array([32, 64, 96, 2048])}
    metrics = {"rate": lambda p: N / p["time"], "doubled": "2 * rate"}
    with pytest.warns(Notice, match=r"1 wrong_result; block_size_x=96: y\[7\] .* the given inputs"):
        results, env = tune("axpy", AXPY, N, arguments, space, answer=answer, metrics=metrics)
    assert configs(results, "block_size_x") == [(32,), (64,)]
    assert all(r["doubled"] == 2 * N / r["time"] and r["compile_time"] > 0 for r in results)
    assert [(f["block_size_x"], f["status"]) for f in env["failures"]] == [(96, "wrong_result")]
    assert env["best_config"] in results
    assert json.loads(json.dumps([results, env]))[0] == results
    assert np.array_equal(arguments[0], before)
    [winner] = autotune.query("axpy").to_dict("records")
    assert winner["config"] == {"block_size_x": env["best_config"]["block_size_x"]}
    assert winner["time_us"] == pytest.approx(1e3 * env["best_config"]["time"])
    assert "default config" not in winner["warning"]


def test_a_winner_is_exported_reported_and_loaded_without_its_source(axpy, cli):
    arguments, answer = axpy
    tune_kernel(
        "axpy", AXPY, N, arguments, {"block_size_x": [32]}, answer=answer, device="cpu", db=cli.db
    )
    cli("export", "axpy", "-o", "axpy.cuh")
    assert "y[i] += a * x[i]" in Path("axpy.cuh").read_text()
    cli("report", "-o", "report.html")
    assert "axpy" in Path("report.html").read_text()
    y = arguments[0].copy()
    autotune.load("axpy", (N,), db=cli.db)(y=y, x=arguments[1])
    np.testing.assert_allclose(y, answer[0], atol=1e-6)


def test_without_an_answer_the_default_config_stands_in_and_the_record_says_so(tune, axpy):
    with pytest.warns(Notice) as notices:
        results, env = tune("axpy", AXPY, N, axpy[0], {"block_size_x": [4096, 64, 96, 32]})
    caveat = "only compared with the output of the default config (block_size_x=64)"
    assert configs(results, "block_size_x") == [(32,), (64,)]
    assert caveat in str(notices[0].message)
    assert caveat in env["warning"]
    assert caveat in autotune.query("axpy")["warning"].item()
    passes = autotune.query("axpy", all=True).query("status == 'ok'")
    assert [caveat in text for text in passes["message"] + passes["warning"]] == [True, True]


def test_the_stand_in_allows_another_order_of_addition_and_no_lost_term(tune):
    source = """__global__ void row_sums(float* sums, const float* x) {
      float sum = 0;
      for (int i = skip; i < 4096; ++i) sum += x[threadIdx.x * 4096 + (backwards ? 4095 - i : i)];
      sums[threadIdx.x] = sum;
    }"""
    arguments = [np.zeros(32, np.float32), 1e3 * normal(32, 4096)]
    space = {"block_size_x": [32], "backwards": [0, 1], "skip": [0, 1]}
    results, _ = tune("row_sums", source, 32, arguments, space)
    assert configs(results, "backwards", "skip") == [(0, 0), (1, 0)]


def test_verify_finishes_outputs_that_depend_on_the_config(tune):
    x = np.arange(N, dtype=np.float32)

    def adds_up(answer, result, **options):
        assert result[1:] == [None, None]
        return abs(result[0].sum() - answer[0]) <= options["atol"]

    space = {"block_size_x": [32], "blocks": [1, 4], "skip": [0, 1], "loop_unroll_factor_x": [0, 2]}
    options = {"grid_div_x": [], "answer": [x.sum(), None, None], "verify": adds_up, "atol": 0.5}
    arguments = [np.zeros(4, np.float32), x, np.int32(N)]
    results, env = tune("block_sums", BLOCK_SUMS, "blocks", arguments, space, **options)
    assert configs(results, "blocks", "skip") == [(1, 0), (1, 0), (4, 0), (4, 0)]
    assert {failure["message"] for failure in env["failures"]} == {"verify() rejects its output"}


def test_a_file_with_constant_and_shared_memory_flags_and_its_own_block_names(tune):
    Path("headers").mkdir()
    Path("headers/width.h").write_text("#define WIDTH 70\n")
    Path("blur.cu").write_text(BLUR)
    image, taps = normal(3, 72), normal(3)
    blurred = 2 * sum(taps[i] * image[:, i : i + 70] for i in range(3))
    results, _ = tune(
        "blur",
        "blur.cu",
        (70, 3),
        [np.zeros_like(blurred), image],
        {"THREADS": [16, 32], "each": [1, 2, 3]},
        grid_div_x=["THREADS", "each"],
        restrictions=["THREADS / each != 16"],
        answer=[blurred, None],
        atol=1e-5,
        block_size_names=["THREADS"],
        cmem_args={"taps": taps},
        smem_args={"size": lambda p: 4 * (p["THREADS"] * p["each"] + 2)},
        compiler_options=["-Iheaders", "-DGAIN=2", "--use_fast_math"],
        lang="CUDA",
        iterations=32,
    )
    assert configs(results, "THREADS", "each") == [(16, 2), (16, 3), (32, 1), (32, 3)]
    assert "--use_fast_math" in autotune.query("blur")["flags"].item()


def test_generated_sources_templates_structs_and_other_types(tune):
    def generate(params):
        return f"""struct Scale {{ short by; double plus; }};
        template <typename T>
        __global__ void scale(unsigned char* out, const T* in, Scale s, unsigned top) {{
          if (threadIdx.x < {params["count"]})
            out[threadIdx.x] = in[threadIdx.x].x * s.by + s.plus + (top >> 31);
        }}"""

    scale = np.array((3, 100.0), np.dtype([("by", "i2"), ("plus", "f8")], align=True))[()]
    pairs = np.arange(20).astype(np.complex64)
    arguments = [np.zeros(20, np.uint8), pairs, scale, np.uint32(2**31)]
    space = {"block_size_x": [32], "count": [19, 20], "pair": ["float2"]}
    answer = [3 * np.arange(20) + 101, None, None, None]
    results, _ = tune(
        "scale<pair>", generate, lambda p: p["count"], arguments, space, answer=answer
    )
    assert configs(results, "count") == [(20,)]


def test_an_array_without_an_answer_may_be_scratch_and_nan_may_be_right(tune):
    source = """__global__ void roots(float* out, float* scratch, const float* x) {
      scratch[threadIdx.x] = off;
      out[threadIdx.x] = sqrtf(x[threadIdx.x]) + (off == 3);
    }"""
    x, space = normal(32), {"block_size_x": [32], "off": [1, 2, 3]}
    with np.errstate(invalid="ignore"):
        answer = [np.sqrt(x), None, None]
    results, env = tune("roots", source, 32, [0 * x, 0 * x, x], space, answer=answer)
    assert configs(results, "off") == [(1,), (2,)]
    assert f"{sum(x >= 0)} elements differ" in env["failures"][0]["message"]
    assert "not checked, for lack of an answer: scratch" in env["warning"]


def test_run_kernel_gives_the_arguments_back_in_their_own_layout(device, tune):
    source = "__global__ void count(int* out, int from) { out[threadIdx.x] = from + threadIdx.x; }"
    out = np.zeros((2, 3), np.int32, order="F")
    counted, start = run_kernel("count", source, 6, [out, 10], {"block_size_x": 6}, device=device)
    assert (counted.tolist(), start, out.any()) == ([[10, 12, 14], [11, 13, 15]], 10, False)
    answer = [np.ascontiguousarray(counted), None]
    assert tune("count", source, 6, [out, 10], {"block_size_x": [6]}, answer=answer)[0]


def test_pytorchs_tensors_are_arguments(device):
    torch = pytest.importorskip("torch")
    source = """#include <cuda_bf16.h>
    __global__ void widen(float* out, const __nv_bfloat16* x) {
      out[threadIdx.x] = x[threadIdx.x];
    }"""
    arguments = [torch.zeros(4, device=device), torch.arange(4.0, device=device).bfloat16()]
    out, _ = run_kernel("widen", source, 4, arguments, {"block_size_x": 4}, device=device)
    assert out.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "restrictions",
    [
        "block_size_x * unused == 64",
        lambda p: p["block_size_x"] * p["unused"] == 64,
        lambda p, unused=64: p["block_size_x"] * p["unused"] == unused,
        lambda block_size_x, unused: block_size_x * unused == 64,
        [lambda **p: p["block_size_x"] * p["unused"] <= 64, "block_size_x * unused > 32"],
    ],
)
def test_restrictions_are_strings_or_functions(axpy, restrictions):
    space = {"block_size_x": [32, 64], "unused": [1, 2]}
    results, _ = tune_kernel(
        "axpy", AXPY, N, axpy[0], space, restrictions=restrictions, device="cpu"
    )
    assert configs(results, *space) == [(32, 2), (64, 1)]


@pytest.mark.parametrize("idle", ["return;", "y[threadIdx.x] = NAN; return;"])
def test_a_default_config_without_an_output_does_not_stand_in(idle):
    source = f"""__global__ void ones(float* y) {{
      if (!works) {{ {idle} }}
      y[threadIdx.x] = 1;
    }}"""
    space = {"BLOCK_SIZE_X": [8], "works": [0, 1]}
    results, _ = tune_kernel("ones", source, 8, [np.zeros(8, np.float32)], space, device="cpu")
    assert configs(results, "works") == [(1,)]


def test_an_answer_is_not_cut_to_fit_and_an_array_of_another_type_gets_a_notice():
    source = "__global__ void zero(int* y) { y[threadIdx.x] = 0; }"
    call = partial(tune_kernel, "zero", source, 8, tune_params={"block_size_x": [8]}, device="cpu")
    with pytest.raises(AutotuneError, match="values that int32 cannot hold"):
        call([np.ones(8, np.int32)], answer=[np.full(8, 0.9)])
    with pytest.warns(Notice, match=r"an array of float32, but zero takes `int\* y`"):
        call([np.ones(8, np.float32)], answer=[np.zeros(8)])


def test_an_edited_source_or_verify_leaves_no_earlier_result_standing(axpy):
    arguments, answer = axpy
    call = partial(
        tune_kernel, "axpy", problem_size=N, arguments=arguments, answer=answer, device="cpu"
    )
    call(AXPY, tune_params={"block_size_x": [32]})
    call(AXPY.replace("a * x[i]", "x[i] * a"), tune_params={"block_size_x": [64]})
    fresh = autotune.query("axpy", all=True).query("not stale")
    assert list(fresh["config"]) == [{"block_size_x": 64}]
    with pytest.raises(NoResultError):
        call(AXPY, tune_params={"block_size_x": [32]}, verify=lambda *_: Path("allowed").exists())
    Path("allowed").touch()
    assert call(
        AXPY, tune_params={"block_size_x": [32]}, verify=lambda *_: Path("allowed").exists()
    )


def test_a_kernel_that_is_called_otherwise_replaces_its_namesakes(axpy, cli):
    options = {"tune_params": {"block_size_x": [32]}, "device": "cpu", "db": cli.db}
    tune_kernel("axpy", AXPY, 100, axpy[0], **options)
    source = AXPY.replace("* x,", "* batch,").replace("x[i]", "batch[i]")
    tune_kernel("axpy", source, (N, 1), axpy[0], **options)
    header = cli("export", "axpy", "--format", "cuda").stdout
    assert "const float* batch_array," in header
    assert "only compared with the output of the default config" in header
    y, x = axpy[0][0].copy(), axpy[0][1]
    autotune.load("axpy", (N, 1), db=cli.db)(y, x)
    np.testing.assert_allclose(y, axpy[1][0], atol=1e-6)


def test_a_budget_limits_the_search_and_the_same_data_resumes_it(axpy):
    def count(arguments):
        space, budget = {"block_size_x": [32], "unused": range(9)}, {"max_fevals": 2}
        options = {"strategy": "genetic_algorithm", "strategy_options": budget, "device": "cpu"}
        return len(tune_kernel("axpy", AXPY, N, arguments, space, **options)[0])

    y, *others = axpy[0]
    assert [count([y, *others]), count([y, *others]), count([y + 1, *others])] == [2, 4, 2]


def test_another_size_leaves_a_winner_fresh_and_a_built_in_name_is_not_taken(axpy):
    source = AXPY.replace("axpy", "matmul")
    for n in (100, 200):
        arguments = [*axpy[0][:3], np.int32(n)]
        tune_kernel("matmul", source, n, arguments, {"block_size_x": [32]}, device="cpu")
    winners = autotune.query("matmul_kernel")
    assert (list(winners["shape"]), winners["stale"].any()) == ([(100,), (200,)], False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observers": [object()]}, "the argument observers is not supported"),
        ({"texmem_args": {"tex": 1}}, "the argument texmem_args is not supported"),
        ({"cache": "cache.json"}, "cache is not supported; every result is kept"),
        ({"cmem_arg": {"x": 1}}, "did you mean 'cmem_args'"),
        ({"lang": "OpenCL"}, "lang='OpenCL' is not supported"),
        ({"objective": "GFLOP/s"}, "objective='GFLOP/s' is not supported"),
        ({"strategy": object()}, "a strategy of your own is not supported"),
        ({"strategy_options": {"popsize": 5}}, "the strategy option popsize is not supported"),
        ({"compiler_options": ["-ccbin=touch"]}, "-ccbin"),
        ({"kernel_source": "absent.cu"}, "there is no kernel file absent.cu"),
        ({"kernel_source": ["host.cu", "device.cu"]}, "several files is not supported"),
        ({"kernel_name": "axpy; int x"}, "bad kernel name"),
        ({"tune_params": {"block_size_x": 32}}, "takes a list of values"),
        ({"tune_params": {"block_size_x": [32], "t": ["1\n#error"]}}, "one-line strings"),
        ({"tune_params": {"block_size_x": [4096]}}, "at most 1024 threads"),
        ({"tune_params": {name: range(1, 200) for name in "abc"}}, "at most 1,000,000"),
        ({"restrictions": ["block_size < 9"]}, "did you mean 'block_size_x'"),
        ({"restrictions": ["open('x')"]}, "is not supported"),
        ({"metrics": {"rate": "1 / tiem"}}, "did you mean 'time'"),
        ({"answer": [None]}, "an array or None for each argument"),
        ({"answer": [np.zeros(1), None, None, None]}, "has 1 elements, not 300"),
        ({"arguments": [[1.0]]}, "argument 0 is a list"),
        ({"arguments": [2**70]}, "argument 0 is a int"),
        ({"arguments": [normal(N), normal(N), 2, N]}, "argument 2 is 2, but axpy takes `float a`"),
        ({"arguments": [normal(N), normal(N), 2.0, 1.0]}, "argument 3 is 1.0, but axpy takes"),
        ({"arguments": [normal(N), 1.0, 2.0, N]}, "argument 1 is a number"),
        ({"tune_params": {"block_size_x": ["wide"]}}, "sizes are numbers, unlike 'wide'"),
        ({"tune_params": {"time": [1]}}, "a result has its own time"),
        ({"strategy": "brute_froce"}, "did you mean 'brute_force'"),
        ({"strategy_options": {"max_fevals": "3"}}, "max_fevals is an integer"),
        ({"smem_args": 4}, "smem_args is a dict"),
        ({"cmem_args": [normal(1)]}, "cmem_args is a dict"),
        ({"restrictions": 5}, "a string or a function, not 5"),
        ({"verify": 3}, "verify is a function"),
        ({"atol": -1}, "atol is a number from 0 up"),
        ({"arguments": [np.int32(1)]}, "is given no array"),
        ({"verify": lambda answer, result: 1 / 0}, "verify raised ZeroDivisionError"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(axpy, change, message):
    call = {"kernel_name": "axpy", "kernel_source": AXPY, "problem_size": N, "arguments": axpy[0]}
    with pytest.raises(AutotuneError, match=message):
        tune_kernel(**call | {"tune_params": {"block_size_x": [32]}, "device": "cpu"} | change)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (AXPY.replace("x[i]", "z[i]"), r"fails in all 2 configs tried; .*axpy.cu[:(]4.*z"),
        (AXPY.replace("x[i]", "x[i + 9999]"), "outside its buffers"),
        (AXPY.replace("+=", "-="), r"no valid kernel for axpy: failures: 2 wrong_result"),
    ],
)
def test_it_raises_if_no_config_passes(tune, axpy, source, message):
    with warnings.catch_warnings(action="error"), pytest.raises(NoResultError, match=message):
        tune("axpy", source, N, axpy[0], {"block_size_x": [32, 64]}, answer=axpy[1])
