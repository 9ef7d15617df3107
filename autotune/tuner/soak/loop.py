"""Runs each draw on the device, while the next ones compile."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from autotune.codegen.source import make_variant
from autotune.core.trial import Variant, VariantError
from autotune.device.session import DeviceSession
from autotune.tuner.soak.draws import Draw

GPU_LAUNCHES, CPU_LAUNCHES = 256, 4
# A few slow compiles must not leave the other cores idle.
_AHEAD_FOR_EACH_CORE = 16


def soak(
    session: DeviceSession, draws: Iterable[Draw], seed: int
) -> Iterator[tuple[Draw, VariantError | None]]:
    """Each draw, with its failure if it had one."""
    queue, current = _CompileQueue(session, iter(draws)), None
    launches = CPU_LAUNCHES if session.device.is_cpu else GPU_LAUNCHES
    while queue.fill():
        draw, variant, binary = queue.waiting.popleft()
        if draw.problem is not current:
            session.begin(draw.tunable, current := draw.problem, seed)
        try:
            with session.soaking(variant, binary, launches):
                queue.fill()
        except VariantError as failure:
            yield draw, failure
        else:
            yield draw, None


class _CompileQueue:
    def __init__(self, session: DeviceSession, draws: Iterator[Draw]) -> None:
        self._session, self._draws = session, draws
        self._binaries: dict[str, Future[bytes]] = {}
        self._problem: object = None
        self.waiting = deque[tuple[Draw, Variant, Future[bytes]]]()

    def fill(self) -> int:
        """Gives the number that are waiting."""
        device, most = self._session.device, _AHEAD_FOR_EACH_CORE * self._session.pool.size
        while len(self.waiting) < most and (draw := next(self._draws, None)):
            reference = draw.tunable.operation.reference_kernel
            if reference and not device.is_cpu and draw.problem is not self._problem:
                self._compile(make_variant(reference, draw.problem, {}, device))
                self._problem = draw.problem
            variant = make_variant(draw.family, draw.problem, draw.config, device)
            self.waiting.append((draw, variant, self._compile(variant)))
        return len(self.waiting)

    def _compile(self, variant: Variant) -> Future[bytes]:
        if variant.source_hash not in self._binaries:
            self._binaries[variant.source_hash] = self._session.compile(variant, proven=True)
        return self._binaries[variant.source_hash]
