"""Compiles the families for real GPUs with NVRTC, which needs neither a GPU nor a toolkit."""

import pytest
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory
from helpers import built_in_variant, family_of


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


@pytest.mark.parametrize(("index", "config"), list(enumerate(family_of("matmul", "wgmma").starts)))
def test_wgmma_builds_for_hopper(index, config):
    dtype, layout = ["bfloat16", "float16"][index % 2], ["nn", "nt", "tn", "tt"][index % 4]
    ptx = build(
        built_in_variant("matmul", "512x512x512", "wgmma", config, dtype, layout).source, "sm_90a"
    )
    assert f"wgmma.mma_async.sync.aligned.m64n{config['block_n']}k16" in ptx
    assert ("multicast" in ptx) == (config["cluster"] > 1)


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
