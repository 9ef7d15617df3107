"""The driver's functions that every call of a tuned kernel makes.

They take plain addresses and return a plain status. cuda-bindings converts each argument and wraps
each result, which adds up to microseconds.
"""

import ctypes
from ctypes import c_size_t, c_void_p
from typing import Any

from cuda.bindings import driver as cu

from autotune.device.gpu.driver import DriverError

_DRIVER = ctypes.CDLL("libcuda.so.1")
_NEVER_WAITS = ctypes.PyDLL("libcuda.so.1")  # Its calls keep the interpreter's lock.

# Given ctypes' own objects, these convert nothing.
launch: Any = _DRIVER.cuLaunchKernelEx
replace_address: Any = _NEVER_WAITS.cuTensorMapReplaceAddress
_get_current: Any = _NEVER_WAITS.cuCtxGetCurrent
_allocate: Any = _DRIVER.cuMemAllocFromPoolAsync
_free: Any = _DRIVER.cuMemFreeAsync


def current_context() -> int | None:
    handle = c_void_p()
    _get_current(ctypes.byref(handle))
    return handle.value


def allocate(nbytes: int, pool: c_void_p, stream: int) -> int:
    address = c_void_p()
    if status := _allocate(ctypes.byref(address), c_size_t(nbytes), pool, c_void_p(stream)):
        raise error_of(status)
    return address.value or 0


def free(address: int, stream: int) -> None:
    if status := _free(c_void_p(address), c_void_p(stream)):
        raise error_of(status)


def error_of(status: int) -> DriverError:
    result = cu.CUresult(status)
    return DriverError(f"{result.name}: {cu.cuGetErrorString(result)[1].decode()}")
