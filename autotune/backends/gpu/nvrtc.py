"""NVRTC: the same compiler as a library, which needs no toolkit and starts no processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.backends.base import compile_error
from autotune.backends.gpu.compiler import FLAGS, compile_target
from autotune.errors import AutotuneError

_INSTALL = "pip install cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt"


@dataclass(frozen=True)
class Nvrtc:
    name: str
    target: str
    include_dirs: tuple[str, ...]

    @staticmethod
    def find(arch: str) -> "Nvrtc":
        try:
            from cuda.bindings import nvrtc
            from cuda.pathfinder import find_nvidia_header_directory

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, RuntimeError):
            raise AutotuneError(f"NVRTC was not found: {_INSTALL}") from None
        folders = dict.fromkeys(map(find_nvidia_header_directory, ("cudart", "cccl")))
        return Nvrtc(f"nvrtc {major}.{minor}", compile_target(arch), tuple(filter(None, folders)))

    def cache_key(self, source: str, entries: Sequence[str]) -> str:
        return repr((self, FLAGS, source))

    def compile(self, source: str, entries: Sequence[str]) -> bytes:
        from cuda.bindings import nvrtc

        def read(part: str) -> bytes:
            data = bytes(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
            getattr(nvrtc, f"nvrtcGet{part}")(program, data)
            return data

        flags = [f"-arch={self.target}", *FLAGS, *(f"-I{folder}" for folder in self.include_dirs)]
        program: Any = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])[1]
        try:
            if nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])[0]:
                raise compile_error(read("ProgramLog").rstrip(b"\0").decode(errors="replace"))
            return read("CUBIN")
        finally:
            nvrtc.nvrtcDestroyProgram(program)
