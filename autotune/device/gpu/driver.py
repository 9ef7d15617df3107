"""The parts of the driver API that PyCUDA lacks, through cuda-bindings."""

import ctypes
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from autotune.core.device import Device
from autotune.core.plan import TensorMap
from autotune.core.symbolic import cdiv, evaluate
from autotune.core.trial import Status, VariantError
from autotune.device.address_space import fence_bytes
from autotune.device.gpu.symbols import find_symbol, variable_symbols
from autotune.device.protocols import Action, Region, Variable

FENCE_BYTES = fence_bytes(2**36)  # Unless addresses are limited, no 32-bit index gets past it.

_ELEMENT_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}


class DriverError(Exception):
    """The message names the driver's status."""


def checked(returned: Sequence[Any]) -> Any:
    status, *values = returned
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(status.name)
    return values[0] if len(values) == 1 else values


def sticky_error() -> str | None:
    """The name of the fault that has poisoned this context, if one has."""
    (status,) = cu.cuCtxSynchronize()
    return None if status == cu.CUresult.CUDA_SUCCESS else str(status.name)


def allocate_fenced(ordinal: int, nbytes: int) -> Region:
    memory = cu.CUmemAllocationProp()
    memory.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access = cu.CUmemAccessDesc()
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (memory.location, access.location):
        location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        location.id = ordinal
    least = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    page: int = checked(cu.cuMemGetAllocationGranularity(memory, least))
    size = cdiv(max(nbytes, 1), page) * page

    base = int(checked(cu.cuMemAddressReserve(size + 2 * FENCE_BYTES, 0, 0, 0)))
    region = Region(base + FENCE_BYTES, size)
    weakref.finalize(region, _free_fenced, base, size)
    physical = checked(cu.cuMemCreate(size, memory, 0))
    try:
        checked(cu.cuMemMap(region.address, size, 0, physical, 0))
    finally:
        cu.cuMemRelease(physical)  # The mapping keeps it alive.
    checked(cu.cuMemSetAccess(region.address, size, [access], 1))
    return region


def _free_fenced(base: int, size: int) -> None:
    cu.cuCtxSynchronize()  # Unmapping does not wait for kernels that still use the memory.
    cu.cuMemUnmap(base + FENCE_BYTES, size)
    cu.cuMemAddressFree(base, size + 2 * FENCE_BYTES)


def copy(target: int, source: int, nbytes: int, stream: int) -> None:
    """Between any two kinds of memory."""
    checked(cu.cuMemcpyAsync(target, source, nbytes, stream))


def prefetch(address: int, nbytes: int, stream: int, *, to_host: bool) -> None:
    """Moves managed pages to the host, or to the current context's device."""
    location, kind = cu.CUmemLocation(), "HOST" if to_host else "DEVICE"
    location.type = getattr(cu.CUmemLocationType, f"CU_MEM_LOCATION_TYPE_{kind}")
    location.id = int(checked(cu.cuCtxGetDevice()))
    # CUDA 13 gave this form the plain name.
    function = getattr(cu, "cuMemPrefetchAsync_v2", cu.cuMemPrefetchAsync)
    checked(function(address, nbytes, location, 0, stream))


class Module:
    """A loaded cubin. PyCUDA's own hides the handles that `cuLaunchKernelEx` needs."""

    def __init__(self, cubin: bytes) -> None:
        self._cubin = cubin
        self.handle = checked(cu.cuModuleLoadData(cubin))
        weakref.finalize(self, cu.cuModuleUnload, self.handle)
        count = checked(cu.cuModuleGetFunctionCount(self.handle))
        functions = checked(cu.cuModuleEnumerateFunctions(count, self.handle)) if count else []
        self.symbols = [checked(cu.cuFuncGetName(function)).decode() for function in functions]

    def variable(self, name: str) -> Variable:
        for symbol in variable_symbols(name, self._cubin):
            status, address, nbytes = cu.cuModuleGetGlobal(self.handle, symbol.encode())
            if status != cu.CUresult.CUDA_ERROR_NOT_FOUND:
                checked([status])
                return Variable(int(address), nbytes)
        raise VariantError(
            Status.COMPILE_ERROR, f"the source has no __constant__ or __device__ variable {name}"
        )


class Function:
    def __init__(self, module: Module, entry: str, device: Device) -> None:
        """It may use all of the device's shared memory."""
        self._module = module  # Keeps it loaded.
        symbol = find_symbol(entry, module.symbols)
        self.handle = checked(cu.cuModuleGetFunction(module.handle, symbol.encode()))
        # Offsets cannot be guessed: a tensor map lies at offset 112 even as the first parameter.
        self.parameters = _parameters(self.handle)
        self.static_shared = self._attribute("SHARED_SIZE_BYTES")
        self.registers = self._attribute("NUM_REGS")
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuFuncSetAttribute(self.handle, limit, device.shared_bytes - self.static_shared))

    def _attribute(self, name: str) -> int:
        which = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(checked(cu.cuFuncGetAttribute(which, self.handle)))


def _parameters(function: Any) -> list[tuple[int, int]]:
    answers = (cu.cuFuncGetParamInfo(function, index) for index in itertools.count())
    known = itertools.takewhile(lambda answer: answer[0] == cu.CUresult.CUDA_SUCCESS, answers)
    return [(offset, size) for _, offset, size in known]


def encode_tensor_map(tensor_map: TensorMap, address: int) -> bytes:
    extents = [evaluate(size, {}) for size in reversed(tensor_map.shape)]
    given = [evaluate(stride, {}) for stride in reversed(tensor_map.strides or ())]
    strides = given or itertools.accumulate(extents[:-1], int.__mul__)
    element, swizzle = _ELEMENT_TYPES[tensor_map.element_bytes], _SWIZZLES[tensor_map.swizzle_bytes]
    element = "TFLOAT32" if tensor_map.rounds_to_tf32 else element
    encoded = checked(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(extents),
            address,
            [cu.cuuint64_t(extent) for extent in extents],
            [cu.cuuint64_t(stride * tensor_map.element_bytes) for stride in strides],
            [cu.cuuint32_t(evaluate(size, {})) for size in reversed(tensor_map.box)],
            [cu.cuuint32_t(1) for _ in extents],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), 128)


class Graph:
    """Whatever `action` enqueues on a stream, captured so that one call launches all of it."""

    def __init__(self, stream: int, action: Action) -> None:
        self._stream = stream
        self._action = action  # Keeps the kernels that it launches loaded.
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cu.cuStreamBeginCapture(stream, relaxed))
        try:
            action()
        finally:
            captured = cu.cuStreamEndCapture(stream)
        graph = checked(captured)
        self._executable = checked(cu.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, cu.cuGraphExecDestroy, self._executable)
        checked(cu.cuGraphDestroy(graph))
        checked(cu.cuGraphUpload(self._executable, stream))

    def __call__(self) -> None:
        checked(cu.cuGraphLaunch(self._executable, self._stream))
