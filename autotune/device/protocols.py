"""What the measuring code needs from a device, whichever kind it is."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.plan import TensorMap
from autotune.core.trial import Status, VariantError

Action: TypeAlias = Callable[[], object]
"""Enqueues work on the device."""
Dim3: TypeAlias = tuple[int, int, int]

_MAX_DIAGNOSTIC_LINES = 20


class FaultError(VariantError):
    """A failure that leaves the process unfit to measure anything else."""


class MisalignedError(FaultError):
    """A wide access to an address that is not a multiple of its width."""


def compile_error(diagnostics: str) -> VariantError:
    """Quotes the compiler from its first error on, so that the message's first line says it."""
    if "No space left on device" in diagnostics:  # No fault of the variant's.
        raise AutotuneError("the compiler has no space left for its files; TMPDIR moves them")
    lines = [line for line in diagnostics.splitlines() if line.strip()]
    first = next((i for i, line in enumerate(lines) if re.search("error|Error:|fatal", line)), 0)
    quoted = lines[first : first + _MAX_DIAGNOSTIC_LINES]
    return VariantError(Status.COMPILE_ERROR, "\n".join(quoted) or "the compiler failed silently")


class Toolchain(Protocol):
    @property
    def name(self) -> str:
        """The compiler and its version, as stored with each trial."""

    def cache_key(self, source: str, entries: Sequence[str]) -> str:
        """Covers everything that the binary depends on."""

    def load(self) -> None:
        """Does ahead whatever would slow a process's first compile."""

    def compile(self, source: str, entries: Sequence[str]) -> bytes:
        """Raises `VariantError`."""


@dataclass(frozen=True, eq=False)
class Region:
    """Device memory with unmapped pages far around it. Freed when this object is."""

    address: int
    nbytes: int


class Variable(NamedTuple):
    """A `__constant__` or `__device__` one."""

    address: int
    nbytes: int


class Packed(NamedTuple):
    grid: Dim3
    block: Dim3
    shared: int
    arguments: bytes


@dataclass(frozen=True)
class Kernel:
    parameters: Sequence[tuple[int, int]]
    """The offset and size of each parameter in the packed arguments."""
    bind: Callable[[Packed, bool], Action]
    """Takes `Launch.starts_early` too, which a device may ignore."""
    static_shared: int
    registers: int | None = None
    caveat: str = ""
    """What a pass on this device leaves unchecked."""
    variables: Mapping[str, Variable] = field(default_factory=dict)
    """Those of its binary that were among the entries."""


class Runner(Protocol):
    """A device and one in-order stream on it."""

    device: Device
    stream_handle: int

    def allocate(self, nbytes: int) -> Region:
        """At least `nbytes`: the region ends where its last page does."""

    def set_bytes(self, address: int, byte: int, nbytes: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    def upload(self, address: int, data: bytes) -> None: ...

    def download(self, address: int, nbytes: int) -> bytes:
        """Waits for all work that was enqueued before."""

    def load(self, binary: bytes, entries: Sequence[str]) -> Mapping[str, Kernel]:
        """The kernels among a plan's entries."""

    def encode_tensor_map(self, tensor_map: TensorMap, address: int) -> bytes: ...

    def order_threads(self, backwards: bool) -> None:
        """Where threads take turns, which way round. A race may show in only one."""

    def record(self, action: Action) -> Action:
        """The same work, in a form that replays without the host's help."""

    def time(self, actions: Sequence[Action]) -> list[float]:
        """Runs the actions back to back, and gives the microseconds that each one took."""

    def count_other_processes(self) -> int:
        """How many others are using the device."""

    def read_joules(self) -> float:
        """All the energy that the device has used so far."""

    def translating_faults(self) -> AbstractContextManager[None]:
        """Turns the device's own errors into `VariantError`."""
