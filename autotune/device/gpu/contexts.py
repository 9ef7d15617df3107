"""Contexts, streams and memory that belong to someone else's program."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_void_p
from typing import Any

from cuda.bindings import driver as cu

from autotune.core.device import Device, with_peaks
from autotune.core.errors import AutotuneError
from autotune.device.address_space import limit_note, share_of_limit
from autotune.device.gpu import hot_calls
from autotune.device.gpu.driver import DriverError, checked

# Freed workspaces up to this size stay in the pool, where the next call finds them at no cost.
_POOL_KEEPS_BYTES = 2**30
_ORDINAL = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def describe(ordinal: int) -> Device:
    def attribute(name: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(which, card)))

    card = checked(cu.cuDeviceGet(ordinal))
    device = Device(
        name=checked(cu.cuDeviceGetName(256, card)).partition(b"\0")[0].decode(),
        arch="sm_{}{}".format(*(attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=int(checked(cu.cuDeviceTotalMem(card))),
    )
    if attribute("INTEGRATED"):  # Its memory is the host's, whose clock the driver may not know.
        return device
    with suppress(DriverError):  # A card is of use without its rates.
        memory = attribute("MEMORY_CLOCK_RATE"), attribute("GLOBAL_MEMORY_BUS_WIDTH")
        return with_peaks(device, *memory)
    return device


def place_of(address: int) -> tuple[int, int]:
    """The GPU that holds this memory, and the current context's id if that is on the same GPU."""
    status, ordinal = cu.cuPointerGetAttribute(_ORDINAL, address)
    if status and address:
        raise AutotuneError(f"an array's memory is on no GPU ({status.name})")
    no_context, current = cu.cuCtxGetDevice()
    if no_context or (address and int(current) != ordinal):
        return ordinal or 0, 0
    return int(current), int(checked(cu.cuCtxGetId(0)))


class Context:
    def __init__(self, ordinal: int, *, primary: bool) -> None:
        """The primary context is the one that PyTorch and CuPy use; otherwise, the current one."""
        try:
            checked(cu.cuInit(0))
            self.device = describe(ordinal)
            found = cu.cuDevicePrimaryCtxRetain(ordinal) if primary else cu.cuCtxGetCurrent()
            self.handle = checked(found)
            with self.entered():
                self._pool = c_void_p(int(_create_pool(ordinal)))
        except DriverError as error:
            raise AutotuneError(f"cannot open cuda:{ordinal} ({error}){limit_note()}") from None

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Inside, setting things up does not disturb a graph that the caller is capturing."""
        checked(cu.cuCtxPushCurrent(self.handle))
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield
        finally:
            cu.cuThreadExchangeStreamCaptureMode(mode)
            cu.cuCtxPopCurrent()

    def order_streams(self, first: Collection[int], then: Collection[int]) -> None:
        """Later work on `then` waits for all that `first` have been given. The host does not."""
        try:
            with self.entered():  # An event must be of the same context as its stream.
                event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
                try:
                    for earlier in first:
                        checked(cu.cuEventRecord(event, earlier))
                        for later in then:
                            checked(cu.cuStreamWaitEvent(later, event, 0))
                finally:
                    cu.cuEventDestroy(event)
        except DriverError as error:
            raise AutotuneError(f"cannot wait for an array's stream ({error})") from None

    def allocate(self, nbytes: int, stream: int) -> int:
        """In stream order, so no other stream has it meanwhile, and a graph gets its own."""
        return hot_calls.allocate(nbytes, self._pool, stream)

    def free(self, address: int, stream: int) -> None:
        hot_calls.free(address, stream)


def _create_pool(ordinal: int) -> Any:
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    # By default, a pool reserves addresses for more than all of the card's memory.
    properties.maxSize = share_of_limit(4) or 0
    pool = checked(cu.cuMemPoolCreate(properties))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    checked(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES)))
    return pool
