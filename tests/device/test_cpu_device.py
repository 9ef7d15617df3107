"""The CPU device is as strict as a GPU, and has one scheduler however many threads use it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import built_in_variant, family_of, handmade, run_as_its_first_line_says

import autotune
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.cpu.runner import CpuRunner
from autotune.device.program import Program
from autotune.device.protocols import FaultError

BLOCKS, THREADS = 200, 64
REVERSE = """
__global__ void kernel(int* out, int* witness) {
  __shared__ int staged[64];
  staged[threadIdx.x] = blockIdx.x * 64 + threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 40) *witness = 1;
  __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x];
}
"""
REVERSED = np.arange(BLOCKS * THREADS).reshape(BLOCKS, THREADS)[:, ::-1].ravel().tolist()


@pytest.fixture(scope="module")
def reverse():
    variant = handmade(REVERSE, (BLOCKS,), (THREADS,), ("out", "witness"))
    binary = HostCompiler.find().compile(variant.source, variant.plan.entries)

    def run(runner, witness=None):
        out, spare = runner.allocate(4 * len(REVERSED)), runner.allocate(4)
        addresses = {"out": out.address, "witness": spare.address if witness is None else witness}
        Program(runner, variant.plan, binary).bind(addresses, {})()
        return np.frombuffer(runner.download(out.address, 4 * len(REVERSED)), np.int32).tolist()

    return run


def test_a_second_runner_has_working_barriers(reverse):
    first, second = CpuRunner(), CpuRunner()
    assert reverse(second) == REVERSED
    assert reverse(first) == REVERSED


def test_a_kernel_finds_the_standard_libraries():
    """Those of C++, of mathematics and of the compiler, in that order."""
    source = """__global__ void kernel(int* out, int n) {
      int* volatile boxed = new int(n);
      out[0] = *boxed;
      out[1] = cbrtf(n * n * n) + 0.5f;
      out[2] = (__int128(n) << 70) / (__int128(out[0] + 2) << 68);
      delete boxed;
    }"""
    variant, runner = handmade(source, (1,), (1,), ("out", 6)), CpuRunner()
    binary, out = HostCompiler.find().compile(source, variant.plan.entries), runner.allocate(12)
    Program(runner, variant.plan, binary).bind({"out": out.address}, {})()
    assert np.frombuffer(runner.download(out.address, 12), np.int32).tolist() == [6, 6, 3]


def test_threads_take_turns(reverse):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: reverse(CpuRunner()), range(16)))
    assert results == [REVERSED] * 16


def test_a_fault_between_barriers_does_not_spoil_the_next_launch(reverse):
    runner = CpuRunner()
    with pytest.raises(FaultError, match="SIGSEGV"):
        reverse(runner, witness=0)
    assert reverse(runner) == REVERSED


FLIP = """
{before}
__global__ void {limits} flip(const float* in, float* out) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  {body}
  if (i < 63) out[i % 7 * 9 + i / 7] = in[i];
}}
"""


def flip_trials(device, values, before="", limits="", body="", **launch):
    """Each trial of a transpose, by the value of its parameter."""
    Path("flip.cu").write_text(FLIP.format(before=before, limits=limits, body=body))
    launch = {"args": "input,output", "block": "64", "grid": "1", "entry": "flip", **launch}
    options = {"kernel": "flip.cu", "params": {"P": values}, "device": device, "db": "t.db"}
    autotune.tune("transpose", "9x7", sampler="exhaustive", **launch, **options)
    trials = autotune.query(all=True, db="t.db").to_dict("records")
    return {trial["config"]["P"]: trial for trial in trials}


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("cuda_arch.cu", "wrong_result"),
        ("unwritten_shared.cu", "wrong_result"),
        ("static_shared.cu", "compile_error: 400000 bytes of static shared memory"),
    ],
)
def test_what_a_gpu_would_get_wrong_fails_here(cli, name, verdict):
    assert verdict in run_as_its_first_line_says(cli, name, "cpu", expect=1).stdout


def test_shared_memory_that_a_gpu_would_not_allocate_does_not_count(device):
    other = "#define OTHER(n) __global__ void other##n(float* x) { __shared__ float s[9000]; "
    other += "s[threadIdx.x] = *x; __syncthreads(); *x = s[0]; }\nOTHER(1)\nOTHER(2)"
    body = "__shared__ float s[20000]; if (P) { s[i] = in[0]; __syncthreads(); *out = s[i ^ 1]; }"
    trials = flip_trials(device, [0, 1], before=other, body=body)
    assert [trials[p]["status"] for p in (0, 1)] == ["ok", "compile_error"]


@pytest.mark.parametrize(
    ("before", "limits"),
    [
        ("", "__launch_bounds__(2 * (16 + 16), 1)"),
        ("#define BOUNDS(n) __launch_bounds__(n)\nconstexpr int MOST = 64;", "BOUNDS(MOST)"),
        ("__global__ void __launch_bounds__(64) flip(const float*, float*);", ""),
    ],
)
def test_a_block_may_not_exceed_the_kernels_launch_bounds(device, before, limits):
    trials = flip_trials(device, [65, 64], before, limits, block="P")
    assert [trials[p]["status"] for p in (65, 64)] == ["launch_error", "ok"]
    if device == "cpu":
        assert trials[65]["message"].endswith(
            "65 threads exceeds the kernel's __launch_bounds__ of 64"
        )


def test_a_grid_must_be_whole_clusters_of_a_portable_size():
    limits = "__cluster_dims__(P, 1, 1) __maxnreg__(32)"
    trials = flip_trials("cpu", [2, 3, 16], limits=limits, block="4", grid="16")
    assert [trials[p]["status"] for p in (2, 3, 16)] == ["ok", "launch_error", "launch_error"]
    assert "(16, 1, 1) is no multiple of" in trials[3]["message"]


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("\n#ifndef __CUDA_ARCH__\nreturn;\n#endif\n", ""),
        ("\n#if __CUDA_ARCH__ < 900\nreturn;\n#endif\n", "was checked only as sm_90"),
        (
            '\n#if __CUDA_ARCH__ >= 800\nasm("pmevent 0;");\n#endif\n',
            "the branch for sm_90 was not checked, only that for sm_70",
        ),
        ("\n#ifdef __CUDACC__\nclock64();\n#endif\n", "only the host's: flip.cu:7:"),
    ],
)
def test_a_branch_that_was_not_checked_is_named(body, warning):
    [trial] = flip_trials("cpu", [64], body=body, block="P").values()
    assert trial["status"] == "ok"
    assert warning in trial["warning"]
    assert ("checked" in trial["warning"]) == bool(warning)


def test_our_own_headers_need_no_caveat():
    config = family_of("transpose", "vectorized").starts[0]
    variant = built_in_variant("transpose", "256x256", "vectorized", config)
    binary = HostCompiler.find().compile(variant.source, variant.plan.entries)
    assert "__CUDA_ARCH__" in variant.source
    assert Program(CpuRunner(), variant.plan, binary).caveats == set()


def test_dynamic_shared_memory_may_be_declared_at_file_scope():
    body = "staged[i] = P; __syncthreads(); if (staged[63 - i] != P) return;"
    trials = flip_trials("cpu", [1], "extern __shared__ int staged[];", body=body, shared="256")
    assert trials[1]["status"] == "ok"


def test_shared_memory_may_be_declared_by_a_macro():
    before = "#define DYNAMIC(name) extern __shared__ float name[]\n#define TILE static __shared__"
    body = (
        "DYNAMIC(none); TILE float one; if (i == 0) one = P; __syncthreads(); if (one != P) return;"
    )
    assert flip_trials("cpu", [1], before, body=body)[1]["status"] == "ok"


TURNS = """
__global__ void kernel(int* log) {
  const auto note = [&] { log[++log[0]] = threadIdx.x; };
  note();
  if (threadIdx.x % 3 == 0) return;
  __syncwarp();
  note();
  if (threadIdx.x % 3 == 1) return;
  __syncthreads();
  note();
}
"""


@pytest.mark.parametrize("step", [1, -1])
def test_each_thread_runs_in_its_turn_until_it_waits_or_ends(step):
    variant, runner = handmade(TURNS, (2,), (40,), ("log",)), CpuRunner()
    log = runner.allocate(4096)
    runner.order_threads(backwards=step < 0)
    binary = HostCompiler.find().compile(variant.source, variant.plan.entries)
    Program(runner, variant.plan, binary).bind({"log": log.address}, {})()
    count, *noted = np.frombuffer(runner.download(log.address, 4096), np.int32).tolist()

    block = []
    for warp in (range(32), range(32, 40))[::step]:
        block += [*warp[::step], *(thread for thread in warp[::step] if thread % 3)]
    block += [thread for thread in range(40)[::step] if thread % 3 == 2]
    assert noted[:count] == 2 * block
