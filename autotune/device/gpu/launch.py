"""The one way that a kernel is launched on a GPU: `cuLaunchKernelEx`, on packed arguments."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from typing import Any

from cuda.bindings import driver as cu

from autotune.core.device import ALIGNMENT, Device
from autotune.core.plan import Launch, TensorMap, placed_members
from autotune.core.symbolic import cdiv
from autotune.device.gpu import driver, hot_calls
from autotune.device.program import pack_launch, packing_code
from autotune.device.protocols import Packed

_CELL_BYTES = 128  # The driver changes a tensor map only where it is aligned.


class PackedLaunch:
    """All is converted once, so that enqueueing it is one call of the driver."""

    def __init__(
        self, function: driver.Function, packed: Packed, stream: int, *, early: bool
    ) -> None:
        self._function = function  # Keeps it loaded.
        self._config = _config(packed, stream, early)
        cells = [cdiv(size, _CELL_BYTES) * _CELL_BYTES for _, size in function.parameters]
        self._memory = ctypes.create_string_buffer(sum(cells) + _CELL_BYTES)
        base = ctypes.addressof(self._memory)
        self._starts = [-base % _CELL_BYTES + sum(cells[:index]) for index in range(len(cells))]
        for start, (offset, size) in zip(self._starts, function.parameters, strict=True):
            ctypes.memmove(base + start, packed.arguments[offset : offset + size], size)
        table = (c_void_p * len(cells))(*(base + start for start in self._starts))
        handles = map(c_void_p, (self._config.getPtr(), int(function.handle)))
        self._arguments = (*handles, table, None)

    def enqueue(self) -> None:
        if status := hot_calls.launch(*self._arguments):
            raise hot_calls.error_of(status)


class PatchedLaunch(PackedLaunch):
    """For a program's calls: it writes in each one's addresses, coefficients and stream.

    Not for two threads at once.
    """

    def __init__(
        self,
        device: Device,
        function: driver.Function,
        launch: Launch,
        buffers: Sequence[str],
        numbers: Mapping[str, float],
    ) -> None:
        """`numbers` shows the coefficients' names and types."""
        sample = launch.substituted({}, numbers)
        anywhere = dict.fromkeys(buffers, ALIGNMENT)
        packed = pack_launch(device, driver.encode_tensor_map, function, sample, anywhere)
        super().__init__(function, packed, 0, early=launch.starts_early)
        self._stream, base = 0, ctypes.addressof(self._memory)
        self._pointers, self._maps, self._numbers = [], [], []
        for argument, start, (_, size) in zip(
            launch.args, self._starts, function.parameters, strict=True
        ):
            for member, offset, width in placed_members(argument, size):
                at = start + offset
                if isinstance(member, TensorMap):
                    self._maps.append(
                        (c_void_p(base + at), c_void_p(), buffers.index(member.buffer))
                    )
                elif isinstance(member, str) and member in numbers:
                    self._numbers.append((packing_code(numbers[member], width), at, member))
                elif isinstance(member, str):
                    pointer = ctypes.c_uint64.from_buffer(self._memory, at)
                    self._pointers.append((pointer, buffers.index(member)))

    def __call__(self, addresses: Sequence[int], stream: int, numbers: Mapping[str, float]) -> None:
        for pointer, index in self._pointers:
            pointer.value = addresses[index]
        for tensor_map, mapped, index in self._maps:
            if mapped.value != addresses[index]:
                mapped.value = addresses[index]
                if status := hot_calls.replace_address(tensor_map, mapped):
                    mapped.value = None
                    raise hot_calls.error_of(status)
        for code, at, name in self._numbers:
            struct.pack_into(code, self._memory, at, numbers[name])
        if stream != self._stream:
            self._config.hStream = self._stream = stream
        if status := hot_calls.launch(*self._arguments):  # As `enqueue`, without a call's cost.
            raise hot_calls.error_of(status)


def _config(packed: Packed, stream: int, early: bool) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = packed.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = packed.block
    config.sharedMemBytes, config.hStream = packed.shared, stream
    if early:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    return config
