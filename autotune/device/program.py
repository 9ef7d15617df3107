"""Reads a plan into launches on any runner."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from autotune.core.device import MAX_BLOCK, MAX_GRID, MAX_STATIC_SHARED, MAX_THREADS, Device
from autotune.core.operation import Addresses
from autotune.core.plan import (
    Argument,
    CopyToSymbol,
    Launch,
    Memset,
    Plan,
    Struct,
    TensorMap,
    placed_members,
)
from autotune.core.symbolic import Expr, Size, evaluate
from autotune.core.trial import Status, VariantError
from autotune.device.protocols import Action, Dim3, Kernel, Packed, Runner, Variable

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_CODES = {4: "f", 8: "d"}

Encode = Callable[[TensorMap, int], bytes]


class Program:
    """A plan whose binary is loaded on a device."""

    def __init__(self, runner: Runner, plan: Plan, binary: bytes) -> None:
        self.plan = plan
        self._runner = runner
        self._kernels = runner.load(binary, plan.entries)
        # Only Hopper's own target allows more, so such a winner would fail in an ordinary build.
        static_shared = max(kernel.static_shared for kernel in self._kernels.values())
        if static_shared > MAX_STATIC_SHARED:
            raise VariantError(
                Status.COMPILE_ERROR,
                f"{static_shared} bytes of static shared memory exceed the limit of "
                f"{MAX_STATIC_SHARED}; more must be dynamic",
            )

    @property
    def registers(self) -> int | None:
        return max((kernel.registers or 0 for kernel in self._kernels.values()), default=0) or None

    @property
    def caveats(self) -> set[str]:
        return {kernel.caveat for kernel in self._kernels.values() if kernel.caveat}

    def bind(self, addresses: Addresses, sizes: Mapping[str, int]) -> Action:
        """Packs every step's arguments now, so that enqueueing them costs little."""
        actions = self.bind_steps(addresses, sizes)
        return lambda: [action() for action in actions]

    def bind_steps(self, addresses: Addresses, sizes: Mapping[str, int]) -> list[Action]:
        actions: list[Action] = []
        for step in self.plan.steps:
            if isinstance(step, Memset):
                target = _address_of(step.buffer, addresses)
                actions.append(
                    partial(self._runner.set_bytes, target, step.byte, sizes[step.buffer])
                )
            elif isinstance(step, CopyToSymbol):
                source, nbytes = _address_of(step.buffer, addresses), sizes[step.buffer]
                variable = self._kernels[self.plan.kernels[0]].variables[step.symbol]
                check_copy(step, nbytes, variable)
                actions.append(partial(self._runner.copy, variable.address, source, nbytes))
            else:
                actions.append(
                    bind_launch(self._runner, self._kernels[step.entry], step, addresses)
                )
        return actions


def check_copy(step: CopyToSymbol, nbytes: int, variable: Variable) -> None:
    if nbytes > variable.nbytes:
        raise _refusal(
            f"{step.buffer} has {nbytes:,} bytes, and {step.symbol} holds only {variable.nbytes:,}"
        )


class KernelLayout(Protocol):
    """What the compiler decided about a kernel."""

    @property
    def parameters(self) -> Sequence[tuple[int, int]]: ...

    @property
    def static_shared(self) -> int: ...


def bind_launch(runner: Runner, kernel: Kernel, launch: Launch, addresses: Addresses) -> Action:
    packed = pack_launch(runner.device, runner.encode_tensor_map, kernel, launch, addresses)
    return kernel.bind(packed, launch.starts_early)


def pack_launch(
    device: Device, encode: Encode, kernel: KernelLayout, launch: Launch, addresses: Addresses
) -> Packed:
    grid = _dim3("grid", launch.grid, MAX_GRID)
    block = _dim3("block", launch.block, MAX_BLOCK)
    if math.prod(block) > MAX_THREADS:
        raise _refusal(f"a block of {math.prod(block)} threads exceeds the limit of {MAX_THREADS}")
    shared, limit = evaluate(launch.shared, {}), device.shared_bytes
    if shared < 0:
        raise _refusal(f"the size of shared memory is negative: {shared}")
    if (total := shared + kernel.static_shared) > limit:
        raise _refusal(f"{total} bytes of shared memory exceed the limit of {limit}")
    if len(launch.args) != len(kernel.parameters):
        raise _refusal(
            f"{launch.entry} takes {len(kernel.parameters)} arguments, not {len(launch.args)}"
        )

    packed = bytearray(max((sum(parameter) for parameter in kernel.parameters), default=0))
    for index, (offset, size) in enumerate(kernel.parameters):
        argument = launch.args[index]
        try:
            data = _pack(encode, argument, size, addresses)
        except (KeyError, ValueError, OverflowError, struct.error):
            data = b""
        if len(data) != size:
            given = f"a struct of {len(data)} bytes" if isinstance(argument, bytes) else argument
            raise _refusal(
                f"{given} does not fit parameter {index + 1} of {launch.entry} ({size} bytes)"
            )
        packed[offset : offset + size] = data
    return Packed(grid, block, shared, bytes(packed))


def packing_code(number: float, size: int) -> str:
    """Numbers take the width of the parameter that they are passed to."""
    return (_FLOAT_CODES if isinstance(number, float) else _INTEGER_CODES)[size]


def _pack(encode: Encode, argument: Argument, size: int, addresses: Addresses) -> bytes:
    match argument:
        case str():
            return struct.pack("Q", _address_of(argument, addresses))
        case bytes():
            return argument
        case TensorMap():
            return encode(argument, _address_of(argument.buffer, addresses))
        case float() | int() | Expr():
            number = argument if isinstance(argument, float) else evaluate(argument, {})
            return struct.pack(packing_code(number, size), number)
        case Struct():
            packed = memoryview(bytearray(size))  # It refuses a member that does not fit.
            for member, offset, width in placed_members(argument, size):
                packed[offset : offset + width] = _pack(encode, member, width, addresses)
            return bytes(packed)
    return b"".join(_pack(encode, member, size // len(argument), addresses) for member in argument)


def _address_of(buffer: str, addresses: Addresses) -> int:
    if buffer not in addresses:
        raise _refusal(f"the plan names {buffer!r}, but the buffers are {', '.join(addresses)}")
    return addresses[buffer]


def _dim3(what: str, sizes: Sequence[Size], limits: Dim3) -> Dim3:
    x, y, z, *_ = *(evaluate(size, {}) for size in sizes), 1, 1, 1
    if len(sizes) > 3 or not all(1 <= s <= most for s, most in zip((x, y, z), limits, strict=True)):
        raise _refusal(f"the {what} {tuple(sizes)} is outside the limits (1, 1, 1) to {limits}")
    return x, y, z


def _refusal(message: str) -> VariantError:
    return VariantError(Status.LAUNCH_ERROR, message)
