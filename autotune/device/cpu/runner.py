"""Runs kernels on the host, through the block scheduler in `scheduler.cpp`."""

import _ctypes
import contextlib
import ctypes
import mmap
import os
import platform
import signal
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from ctypes import byref, c_size_t, c_uint, c_void_p
from functools import cache, partial
from pathlib import Path

import numpy as np

from autotune.core.device import H100, Device
from autotune.core.errors import AutotuneError
from autotune.core.plan import TensorMap, split_entries
from autotune.core.symbolic import cdiv
from autotune.core.trial import Status, VariantError
from autotune.device.address_space import fence_bytes, limit_note
from autotune.device.compile_cache import CompileCache
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.protocols import (
    Action,
    Dim3,
    FaultError,
    Kernel,
    MisalignedError,
    Region,
    Variable,
)

FENCE_BYTES = fence_bytes(2**34)
# As in scheduler.h.
_MAX_PARAMETERS, _PARAMETER_SLOT = 64, 256
# Held to load the scheduler, and to use it: it runs one grid at a time.
_SCHEDULER_LOCK = threading.Lock()


class _EntryPoint(ctypes.Structure):
    _fields_ = (("invoke", c_void_p), ("count", c_size_t), ("sizes", c_size_t * _MAX_PARAMETERS))


def describe_cpu() -> Device:
    return Device(
        name=f"CPU ({platform.machine()})",
        arch="cpu",
        sm_count=1,
        shared_bytes=H100.shared_bytes,
        l2_bytes=0,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE,
    )


class CpuRunner:
    stream_handle = 0

    def __init__(self) -> None:
        self.device = describe_cpu()
        with _SCHEDULER_LOCK:
            self._scheduler = _load_scheduler()
        self._regions = weakref.WeakSet[Region]()
        self._backwards = False

    def allocate(self, nbytes: int) -> Region:
        size = cdiv(max(nbytes, 1), mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            reserved = mmap.mmap(-1, size + 2 * FENCE_BYTES, flags=mmap.MAP_PRIVATE, prot=0)
        except OSError:
            raise MemoryError(f"cannot allocate {nbytes:,} bytes{limit_note()}") from None
        region = Region(np.frombuffer(reserved, np.uint8).ctypes.data + FENCE_BYTES, size)
        weakref.finalize(region, reserved.close)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        if ctypes.CDLL(None).mprotect(c_void_p(region.address), c_size_t(size), access):
            raise MemoryError(f"cannot allocate {nbytes:,} bytes")
        self._regions.add(region)
        return region

    def set_bytes(self, address: int, byte: int, nbytes: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def upload(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def download(self, address: int, nbytes: int) -> bytes:
        return ctypes.string_at(address, nbytes)

    def load(self, binary: bytes, entries: Sequence[str]) -> Mapping[str, Kernel]:
        try:
            library = _load_library(binary)
        except OSError as error:  # A function that is declared but not defined.
            raise VariantError(Status.COMPILE_ERROR, str(error).partition(": ")[2]) from None
        kernels, symbols = split_entries(entries)
        variables = {
            symbol: Variable(*(c_size_t * 2).in_dll(library, f"autotune_variable_{index}"))
            for index, symbol in enumerate(symbols)
        }
        return {name: self._kernel(library, index, variables) for index, name in enumerate(kernels)}

    def _kernel(
        self, library: ctypes.CDLL, index: int, variables: Mapping[str, Variable]
    ) -> Kernel:
        name = f"autotune_entry_{index}"
        entry = _EntryPoint.in_dll(library, name)
        static_shared = self._scheduler.static_shared_bytes(byref(entry))

        def launch(grid: Dim3, block: Dim3, shared: int, arguments: bytes) -> None:
            geometry, address = (c_uint * 6)(*grid, *block), c_size_t()
            # Naming the library here keeps it loaded for as long as the kernel is held.
            target = byref(_EntryPoint.in_dll(library, name))
            run, order = self._scheduler.run_grid, self._backwards
            with _SCHEDULER_LOCK:
                caught = run(target, geometry, c_size_t(shared), arguments, order, byref(address))
                if caught < 0:
                    reason = ctypes.string_at(self._scheduler.refusal).decode()
                    raise VariantError(Status.LAUNCH_ERROR, reason)
            if caught:
                raise self._explain(signal.Signals(caught), address.value)

        sizes = entry.sizes[: entry.count]
        parameters = [(slot * _PARAMETER_SLOT, size) for slot, size in enumerate(sizes)]
        caveat = ctypes.c_char_p.in_dll(library, "autotune_caveat").value or b""
        return Kernel(
            parameters,
            lambda packed, _: partial(launch, *packed),
            static_shared,
            None,
            caveat.decode(),
            variables,
        )

    def _explain(self, caught: signal.Signals, address: int) -> FaultError:
        if caught in (signal.SIGILL, signal.SIGTRAP):
            return MisalignedError(Status.CRASHED, f"made a misaligned access ({caught.name})")
        if any(-FENCE_BYTES <= address - r.address < r.nbytes + FENCE_BYTES for r in self._regions):
            return FaultError(
                Status.OUT_OF_BOUNDS, f"read or wrote outside its buffers ({caught.name})"
            )
        return FaultError(Status.CRASHED, f"the kernel faulted ({caught.name})")

    def encode_tensor_map(self, tensor_map: TensorMap, address: int) -> bytes:
        raise VariantError(Status.LAUNCH_ERROR, "the CPU device has no tensor maps")

    def order_threads(self, backwards: bool) -> None:
        self._backwards = backwards

    def record(self, action: Action) -> Action:
        return action

    def time(self, actions: Sequence[Action]) -> list[float]:
        times = []
        for action in actions:
            start = time.perf_counter()
            action()
            times.append((time.perf_counter() - start) * 1e6)
        return times

    def count_other_processes(self) -> int:
        return 0  # Its times make no claim that they could spoil.

    def read_joules(self) -> float:
        raise AutotuneError("--objective energy needs a GPU: it reads the card's own counter")

    def translating_faults(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()


@cache
def _load_scheduler() -> ctypes.CDLL:
    """Once for the process: every kernel's barriers link to the first copy that was loaded."""
    compiler, binaries = HostCompiler.find(), CompileCache()
    source = Path(__file__).with_name("scheduler.cpp").read_text()
    key = compiler.cache_key(source, ())
    binary = binaries.get(key)
    if binary is None:
        binary = compiler.build(source)
        binaries.put(key, binary)
    scheduler = _load_library(binary, ctypes.RTLD_GLOBAL)
    scheduler.static_shared_bytes.restype = c_size_t
    return scheduler


def _load_library(binary: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    file = tempfile.NamedTemporaryFile(suffix=".so")  # noqa: SIM115
    file.write(binary)
    file.flush()
    library = ctypes.CDLL(file.name, mode)
    weakref.finalize(library, file.close)  # Until then, a sanitizer may want its line numbers.
    weakref.finalize(library, _ctypes.dlclose, library._handle)
    return library
