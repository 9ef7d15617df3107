"""The command that says what is installed, what is missing, and how to get it."""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import metadata

import typer

from autotune.cli import display, options
from autotune.cli.options import EXIT_BAD_INPUT
from autotune.core.errors import AutotuneError
from autotune.device.address_space import address_limit, fence_bytes
from autotune.device.backends import INSTALL_GPU_EXTRA, resolve_device
from autotune.device.compile_cache import cache_directory
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import Nvcc, find_tool
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.gpu.versions import check_driver, driver_cuda, has_driver, loadable


@dataclass(frozen=True)
class Finding:
    item: str
    ok: bool
    detail: str


def doctor(
    device: options.Device = "auto", db: options.Db = None, as_json: options.Json = False
) -> None:
    """Say what is installed, what is missing and how to get it."""
    findings = examine(device, db)
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        rows = ([f.item, "ok" if f.ok else "missing", f.detail] for f in findings)
        display.show_findings(display.console(stderr=False), rows)
    if not findings[-1].ok:
        raise typer.Exit(EXIT_BAD_INPUT)


def examine(device: str, db: str | os.PathLike[str] | None) -> list[Finding]:
    """The last finding is whether `run` can use the device."""
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "autotune": lambda: _version("autotune", "pip install ."),
        "C++ compiler": lambda: HostCompiler.find().name,
        "NVIDIA driver": _driver,
        "nvcc": lambda: loadable(Nvcc.find("")).name,
        "NVRTC": lambda: loadable(Nvrtc.find("")).name,
        "PyCUDA": lambda: _version("pycuda", INSTALL_GPU_EXTRA),
        "cuda-bindings": lambda: _version("cuda-bindings", INSTALL_GPU_EXTRA),
        "nvidia-ml-py": lambda: _version("nvidia-ml-py", INSTALL_GPU_EXTRA),
        "compute-sanitizer": lambda: find_tool("compute-sanitizer"),
        "cuBLASLt": _cublaslt,
        "Dask": lambda: _version("distributed", "pip install distributed, for several GPUs"),
        "address space": _address_space,
        "compile cache": lambda: str(cache_directory()),
        "database": lambda: _database(db),
        "device": lambda: _device(device),
    }
    findings = []
    for item, check in checks.items():
        try:
            findings.append(Finding(item, True, check()))
        except AutotuneError as problem:
            findings.append(Finding(item, False, str(problem)))
    return findings


def _version(package: str, remedy: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise AutotuneError(f"not installed: {remedy}") from None


def _driver() -> str:
    if not has_driver():
        raise AutotuneError("libcuda.so.1 was not found: install NVIDIA's driver if there is a GPU")
    if not (supported := driver_cuda()):
        raise AutotuneError("libcuda.so.1 gives no version: it may be the toolkit's stub")
    check_driver()
    return f"libcuda.so.1, for {supported}"


def _address_space() -> str:
    if limit := address_limit():
        return f"{limit / 2**30:.1f} GiB (ulimit -v), so fences are {fence_bytes(limit) >> 20} MiB"
    return "unlimited"


def _cublaslt() -> str:
    _version("cuda-pathfinder", INSTALL_GPU_EXTRA)
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return str(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError:
        raise AutotuneError(
            "not found, so winners get no vendor baseline: it comes with the CUDA toolkit, "
            "or pip install nvidia-cublas"
        ) from None


def _database(db: str | os.PathLike[str] | None) -> str:
    from autotune.store.database import Database, database_path

    path = database_path(db)
    with Database(path, create=False):
        return f"{path}{'' if path.exists() else ' (not created yet)'}"


def _device(choice: str) -> str:
    from autotune.device.session import DeviceSession

    with DeviceSession(resolve_device(choice)) as session:
        compilers = ", else ".join(toolchain.name for toolchain in session.pool.toolchains)
        return f"{session.device.name}, compiling on {session.pool.size} cores with {compilers}"
