"""NVRTC: the same compiler as a library, which needs no toolkit and starts no processes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autotune.codegen.flags import NVCC_ONLY
from autotune.core.errors import AutotuneError
from autotune.core.plan import split_entries
from autotune.core.trial import VariantError
from autotune.device.gpu.nvcc import FLAGS, compile_target, flags_and_code
from autotune.device.gpu.symbols import with_markers
from autotune.device.optional_headers import compile_without_refused_headers
from autotune.device.protocols import compile_error

_INSTALL = "pip install cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt"
# Without this, some versions take a generic lambda in a kernel for host code.
_LAMBDAS_ON_DEVICE = "--device-as-default-execution-space"
_C_LIBRARY = (Path(__file__).parent / "include/c_library.h").read_bytes()
_C_NAMES = b"assert float inttypes limits math stddef stdint stdio stdlib string"
_C_HEADERS = [header for name in _C_NAMES.split() for header in (name + b".h", b"c" + name)]


@dataclass(frozen=True)
class Nvrtc:
    name: str
    target: str
    flags: tuple[str, ...]

    @staticmethod
    def find(arch: str) -> "Nvrtc":
        try:
            from cuda.bindings import nvrtc
            from cuda.pathfinder import find_nvidia_header_directory

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, RuntimeError):
            raise AutotuneError(f"NVRTC was not found: {_INSTALL}") from None
        folders = dict.fromkeys(map(find_nvidia_header_directory, ("cudart", "cccl")))
        # To keep a cache of its own it would start CUDA, in each process of the pool.
        uncached = ["--no-cache"] if (major, minor) >= (12, 9) else []
        flags = (
            *FLAGS,
            _LAMBDAS_ON_DEVICE,
            *uncached,
            *(f"-I{folder}" for folder in folders if folder),
        )
        return Nvrtc(f"nvrtc {major}.{minor}", compile_target(arch), flags)

    def cache_key(self, source: str, entries: Sequence[str]) -> str:
        return repr((self, _C_LIBRARY, with_markers(source, entries)))

    def load(self) -> None:
        with suppress(VariantError):  # A real compile will say the same.
            self.compile("__global__ void first() {}", ())

    def compile(self, source: str, entries: Sequence[str]) -> bytes:
        flags, source = flags_and_code(source)
        added = (flag for flag in flags if flag not in NVCC_ONLY)
        build = (replace(self, flags=(*self.flags, *added)) if flags else self)._build
        cubin = compile_without_refused_headers(build, with_markers(source, entries))
        # A kernel may be behind `#ifdef __NVCC__`, and then nvcc must have a turn.
        for entry in split_entries(entries)[0]:
            if entry.partition("<")[0].rpartition(":")[2].strip().encode() not in cubin:
                raise compile_error(f"NVRTC finds no kernel named {entry}")
        return cubin

    def _build(self, source: str) -> bytes:
        from cuda.bindings import nvrtc

        def read(part: str) -> bytes:
            data = bytes(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
            getattr(nvrtc, f"nvrtcGet{part}")(program, data)
            return data

        flags = [f"-arch={self.target}", *self.flags]
        headers = len(_C_HEADERS), [_C_LIBRARY] * len(_C_HEADERS), _C_HEADERS
        program: Any = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", *headers)[1]
        try:
            if nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])[0]:
                raise compile_error(read("ProgramLog").rstrip(b"\0").decode(errors="replace"))
            return read("CUBIN")
        finally:
            nvrtc.nvrtcDestroyProgram(program)
