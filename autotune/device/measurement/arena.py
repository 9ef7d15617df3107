"""The memory that variants work in.

Each buffer has a fenced region of its own. To verify, the buffer lies flush against one end of it,
with a guard band on its other side. To time, the region holds one copy for each rotating set.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.device import ALIGNMENT, Device
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.core.symbolic import cdiv
from autotune.core.trial import CHAINED
from autotune.device.protocols import Region, Runner

GUARD_BYTES = 2**18
MAX_SETS = 64
# A kernel that has most of a weight evicted first keeps the rest in L2 for much longer.
_CACHES, _CACHES_WITH_HINTS = 3, 32


def count_sets(
    operation: Operation, problem: Problem, device: Device, neighbours: Sequence[Problem] = ()
) -> int:
    """Enough copies that a launch finds nothing of its own in L2."""
    has_hints = operation.default_timing(problem.epilogue) == CHAINED
    wanted = (_CACHES_WITH_HINTS if has_hints else _CACHES) * device.l2_bytes
    each = sum(_set_bytes(operation, one) for one in (problem, *neighbours))
    return min(MAX_SETS, max(1, cdiv(wanted, each)))


def arena_bytes(operation: Operation, problem: Problem, device: Device) -> int:
    return count_sets(operation, problem, device) * _set_bytes(operation, problem)


def _set_bytes(operation: Operation, problem: Problem) -> int:
    return sum(tensor.span for tensor in operation.tensors(problem))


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
    def __init__(self, runner: Runner, operation: Operation, problem: Problem, sets: int) -> None:
        self._runner = runner
        self._tensors = {
            t.name: Buffer(runner.allocate(sets * _padded(t.span) + GUARD_BYTES), t.span, True)
            for t in operation.tensors(problem)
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
