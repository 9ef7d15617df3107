"""Compiles the families for real GPUs with NVRTC, which needs neither a GPU nor a toolkit."""

import random
import re
from dataclasses import replace

import pytest
from helpers import assert_all_pass, built_in_variant, family_of, tunable_and_problem
from ptx import build

from autotune.codegen.source import make_variant, render
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.core.trial import Recipe, VariantError
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.measurement import inspector
from autotune.device.session import DeviceSession


@pytest.mark.parametrize(
    ("dtype", "layout", "operands"),
    [
        ("bfloat16", "nn", "k16.f32.bf16.bf16"),
        ("float16", "tt", "k16.f32.f16.f16"),
        ("tf32", "nn", "k8.f32.tf32.tf32"),
        ("float8_e4m3", "nt", "k32.f32.e4m3.e4m3"),
        ("int8", "nt", "k32.s32.s8.s8"),
    ],
)
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("wgmma", "16x512x512"), ("wgmma_split_k", "16x512x512")),
        *(("wgmma_one_tile", "128x512x512"), ("wgmma_stream_k", "512x512x512")),
        ("wgmma_repacked", "511x513x512"),
    ],
)
def test_wgmma_builds_for_hopper(name, shape, dtype, layout, operands):
    family = family_of("matmul", name)
    _, problem = tunable_and_problem("matmul", shape, dtype, layout)
    if (name, dtype) == ("wgmma_stream_k", "tf32"):
        problem = replace(problem, layout="nt")
    [space] = legal_spaces([family], problem, H100)
    starts = [start for start in family.starts if start in space.configs]
    for config in random.Random(dtype).sample(starts, 2):
        ptx = build(make_variant(family, problem, config, H100).source, "sm_90a")
        assert re.search(rf"wgmma.mma_async.sync.aligned.m64n\d+{operands}", ptx)
        assert ("multicast" in ptx) == (config["cluster"] > 1)


@pytest.mark.parametrize(("dtype", "operands"), [("float32x3", "tf32.tf32"), ("int32", "u8.u8")])
def test_planes_build_for_hopper(dtype, operands):
    config = family_of("matmul", "wgmma_planes").starts[1]
    variant = built_in_variant("matmul", "512x512x512", "wgmma_planes", config, dtype)
    ptx = build(variant.source, "sm_90a")
    assert operands in ptx
    assert "satfinite" not in ptx


@pytest.mark.parametrize(
    ("arch", "dtype", "layout", "instruction"),
    [
        ("sm_80", "bfloat16", "nn", "m16n8k16"),
        ("sm_80", "tf32", "tn", "m16n8k8"),
        ("sm_80", "float64", "nn", "m8n8k4"),
        ("sm_86", "int8", "nt", "m16n8k32"),
        ("sm_89", "float8_e4m3", "nt", "m16n8k32"),
        ("sm_120", "float16", "tt", "m16n8k16"),
    ],
)
def test_mma_builds_for_other_gpus(arch, dtype, layout, instruction):
    smaller = replace(H100, arch=arch, shared_bytes=99 * 1024)
    tiles = {
        "block_m": 128,
        "block_n": 64,
        "block_k": 16 if "64" in dtype else 32,
        "warp_m": 32,
        "warp_n": 32,
    }
    for split_k, interleave in [(0, 0), (1, 0), (0, 1)]:
        config = {**tiles, "stages": 3, "split_k": split_k, "aligned": 1, "interleave": interleave}
        config["block_k"] *= 2 if interleave and dtype in ("int8", "float8_e4m3") else 1
        variant = built_in_variant("matmul", "512x512x512", "mma", config, dtype, layout, smaller)
        ptx = build(variant.source, arch)
        assert f"mma.sync.aligned.{instruction}" in ptx
        assert "cp.async" in ptx


@pytest.mark.parametrize(("arch", "layout"), [("sm_80", "nn"), ("sm_90a", "nt")])
def test_interleaved_mma_spreads_its_copies_and_does_not_spill(arch, layout):
    tiles = {"block_m": 128, "block_n": 128, "block_k": 64, "warp_m": 64, "warp_n": 64}
    config = {**tiles, "stages": 3, "split_k": 0, "aligned": 1, "interleave": 1}
    variant = built_in_variant("matmul", "512x512x512", "mma", config, "bfloat16", layout)
    between_reads = build(variant.source, arch).split("ldmatrix")
    copies = [count for part in between_reads if (count := part.count("cp.async.cg"))]
    assert copies[-4:] == [4, 4, 4, 4]


@pytest.mark.parametrize(
    ("op", "shape", "name"),
    [
        *(("matmul", "512x512x512", name) for name in ("naive", "linear", "tiled")),
        *(("matmul", "1x512x512", name) for name in ("register_tiled", "warp_tiled", "few_rows")),
        *(("transpose", "512x512", name) for name in ("naive", "tiled", "vectorized", "realigned")),
        ("transpose", "3x512", "narrow"),
        ("transpose", "60x72", "packed"),
    ],
)
def test_portable_families_build_for_ampere(op, shape, name):
    variant = built_in_variant(op, shape, name, family_of(op, name).starts[0])
    assert variant.plan.entries[0] in build(variant.source, "sm_80")


@pytest.mark.parametrize("epilogue", ["rms_norm+pre_activation+swiglu", "weights_4_1_1+bias"])
@pytest.mark.parametrize(("name", "dtype"), [("mma", "bfloat16"), ("register_tiled", "float32")])
def test_the_fallbacks_take_gates_and_weights_without_spills(name, dtype, epilogue):
    config = family_of("matmul", name).fallbacks[0]
    variant = built_in_variant("matmul", "64x768x512", name, config, dtype, epilogue=epilogue)
    ptx = build(variant.source, "sm_80")
    assert all(entry in ptx for entry in variant.plan.entries)


@pytest.mark.parametrize("steps", ["rms_norm+swiglu", "weights_4_1_1+rms_norm"])
def test_few_rows_loads_before_it_waits_only_what_is_constant(steps):
    def before_the_wait(epilogue, **early):
        config = {"block_m": 1, "block_n": 4, "threads": 128, "loads": 8, **early}
        manner = ("bfloat16", "nt")
        variant = built_in_variant(
            "matmul", "1x3072x2048", "few_rows", config, *manner, epilogue=epilogue
        )
        return build(variant.source, "sm_90a").partition("griddepcontrol.wait")[0]

    assert not re.search(r"ld\.global|prefetch|launch_dependents", before_the_wait(steps))
    early = {"thread_n": 4, "early_release": 1, "evict_first": 1, "prefetch_kib": 64}
    ptx = before_the_wait(f"constant_weight+{steps}", **early)
    assert ptx.count("ld.global.L1::no_allocate.L2::cache_hint") == 8
    assert "launch_dependents" in ptx
    assert "cp.async.bulk.prefetch.L2" in ptx


RELEASED_NAMES = """{% from "wgmma_instruction.j2" import wgmma_instruction %}
#include "tma.cuh"
#include "wgmma.cuh"
using Sum = float;
{{ wgmma_instruction(width=8, terms=16, ptx_type="f16", in_registers=false, transposed=[0, 0]) }}
__global__ void kernel(const __grid_constant__ TensorMap map, Sum* out, int m, int n) {
  const Corner plain = tile_corner<BAND, 8, true>(blockIdx.x, m, n);
  tma_load<1>(0, map, grouped_tile_corner<BAND, 8, false>(blockIdx.x, m, n, 8), Barrier{8});
  Sum sums[4];
  wgmma_begin();
  wgmma(sums, descriptor<true>(0, STEPS - 1), descriptor<true>(SLAB_BYTES, 0), false);
  wgmma_commit();
  wgmma_await<0>();
  out[plain.item + plain.row + plain.col] = sums[0];
}
"""


def test_a_users_template_may_use_the_released_names_of_the_headers(tmp_path):
    (tmp_path / "mine.cu.j2").write_text(RELEASED_NAMES)
    ptx = build(render(Recipe(str(tmp_path / "mine.cu.j2"), {})), "sm_90a")
    assert "m64n8k16.f32.f16.f16" in ptx


def test_nvrtc_gives_a_cubin_or_quotes_the_error():
    compiler = Nvrtc.find("sm_90")
    assert compiler.compile(inspector.SOURCE.read_text(), inspector.ENTRIES).startswith(b"\x7fELF")
    with pytest.raises(VariantError, match=r'^mine\.cu\(7\): error: identifier "x" is undefined'):
        compiler.compile('#line 7 "mine.cu"\n__global__ void k() { x = 1; }', ["k"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "problem",
    [
        ("matmul", "8x264x1024", "bfloat16"),
        ("matmul", "132x67x520", "float32x3"),
        ("matmul", "131x67x257", "float8_e4m3", "nt", 2, "bias+gelu"),
        ("transpose", "16x4096", "int8"),
    ],
)
def test_every_family_passes_when_nvrtc_compiles_it(problem):
    tunable, problem = tunable_and_problem(*problem)
    with DeviceSession("cuda:0", compiler="nvrtc") as session:
        for space in legal_spaces(tunable.families, problem, session.device):
            config = next(start for start in space.family.starts if start in space.configs)
            assert_all_pass(session, tunable, problem, space.family, [config])
