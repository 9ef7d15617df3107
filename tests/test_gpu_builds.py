"""Compiles the families for real GPUs with NVRTC, which needs neither a GPU nor a toolkit."""

import random
from dataclasses import replace

import pytest
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory
from helpers import built_in_variant, family_of, subject_and_problem

from autotune.model.device import H100
from autotune.rendering import make_variant
from autotune.space import legal_spaces


def build(source, arch):
    """The PTX, once it has been assembled into a cubin with no spills and no lost overlap."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    flags = [f"-arch={arch}", "-std=c++17", f"-I{find_nvidia_header_directory('cudart')}"]
    flags.append("--ptxas-options=--warn-on-spills")
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert b"spilled" not in log
    assert b"Performance Loss" not in log
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("wgmma", "16x512x512"), ("wgmma_split_k", "16x512x512"), ("wgmma_repacked", "511x513x512")],
)
def test_wgmma_builds_for_hopper(name, shape, layout):
    family, dtype = family_of("matmul", name), "bfloat16" if layout[1] == "n" else "float16"
    _, problem = subject_and_problem("matmul", shape, dtype, layout)
    [space] = legal_spaces([family], problem, H100)
    starts = [start for start in family.starts if start in space.configs]
    for config in random.Random(layout).sample(starts, 3):
        ptx = build(make_variant(family, problem, config, H100).source, "sm_90a")
        assert f"wgmma.mma_async.sync.aligned.m64n{config['block_n']}k16" in ptx
        assert ("multicast" in ptx) == (config["cluster"] > 1)


@pytest.mark.parametrize(
    ("arch", "layout"), [("sm_80", "nn"), ("sm_86", "nt"), ("sm_89", "tn"), ("sm_120", "tt")]
)
def test_mma_builds_for_other_gpus(arch, layout):
    smaller = replace(H100, arch=arch, shared_bytes=99 * 1024)
    for config in family_of("matmul", "mma").starts[::2]:
        variant = built_in_variant("matmul", "512x512x512", "mma", config, "bf16", layout, smaller)
        assert "mma.sync.aligned.m16n8k16" in build(variant.source, arch)


@pytest.mark.parametrize(
    ("op", "shape", "name"),
    [
        *(("matmul", "512x512x512", name) for name in ("naive", "linear", "tiled")),
        ("matmul", "512x512x512", "register_tiled"),
        *(("transpose", "512x512", name) for name in ("naive", "tiled")),
    ],
)
def test_portable_families_build_for_ampere(op, shape, name):
    variant = built_in_variant(op, shape, name, family_of(op, name).starts[0])
    assert variant.plan.entries[0] in build(variant.source, "sm_80")
