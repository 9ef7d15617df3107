"""The memory that variants work in.

Each buffer has a fenced region of its own. To verify, the buffer lies flush against one end of it,
with a guard band on its other side. To time, the region holds one copy for each rotating set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.device import ALIGNMENT, Device
from autotune.core.operation import Tensor
from autotune.core.symbolic import cdiv
from autotune.device.protocols import Region, Runner

GUARD_BYTES = 2**18
MAX_SETS = 64


def count_sets(tensors: Sequence[Tensor], device: Device) -> int:
    """Enough copies that a launch finds nothing of its own in L2."""
    return min(MAX_SETS, max(1, cdiv(3 * device.l2_bytes, sum(t.span for t in tensors))))


def arena_bytes(tensors: Sequence[Tensor], device: Device) -> int:
    return count_sets(tensors, device) * sum(tensor.span for tensor in tensors)


@dataclass(frozen=True)
class Buffer:
    region: Region
    nbytes: int
    rotates: bool

    def flush_with_start(self) -> int:
        return self.region.address

    def flush_with_end(self, alignment: int) -> int:
        return (self.region.address + self.region.nbytes - self.nbytes) // alignment * alignment

    def in_set(self, index: int) -> int:
        return self.region.address + self.rotates * index * _padded(self.nbytes)

    def guard_bands(self, address: int) -> list[tuple[int, int]]:
        """The address and size of the mapped bytes just before and after the buffer."""
        end, region_end = address + self.nbytes, self.region.address + self.region.nbytes
        before = min(GUARD_BYTES, address - self.region.address)
        bands = [(address - before, before), (end, min(GUARD_BYTES, region_end - end))]
        return [band for band in bands if band[1]]


class Arena:
    def __init__(self, runner: Runner, tensors: Sequence[Tensor]) -> None:
        self.sets = count_sets(tensors, runner.device)
        self._runner = runner
        self._tensors = {
            t.name: Buffer(runner.allocate(self.sets * _padded(t.span) + GUARD_BYTES), t.span, True)
            for t in tensors
        }
        self._scratch: dict[str, Region] = {}

    def buffers(self, workspaces: Mapping[str, int]) -> dict[str, Buffer]:
        """The tensors, and workspaces of these sizes. A workspace is shared by all sets."""
        buffers = dict(self._tensors)
        for name, nbytes in workspaces.items():
            if name not in self._scratch or self._scratch[name].nbytes < nbytes + GUARD_BYTES:
                self._scratch[name] = self._runner.allocate(nbytes + GUARD_BYTES)
            buffers[name] = Buffer(self._scratch[name], nbytes, False)
        return buffers


def _padded(nbytes: int) -> int:
    return cdiv(nbytes, ALIGNMENT) * ALIGNMENT
