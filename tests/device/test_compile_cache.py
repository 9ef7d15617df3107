import os
from dataclasses import replace

import pytest
from helpers import built_in_variant

from autotune.codegen.source import render
from autotune.core.trial import Recipe, VariantError
from autotune.device.compile_cache import CompileCache
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import Nvcc


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "own"))
    return CompileCache()


def test_a_truncated_entry_is_a_miss(cache):
    cache.put("key", b"binary")
    assert cache.get("key") == b"binary"
    [path] = cache.directory.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.get("key") is None


def test_trimming_keeps_what_was_used_last_and_files_of_others(cache):
    for key in "abc":
        cache.put(key, bytes(1000))
    for path in cache.directory.iterdir():
        os.utime(path, (0, 0))
    (cache.directory / "notes.txt").write_bytes(bytes(5000))
    cache.get("b")
    cache.trim(max_bytes=1500)
    assert [key for key in "abc" if cache.get(key)] == ["b"]
    assert (cache.directory / "notes.txt").exists()


def test_the_key_covers_headers_flags_architecture_and_compiler(tmp_path, monkeypatch):
    (tmp_path / "k.cu.j2").write_text('#include "k.cuh"\n')

    def key(compiler, header="// one"):
        (tmp_path / "k.cuh").write_text(header)
        return compiler.cache_key(render(Recipe(str(tmp_path / "k.cu.j2"), {})), ["k"])

    nvcc = Nvcc("nvcc", "nvcc 13.0.88", "sm_90a")
    keys = [key(nvcc), key(nvcc, "// two")]
    keys += [key(replace(nvcc, target="sm_80")), key(replace(nvcc, name="nvcc 12.9.1"))]
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    assert len({*keys, key(nvcc)}) == 5


def test_one_source_serves_every_shape():
    config = {"tile": 7, "pad": 1, "bounds_check": 1}
    small, large = (built_in_variant("matmul", s, "tiled", config) for s in ("3x4x5", "900x80x70"))
    assert small.source == large.source
    assert small.plan != large.plan


KERNEL = "__global__ void k(float* x) { *x = sqrtf(*x); }"


@pytest.fixture
def gcc():
    if "clang" in (compiler := HostCompiler.find()).name:
        pytest.skip("needs g++")
    return compiler


def test_the_cpu_devices_header_is_compiled_once_and_changes_no_binary(cache, gcc, monkeypatch):
    gcc.load()
    [header] = cache.directory.iterdir()
    built = header.stat().st_ino
    runs, run = [], HostCompiler._run
    monkeypatch.setattr(HostCompiler, "_run", lambda *a, **k: runs.append(a[1]) or run(*a, **k))
    binary = gcc.compile(KERNEL, ["k"])
    assert len(runs) == 2 and header.name in runs[1]
    assert header.stat().st_ino == built

    os.truncate(header, header.stat().st_size // 2)
    assert gcc.compile(KERNEL, ["k"]) == binary
    with pytest.raises(VariantError, match="oops"):
        gcc.compile(KERNEL.replace("sqrtf", "oops"), ["k"])
    cache.trim(max_bytes=1000)
    assert not header.exists()


def test_the_cpu_device_compiles_where_no_cache_can_be_made(cache, gcc):
    cache.directory.touch()
    assert gcc.compile(KERNEL, ["k"]).startswith(b"\x7fELF")
