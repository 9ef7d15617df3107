"""Whether NVIDIA's driver is there, and new enough. Importing this loads no CUDA library."""

import ctypes
from typing import NamedTuple

from autotune.core.errors import AutotuneError
from autotune.device.protocols import Toolchain


class Cuda(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"CUDA {self.major}.{self.minor}"


# It brought cuModuleEnumerateFunctions and cuFuncGetParamInfo.
OLDEST_CUDA, OLDEST_DRIVER = Cuda(12, 4), 550


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def driver_cuda() -> Cuda | None:
    """The newest that the driver supports. Asking does not start CUDA."""
    version = ctypes.c_int()
    if not has_driver() or ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version)):
        return None
    return Cuda(version.value // 1000, version.value % 1000 // 10)


def check_driver() -> None:
    if (supported := driver_cuda()) and supported < OLDEST_CUDA:
        raise AutotuneError(
            f"the NVIDIA driver is too old: it supports {supported}, and autotune needs "
            f"{OLDEST_CUDA} (driver {OLDEST_DRIVER}) or later"
        )


def loadable(compiler: Toolchain) -> Toolchain:
    """A driver loads the binaries of any compiler of its own major version, or of an older one."""
    major = int(compiler.name.split()[1].partition(".")[0])
    if (supported := driver_cuda()) and supported.major < major:
        raise AutotuneError(
            f"the NVIDIA driver is too old for {compiler.name}: it supports {supported}; "
            f"update it, or use a compiler of CUDA {supported.major}"
        )
    return compiler
