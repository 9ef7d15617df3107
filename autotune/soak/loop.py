"""Runs each draw on the device, while the next ones compile."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from autotune.core.trial import Variant, VariantError
from autotune.rendering import make_variant
from autotune.soak.draws import Draw
from autotune.tuning.lab import Lab

GPU_LAUNCHES, CPU_LAUNCHES = 256, 4
# A few slow compiles must not leave the other cores idle.
_AHEAD_FOR_EACH_CORE = 16


def soak(lab: Lab, draws: Iterable[Draw], seed: int) -> Iterator[tuple[Draw, VariantError | None]]:
    """Each draw, with its failure if it had one."""
    queue, current = _CompileQueue(lab, iter(draws)), None
    launches = CPU_LAUNCHES if lab.device.is_cpu else GPU_LAUNCHES
    lab.while_waiting = queue.fill
    while queue.fill():
        draw, variant, binary = queue.waiting.popleft()
        if draw.problem is not current:
            lab.begin(draw.subject, current := draw.problem, seed)
        try:
            lab.soak(variant, binary, launches)
        except VariantError as failure:
            yield draw, failure
        else:
            yield draw, None


class _CompileQueue:
    def __init__(self, lab: Lab, draws: Iterator[Draw]) -> None:
        self._lab, self._draws = lab, draws
        self._binaries: dict[str, Future[bytes]] = {}
        self._problem: object = None
        self.waiting = deque[tuple[Draw, Variant, Future[bytes]]]()

    def fill(self) -> int:
        """Gives the number that are waiting."""
        device, most = self._lab.device, _AHEAD_FOR_EACH_CORE * self._lab.pool.size
        while len(self.waiting) < most and (draw := next(self._draws, None)):
            reference = draw.subject.operation.reference_kernel
            if reference and not device.is_cpu and draw.problem is not self._problem:
                self._compile(make_variant(reference, draw.problem, {}, device))
                self._problem = draw.problem
            variant = make_variant(draw.family, draw.problem, draw.config, device)
            self.waiting.append((draw, variant, self._compile(variant)))
        return len(self.waiting)

    def _compile(self, variant: Variant) -> Future[bytes]:
        if variant.source_hash not in self._binaries:
            self._binaries[variant.source_hash] = self._lab.compile(variant, proven=True)
        return self._binaries[variant.source_hash]
