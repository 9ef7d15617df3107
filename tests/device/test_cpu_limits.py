"""What the CPU device lacks is named as its limit, and a user's mistake is not."""

from pathlib import Path

import pytest

from autotune.core.trial import Status, VariantError
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.cpu.unsupported import name_limit

GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"


def failure_of(before, body):
    source = f"{before}\n__global__ void kernel(float* x) {{ {body} }}"
    with pytest.raises(VariantError) as failure:
        HostCompiler.find().compile(source, ["kernel"])
    assert failure.value.status is Status.COMPILE_ERROR
    return failure.value.message


@pytest.mark.parametrize(
    ("before", "body", "lacking"),
    [
        ("", 'asm volatile("membar.gl;");', "inline PTX"),
        ("", 'asm("ex2.approx.f32 %0, %1;" : "=f"(x[0]) : "f"(x[1]));', "inline PTX"),
        ("", 'int i; asm("mov.u32 %0, %%laneid;" : "=r"(i)); *x = i;', "inline PTX"),
        ("", 'asm volatile("prefetch.global.L2 [%0];" :: "l"(x));', "inline PTX"),
        ("#include <mma.h>", "", "<mma.h>"),
        ("#include <cuda/barrier>", "", "<cuda/barrier>"),
        ("using namespace nvcuda;", "wmma::fragment<> f;", "nvcuda (tensor cores)"),
        ("", "using Sum = cub::BlockReduce<float, 32>;", "cub (libraries)"),
        ("", "*x = tex2D<float>(0, 0, 0);", "tex2D (textures)"),
        ("texture<float, 2> image;", "", "texture"),
        ("__device__ void f(cudaTextureObject_t image) {}", "", "cudaTextureObject_t"),
        ("template <typename T> T f() { return clock64(); }", "", "clock64"),
        ("#include <cuda_fp8.h>", "__nv_fp8_e5m2 y;", "__nv_fp8_e5m2"),
        ("__global__ void child() {}", "child<<<1, 1>>>();", "launches from a kernel"),
        (GROUPS, "cg::this_cluster().sync();", "this_cluster (clusters)"),
        (GROUPS, "cg::sync(cg::this_grid());", "grid_group::sync"),
        (GROUPS, "cg::tiled_partition<64>(cg::this_thread_block());", "tiles of more than 32"),
    ],
)
def test_a_limit_is_named_in_the_first_line(before, body, lacking):
    first, compilers, *_ = failure_of(before, body).splitlines()
    assert first.startswith(f"a limit of the CPU device: it lacks {lacking}")
    assert "error" in compilers.lower()


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "__syncthread();"),
        ("", "*x = __shfl_dwn_sync(~0u, *x, 1);"),
        ("", "*x = __half2float(*x);"),
        ("", "*x = norm + texture;"),
        ("", '*x = 1 asm("membar.gl;");'),
        ("", 'y = 1; asm("membar.gl;"); clock64();'),
        ("#include <cuda_fp61.h>", ""),
        ('#include "helpers.h"', ""),
        (GROUPS, "cg::this_thread_blok();"),
        (GROUPS, "cg::tiled_partition<12>(cg::this_thread_block());"),
    ],
)
def test_a_mistake_stays_the_users(before, body):
    assert "limit of the CPU device" not in failure_of(before, body)


@pytest.mark.parametrize(
    "error",
    [
        "error: use of undeclared identifier 'tex2D'",
        "error: no member named 'this_cluster' in namespace 'cooperative_groups'",
        "fatal error: 'mma.h' file not found",
        "error: invalid output constraint '=f' in asm",
    ],
)
def test_clangs_wording_is_understood(error):
    failure = name_limit(VariantError(Status.COMPILE_ERROR, f"k.cu:1:2: {error}"), "asm")
    assert failure.message.startswith("a limit of the CPU device")


def test_the_command_names_the_limit_behind_a_header_that_was_left_out(cli):
    Path("k.cu").write_text(
        "#include <mma.h>\nusing namespace nvcuda;\n__global__ void k(float* in, float* out) {\n"
        "  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;\n}\n"
    )
    launch = ("--kernel=k.cu", "--args=input,output", "--block=32", "--grid=1", "--device=cpu")
    shown = cli("run", "transpose", "4x4", *launch, expect=1).stdout
    assert "compile_error: a limit of the CPU device: it lacks wmma (tensor cores)" in shown
