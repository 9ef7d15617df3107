"""The object that the worker process serves: it holds the device and one problem's buffers."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from autotune.backends.base import Action
from autotune.backends.launching import Program
from autotune.backends.selection import open_runner
from autotune.catalog import load_subject
from autotune.core.device import ALIGNMENT, Device
from autotune.core.errors import AutotuneError
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError
from autotune.core.plan import Plan
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate
from autotune.core.trial import Status, VariantError
from autotune.measuring.arena import Arena
from autotune.measuring.datasets import Datasets
from autotune.measuring.inspector import Inspector
from autotune.measuring.round_trip import RoundTrip, time_round_trip
from autotune.measuring.timer import Contender, Timer, Timing
from autotune.measuring.verifier import Verifier

# A variant this far behind the best is timed only roughly.
_HOPELESS_FACTOR = 3


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    binary: bytes


@dataclass(frozen=True)
class Assignment:
    """All that a fresh worker needs in order to take up a problem."""

    origin: str
    problem: Problem
    seed: int
    inspector: bytes
    reference: Compiled | None


@dataclass(frozen=True)
class Measurement:
    time_us: float
    error: float
    registers: int | None


@dataclass(frozen=True)
class Race:
    timings: Sequence[Timing]
    peer: str | None
    peer_us: float | None
    warnings: Sequence[str]
    tuned_peer_us: float | None = None
    """The best of all the algorithms that the libraries offered, if they were asked for."""
    joules: Sequence[float] = ()
    """Each finalist's, if they were asked for."""
    peer_joules: float | None = None


@dataclass(frozen=True)
class Rules:
    tune_peers: bool = False
    weigh: bool = False
    """Whether to measure energy too."""
    brief: bool = False


class Worker:
    _bench: "_Bench"

    def open(self, device: str) -> Device:
        self._runner = open_runner(device)
        return self._runner.device

    def read_joules(self) -> float:
        return self._runner.read_joules()

    def load_peers(self, origin: str, problem: Problem) -> None:
        """Vendor libraries take a while to load, and while configs are listed there is time."""
        for peer in load_subject(origin).operation.peers:
            if isinstance(peer, LibraryPeer):
                with suppress(PeerUnavailableError):
                    peer.prepare(problem)

    def prepare(self, assignment: Assignment) -> None:
        vars(self).pop("_bench", None)
        gc.collect()  # The last problem's memory may be needed for this one.
        try:
            with self._runner.translating_faults():
                self._bench = _Bench(Inspector(self._runner, assignment.inspector), assignment)
        except MemoryError as error:
            raise AutotuneError(f"{assignment.problem} does not fit: {error}") from None

    def measure(
        self, compiled: Compiled, runs: int, alignment: int, best_us: float | None
    ) -> Measurement:
        with self._blaming_variant():
            return self._bench.measure(compiled, runs, alignment, best_us)

    def verify_edge_cases(self, compiled: Compiled) -> None:
        with self._blaming_variant():
            self._bench.verify_edge_cases(compiled)

    def soak(self, compiled: Compiled, launches: int) -> None:
        with self._blaming_variant():
            self._bench.soak(compiled, launches)

    def race(
        self, finalists: Sequence[Compiled], peers: Sequence[tuple[str, Compiled]], rules: Rules
    ) -> Race:
        with self._blaming_variant():
            return self._bench.race(finalists, peers, rules)

    def round_trip(self, compiled: Compiled, memory: str) -> RoundTrip:
        with self._blaming_variant():
            return self._bench.round_trip(compiled, memory)

    def run_once(self, compiled: Compiled) -> None:
        """Verifies a single launch, for a sanitizer to watch."""
        with self._blaming_variant():
            self._bench.run_once(compiled)

    @contextmanager
    def _blaming_variant(self) -> Iterator[None]:
        try:
            with self._runner.translating_faults():
                yield
        except MemoryError as error:
            raise VariantError(Status.LAUNCH_ERROR, f"no room for its buffers: {error}") from None


class _Bench:
    """One problem, set up on the device."""

    def __init__(self, inspector: Inspector, assignment: Assignment) -> None:
        self._runner = runner = inspector.runner
        self._problem = problem = assignment.problem
        self._operation = operation = load_subject(assignment.origin).operation
        tensors = operation.tensors(problem)
        reference = self._load(assignment.reference) if assignment.reference else None
        datasets = Datasets(inspector, operation, problem, reference, assignment.seed)
        self._arena = Arena(runner, tensors)
        self._verifier = Verifier(inspector, tensors, datasets)
        self._timer = Timer(runner, self._verifier, self._arena.sets)

    def measure(
        self, compiled: Compiled, runs: int, alignment: int, best_us: float | None
    ) -> Measurement:
        program = self._load(compiled)
        contender = self._contender(program)
        runs = max(runs, len(self._verifier.datasets.ordinary))
        error, time_us = self._verifier.verify(program, contender.buffers, runs, alignment)
        hopeless_us = _HOPELESS_FACTOR * (best_us or math.inf)
        time_us = self._timer.time_alone(contender, time_us, hopeless_us)
        return Measurement(time_us, error, program.registers)

    def verify_edge_cases(self, compiled: Compiled) -> None:
        program = self._load(compiled)
        self._verifier.verify_edge_cases(program, self._contender(program).buffers)

    def soak(self, compiled: Compiled, launches: int) -> None:
        program = self._load(compiled)
        contender = self._contender(program)
        runs = max(2, len(self._verifier.datasets.ordinary))
        self._verifier.verify(program, contender.buffers, runs, alignment=1)
        self._verifier.verify_edge_cases(program, contender.buffers)
        self._timer.repeat(contender, launches)

    def race(
        self, finalists: Sequence[Compiled], peers: Sequence[tuple[str, Compiled]], rules: Rules
    ) -> Race:
        rivals = [(name, self._contender(self._load(compiled))) for name, compiled in peers]
        alternatives, warnings = [], []
        libraries = [peer for peer in self._operation.peers if isinstance(peer, LibraryPeer)]
        for peer in [] if self._runner.device.is_cpu else libraries:
            try:
                choices = peer.prepare(self._problem)
                rivals += [(peer.name, self._library_contender(peer, c)) for c in choices[:1]]
            except PeerUnavailableError as reason:
                warnings.append(f"not compared with {peer.name}: {reason}")
                continue
            for enqueue in choices[1:] if rules.tune_peers else ():
                with suppress(PeerUnavailableError):
                    alternatives.append(self._library_contender(peer, enqueue))

        programs = [self._load(compiled) for compiled in finalists]
        warnings += sorted({caveat for program in programs for caveat in program.caveats})
        ours = [self._contender(program) for program in programs]
        others = self._runner.count_other_processes()
        field = [*ours, *(contender for _, contender in rivals), *alternatives]
        timings = self._timer.race(field, brief=rules.brief)
        if others := max(others, self._runner.count_other_processes()):
            warnings.append(f"timed while other processes ({others}) were using the GPU")
        theirs = [timing.time_us for timing in timings[len(ours) :]]
        names = (name for name, _ in rivals)
        peer_us, name = min(zip(theirs, names, strict=False), default=(None, None))
        tuned_peer_us = min(theirs, default=None) if rules.tune_peers else None
        baseline = [field[len(ours) + theirs.index(peer_us)]] if peer_us else []
        race = Race(timings[: len(ours)], name, peer_us, warnings, tuned_peer_us)
        if not rules.weigh:
            return race
        joules = self._timer.weigh([*ours, *baseline])
        return replace(
            race, joules=joules[: len(ours)], peer_joules=joules[-1] if baseline else None
        )

    def round_trip(self, compiled: Compiled, memory: str) -> RoundTrip:
        contender = self._contender(self._load(compiled))

        def bind(tensors: Addresses) -> Action:
            return contender.bind({**contender.addresses(0), **tensors})

        return time_round_trip(self._runner, self._operation, self._problem, bind, memory)

    def run_once(self, compiled: Compiled) -> None:
        program = self._load(compiled)
        self._verifier.verify(program, self._contender(program).buffers, 1, ALIGNMENT)

    def _load(self, compiled: Compiled) -> Program:
        plan = compiled.plan.substituted({}, self._operation.coefficients(self._problem))
        return Program(self._runner, plan, compiled.binary)

    def _contender(self, program: Program) -> Contender:
        workspaces = {name: evaluate(size, {}) for name, size in program.plan.workspaces.items()}
        buffers = self._arena.buffers(workspaces)
        sizes = {name: buffer.nbytes for name, buffer in buffers.items()}
        return Contender(partial(program.bind, sizes=sizes), buffers)

    def _library_contender(self, peer: LibraryPeer, enqueue: Enqueue) -> Contender:
        def bind(addresses: Addresses) -> Action:
            return partial(enqueue, addresses, self._runner.stream_handle)

        contender = Contender(bind, self._arena.buffers({"workspace": peer.workspace_bytes}))
        bind(contender.addresses(0))()  # A library may refuse only now.
        return contender
