"""Compiles CUDA sources with the host's C++ compiler, against the headers in `include/`."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from autotune.core.device import H100
from autotune.core.errors import AutotuneError
from autotune.core.plan import qualified, split_entries
from autotune.core.trial import VariantError
from autotune.device.compile_cache import CompileCache
from autotune.device.cpu import rewrite
from autotune.device.cpu.unsupported import name_limit
from autotune.device.optional_headers import compile_without_refused_headers
from autotune.device.protocols import compile_error

INCLUDE = Path(__file__).with_name("include")
FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-w"),
    # Kernels pun types and let integers wrap, and nvcc lets them.
    *("-fno-strict-aliasing", "-fwrapv"),
    # A GPU faults on a misaligned vector access, so the CPU device does too.
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
)
# Only the shared memory that the entries can reach counts as theirs.
_KERNEL_FLAGS = (
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    "-Wl,--gc-sections",
)
# GCC would take shared memory that is never written for zeros, and drop what is never read.
_GCC_FLAGS = ("-fno-ipa-reference-addressable",)
# Reading the standard libraries would double a small kernel's compile. The scheduler loads them.
_WITHOUT_LIBRARIES = ("-nodefaultlibs", "-lgcc")
_PRELUDE = INCLUDE / "cuda_on_cpu.h"

# As `__CUDA_ARCH__` is taken to be, in turn, until a source compiles. 0 leaves it undefined.
_ARCHITECTURES = (H100.generation * 10, 700, 0)
_ARCH_TEST = re.compile(r"\b__(?:CUDA_ARCH|CUDACC|NVCC)\w*__\b|\b__CUDA_ARCH_FEAT")
_ARCH_COMPARISON = re.compile(
    r"__CUDA_ARCH__[\s)]*[<>=!]|[<>=][\s(]*__CUDA_ARCH__|__CUDA_ARCH_FEAT"
)
_SECTION = re.compile(r'(?m)^(#line \d+ "(.*)"\n)((?:(?!#line ).*\n)*)')


def cuda_macros(arch: int = _ARCHITECTURES[0]) -> list[str]:
    """What nvcc defines when it compiles device code."""
    macros = [f"__CUDA_ARCH__={arch}", "__CUDACC__", "__NVCC__", "CUDART_VERSION=13000"]
    macros += ["__CUDACC_VER_MAJOR__=13", "__CUDACC_VER_MINOR__=0"]
    macros += ["__CUDA_ARCH_FEAT_SM90_ALL"] * (arch == 900)
    return [f"-D{macro}" for macro in macros] if arch else []


@dataclass(frozen=True)
class HostCompiler:
    command: tuple[str, ...]
    name: str
    extra_flags: tuple[str, ...] = ()

    @staticmethod
    def find() -> "HostCompiler":
        command = tuple(shlex.split(os.environ.get("CXX") or "c++"))
        if shutil.which(command[0]) is None:
            raise AutotuneError(
                f"the CPU device needs a C++ compiler, and {command[0]} was not found: "
                "install g++, or set CXX"
            )
        banner = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout
        return HostCompiler(command, banner.partition("\n")[0])

    def cache_key(self, source: str, entries: Sequence[str]) -> str:
        return repr((self, os.uname().machine, _own_digest(), source, tuple(entries)))

    def load(self) -> None:
        self._for_kernels(_ARCHITECTURES[0])._precompiled_prelude()

    def compile(self, source: str, entries: Sequence[str]) -> bytes:
        """Takes the branches that an H100 would. If they do not compile, others, with a caveat."""
        source = _SECTION.sub(_portable_if_ours, source)
        failures: list[VariantError] = []
        for arch in _ARCHITECTURES if _ARCH_TEST.search(source) else _ARCHITECTURES[:1]:
            compiler = self._for_kernels(arch)
            exports = _exports(entries, _caveat(source, arch, failures))
            try:
                return compile_without_refused_headers(compiler._build_cuda, source + exports)
            except VariantError as failure:
                failures.append(failure)
        raise name_limit(failures[0], source)

    def build(self, cpp: str) -> bytes:
        """A shared library that brings the standard ones with it."""
        return self._run(cpp, "-Wl,--no-as-needed", "-xc++")

    @property
    def _is_gcc(self) -> bool:
        return "clang" not in self.name

    def _for_kernels(self, arch: int) -> "HostCompiler":
        flags = (*self.extra_flags, *_KERNEL_FLAGS, *cuda_macros(arch))
        return replace(self, extra_flags=flags + _GCC_FLAGS * self._is_gcc)

    def _build_cuda(self, source: str) -> bytes:
        if header := self._precompiled_prelude():
            # A damaged header must not be blamed on the variant, so a failure is checked without.
            with suppress(VariantError):
                options = ("-fpch-preprocess", "-include", str(header.with_suffix("")))
                return self._rewrite_and_build(f"\n{source}", *options)
        return self._rewrite_and_build(f'#include "{_PRELUDE.name}"\n{source}')

    def _precompiled_prelude(self) -> Path | None:
        """Parsing the C++ library's headers would take longer than most kernels do."""
        if self._is_gcc:
            build = partial(self._run, "", "-c", "-xc++-header", file=str(_PRELUDE))
            with suppress(OSError, VariantError):
                return CompileCache().precompiled_header(self.cache_key(_PRELUDE.name, ()), build)
        return None

    def _rewrite_and_build(self, source: str, *options: str) -> bytes:
        text = self._run(source, *options, "-E", "-xc++").decode(errors="replace")
        return self._run(rewrite.rewrite(text), "-xc++-cpp-output", last=_WITHOUT_LIBRARIES)

    def _run(self, text: str, *options: str, file: str = "-", last: Sequence[str] = ()) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "output")
            flags = (*FLAGS, *self.extra_flags, f"-I{INCLUDE}", *options)
            run = subprocess.run(
                [*self.command, *flags, file, *last, "-o", str(output)],
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
            if run.returncode:
                raise compile_error(run.stderr)
            return output.read_bytes()


def _portable_if_ours(section: re.Match[str]) -> str:
    """Our own headers have a branch without PTX, which is there for this device."""
    marker, name, text = section.groups()
    is_ours = "__CUDA_ARCH__" in text and text.strip() in _shared_headers().get(name, "")
    return marker + text.replace("__CUDA_ARCH__", "CUDA_ON_CPU_NO_ARCH") if is_ours else section[0]


def _caveat(source: str, arch: int, failures: Sequence[VariantError]) -> str:
    if failures:
        instead = f"that for sm_{arch // 10}" if arch else "the host's"
        reason = failures[0].message.partition("\n")[0]
        return f"the branch for {H100.arch} was not checked, only {instead}: {reason}"
    if _ARCH_COMPARISON.search(source):
        return f"the kernel depends on __CUDA_ARCH__, and was checked only as {H100.arch}"
    return ""


def _exports(entries: Sequence[str], caveat: str) -> str:
    kernels, variables = (map(qualified, names) for names in split_entries(entries))
    values = {f"entry_{i}": f"cuda_on_cpu::entry<{name}>()" for i, name in enumerate(kernels)}
    for index, name in enumerate(variables):
        values[f"variable_{index}"] = f"cuda_on_cpu::Variable{{&{name}, sizeof({name})}}"
    values["caveat"] = json.dumps(caveat.encode("ascii", "replace").decode())
    return '\n#line 1 "entry points"\n' + "".join(
        f"CUDA_ON_CPU_EXPORT autotune_{name} = {value};\n" for name, value in values.items()
    )


@cache
def _shared_headers() -> dict[str, str]:
    headers = (files("autotune.templates") / "include").iterdir()
    return {h.name: h.read_text().replace("#pragma once", "") for h in headers if h.is_file()}


@cache
def _own_digest() -> str:
    """Of everything here that shapes a binary."""
    paths = [*sorted(INCLUDE.rglob("*.h")), Path(__file__), Path(rewrite.__file__)]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
