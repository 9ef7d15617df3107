"""nvcc, driven by PyCUDA."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from autotune.codegen.flags import split_pragma
from autotune.core.errors import AutotuneError
from autotune.device.gpu.symbols import with_markers
from autotune.device.protocols import compile_error

FLAGS = ("-std=c++17", "-lineinfo")
# nvcc adds the flags in these variables to its own.
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def compile_target(arch: str) -> str:
    """Hopper's own instructions exist only in the `a` target."""
    return "sm_90a" if arch == "sm_90" else arch


def flags_and_code(source: str) -> tuple[tuple[str, ...], str]:
    """A source that asks for a flag which we do not pass on fails to compile."""
    try:
        return split_pragma(source)
    except AutotuneError as refusal:
        raise compile_error(str(refusal)) from None


def _toolkit() -> Path:
    return Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def toolkit_headers() -> list[Path]:
    """The folders that nvcc may search by itself."""
    nvcc = shutil.which("nvcc")
    homes = [*([Path(nvcc).resolve().parent.parent] if nvcc else []), _toolkit()]
    return [home / folder for home in homes for folder in ("include", "include/cccl")]


def find_tool(name: str) -> str:
    path = shutil.which(name) or shutil.which(str(_toolkit() / "bin" / name))
    if path is None:
        raise AutotuneError(f"{name} was not found: install the CUDA toolkit, or set CUDA_HOME")
    return path


@dataclass(frozen=True)
class Nvcc:
    path: str
    name: str
    target: str

    @staticmethod
    def find(arch: str) -> "Nvcc":
        path = find_tool("nvcc")
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        version = re.search(r"V(\d[\d.]*)", banner)
        if version is None:
            raise AutotuneError(f"{path} does not report its version; is the toolkit complete?")
        return Nvcc(path, f"nvcc {version[1]}", compile_target(arch))

    def cache_key(self, source: str, entries: Sequence[str]) -> str:
        extra_flags = [os.environ.get(variable) for variable in _FLAG_VARIABLES]
        return repr((self.name, self.target, FLAGS, extra_flags, with_markers(source, entries)))

    def load(self) -> None:
        for module in ("pycuda.compiler", "pycuda.driver"):
            import_module(module)

    def compile(self, source: str, entries: Sequence[str]) -> bytes:
        flags, source = flags_and_code(source)

        from pycuda import compiler, driver

        try:
            cubin: bytes = compiler.compile(
                with_markers(source, entries),
                nvcc=self.path,
                options=[*FLAGS, *flags],
                arch=self.target,
                no_extern_c=True,
                cache_dir=False,
            )
        except driver.CompileError as error:
            raise compile_error(f"{error.stderr or ''}{error.stdout or ''}") from None
        return cubin
