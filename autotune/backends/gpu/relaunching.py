"""A launch whose arguments stay packed, so that repeating it only changes what has to change."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from ctypes import c_void_p

from autotune.backends.gpu import driver, hot_calls
from autotune.backends.launching import pack_launch, packing_code
from autotune.core.device import ALIGNMENT, Device
from autotune.core.plan import Launch, TensorMap, members
from autotune.core.symbolic import cdiv

_CELL_BYTES = 128  # The driver changes a tensor map only where it is aligned.


class Relaunch:
    """Not for two threads at once."""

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
        self._function = function
        self._config = driver.launch_config(*packed[:3], 0, early=launch.starts_early)
        self._stream = 0

        cells = [cdiv(size, _CELL_BYTES) * _CELL_BYTES for _, size in function.parameters]
        self._memory = ctypes.create_string_buffer(sum(cells) + _CELL_BYTES)
        base = ctypes.addressof(self._memory)
        starts = [-base % _CELL_BYTES + sum(cells[:index]) for index in range(len(cells))]
        self._table = (ctypes.c_void_p * len(cells))(*(base + start for start in starts))
        handles = map(c_void_p, (self._config.getPtr(), int(function.handle)))
        self._arguments = (*handles, self._table, None)

        self._pointers, self._maps, self._numbers = [], [], []
        for argument, start, (offset, size) in zip(
            launch.args, starts, function.parameters, strict=True
        ):
            ctypes.memmove(base + start, packed.arguments[offset : offset + size], size)
            width = size // len(members(argument))
            for at, member in zip(
                range(start, start + size, width), members(argument), strict=True
            ):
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
        if status := hot_calls.launch(*self._arguments):
            raise hot_calls.error_of(status)
