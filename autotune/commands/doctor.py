"""`doctor`: what is installed, what is missing, and how to get it."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from autotune.backends.address_space import address_limit, fence_bytes
from autotune.backends.cpu.compiler import HostCompiler
from autotune.backends.gpu.compiler import Nvcc
from autotune.backends.gpu.nvrtc import Nvrtc
from autotune.backends.gpu.versions import check_driver, driver_cuda, has_driver, loadable
from autotune.backends.selection import INSTALL_GPU_EXTRA, resolve_device
from autotune.compiling.cache import cache_directory
from autotune.core.errors import AutotuneError
from autotune.store.database import Database, database_path
from autotune.tuning.lab import Lab
from autotune.tuning.sanitizers import find_compute_sanitizer


@dataclass(frozen=True)
class Finding:
    item: str
    ok: bool
    detail: str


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
        "compute-sanitizer": find_compute_sanitizer,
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
    path = database_path(db)
    with Database(path, create=False):
        return f"{path}{'' if path.exists() else ' (not created yet)'}"


def _device(choice: str) -> str:
    with Lab(resolve_device(choice)) as lab:
        return f"{lab.device.name}, compiling on {lab.pool.size} cores"
