"""Compiles for a GPU without one."""

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory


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
