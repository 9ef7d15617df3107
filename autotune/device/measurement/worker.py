"""The object that the worker process serves: it holds the device and one problem's buffers."""

import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from autotune.codegen.catalog import load_operation
from autotune.core.device import ALIGNMENT, Device
from autotune.core.errors import AutotuneError
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError
from autotune.core.plan import Plan
from autotune.core.problem import Problem
from autotune.core.trial import APART, Status, VariantError
from autotune.device.backends import open_runner
from autotune.device.measurement.arena import Arena, Buffer, count_sets
from autotune.device.measurement.datasets import Datasets
from autotune.device.measurement.inspector import Inspector
from autotune.device.measurement.library import LibrarySequence
from autotune.device.measurement.neighbours import NeighbourLaunches, Neighbours
from autotune.device.measurement.round_trip import RoundTrip, time_round_trip
from autotune.device.measurement.timer import Launchable, MedianTime, Timer
from autotune.device.measurement.verifier import Verifier
from autotune.device.program import Program
from autotune.device.protocols import Action

# A variant this far behind the best is timed only roughly.
_ROUGH_FACTOR = 3
TRIAL_RUNS, FINALIST_RUNS = 2, 8
# So that a burst of spacers alone is long enough to time.
_SMALL_SPACERS, _LAPS_OF_NEIGHBOURS = 512, 3


@dataclass(frozen=True)
class CompiledPlan:
    plan: Plan
    binary: bytes


@dataclass(frozen=True)
class ProblemSetup:
    """All that a fresh worker needs in order to take up a problem."""

    origin: str | bytes
    problem: Problem
    seed: int
    timing: str
    inspector: bytes
    reference: CompiledPlan | None
    neighbours: Neighbours[CompiledPlan] | None = None


@dataclass(frozen=True)
class Measurement:
    time_us: float
    error: float
    registers: int | None


@dataclass(frozen=True)
class InterleavedTimes:
    timings: Sequence[MedianTime]
    peer: str | None
    peer_us: float | None
    warnings: Sequence[str]
    tuned_peer_us: float | None = None
    """The best of all the algorithms that the libraries offered, if they were asked for."""
    joules: Sequence[float] = ()
    """Each finalist's, if they were asked for."""
    peer_joules: float | None = None


@dataclass(frozen=True)
class TimingOptions:
    tune_peers: bool = False
    measure_energy: bool = False
    """Whether to measure energy too."""
    brief: bool = False
    chained: bool = False
    """Back to back, whatever the problem's own timing is."""


class Worker:
    _prepared: "_PreparedProblem"

    def open(self, device: str) -> Device:
        self._runner = open_runner(device)
        return self._runner.device

    def read_joules(self) -> float:
        return self._runner.read_joules()

    def load_peers(self, origin: str | bytes, problem: Problem) -> None:
        """Vendor libraries take a while to load, and while configs are listed there is time."""
        for peer in load_operation(origin).peers:
            if isinstance(peer, LibraryPeer):
                with suppress(PeerUnavailableError):
                    peer.prepare(problem)

    def prepare(self, setup: ProblemSetup) -> None:
        vars(self).pop("_prepared", None)
        gc.collect()  # The last problem's memory may be needed for this one.
        try:
            with self._runner.translating_faults():
                self._prepared = _PreparedProblem(Inspector(self._runner, setup.inspector), setup)
        except MemoryError as error:
            raise AutotuneError(f"{setup.problem} does not fit: {error}") from None

    def run(self, method: str, *args: object) -> object:
        """Calls a method of the prepared problem. What goes wrong there fails the variant."""
        with self._failing_the_variant():
            return getattr(self._prepared, method)(*args)

    def run_on(
        self, compiled: CompiledPlan, arrays: Mapping[str, NDArray[Any]], alignment: int
    ) -> dict[str, bytes]:
        """Launches once, and gives the arrays that it changed. It needs no problem."""
        runner, sizes = self._runner, {name: array.nbytes for name, array in arrays.items()}
        with self._failing_the_variant():
            buffers = {n: Buffer(runner.allocate(size), size, False) for n, size in sizes.items()}
            addresses = {n: buffer.flush_with_end(alignment) for n, buffer in buffers.items()}
            before = {name: array.tobytes() for name, array in arrays.items()}
            for name, data in before.items():
                runner.upload(addresses[name], data)
            runner.time([Program(runner, compiled.plan, compiled.binary).bind(addresses, sizes)])
            after = ((name, runner.download(addresses[name], sizes[name])) for name in arrays)
            return {name: data for name, data in after if data != before[name]}

    @contextmanager
    def _failing_the_variant(self) -> Iterator[None]:
        try:
            with self._runner.translating_faults():
                yield
        except MemoryError as error:
            raise VariantError(Status.LAUNCH_ERROR, f"no room for its buffers: {error}") from None


class _PreparedProblem:
    """One problem, set up on the device."""

    def __init__(self, inspector: Inspector, setup: ProblemSetup) -> None:
        self._runner = runner = inspector.runner
        self._problem = problem = setup.problem
        self._operation = operation = load_operation(setup.origin)
        tensors = operation.tensors(problem)
        reference = self._load(setup.reference) if setup.reference else None
        datasets = Datasets(inspector, operation, problem, reference, setup.seed)
        others = setup.neighbours.problems if setup.neighbours else []
        sets = count_sets(operation, problem, runner.device, others)
        self._arena = Arena(runner, operation, problem, sets)
        self._verifier = Verifier(inspector, tensors, datasets)
        self._timer = self._chained_timer = Timer(runner, self._verifier, sets)
        if setup.neighbours:
            spacers = self._bind_neighbours(inspector, setup.neighbours, sets)
            runner.time(spacers[:1])  # Later, a neighbour's fault would count against a variant.
            self._timer = Timer(runner, self._verifier, sets, spacers * _LAPS_OF_NEIGHBOURS)
        elif setup.timing == APART and not runner.device.is_cpu:  # The CPU overlaps nothing.
            spacers = [inspector.bind_spacer()] * _SMALL_SPACERS
            self._timer = Timer(runner, self._verifier, sets, spacers)

    def measure(
        self, compiled: CompiledPlan, runs: int, alignment: int, best_us: float | None
    ) -> Measurement:
        program = self._load(compiled)
        launchable = self._launchable(program)
        each_dataset = max(runs, len(self._verifier.datasets.ordinary))
        error, time_us = self._verifier.verify(program, launchable.buffers, each_dataset, alignment)
        if runs == FINALIST_RUNS and self._timer is not self._chained_timer:
            # Some races show only when a kernel overlaps its own next launch.
            self._chained_timer.time_alone(launchable, time_us, math.inf)
        rough_above_us = _ROUGH_FACTOR * (best_us or math.inf)
        time_us = self._timer.time_alone(launchable, time_us, rough_above_us)
        return Measurement(time_us, error, program.registers)

    def verify_edge_cases(self, compiled: CompiledPlan) -> None:
        program = self._load(compiled)
        self._verifier.verify_edge_cases(program, self._launchable(program).buffers)

    def soak(self, compiled: CompiledPlan, launches: int) -> None:
        program = self._load(compiled)
        launchable = self._launchable(program)
        runs = max(2, len(self._verifier.datasets.ordinary))
        self._verifier.verify(program, launchable.buffers, runs, alignment=1)
        self._verifier.verify_edge_cases(program, launchable.buffers)
        self._chained_timer.repeat(launchable, launches)

    def time_interleaved(
        self,
        finalists: Sequence[CompiledPlan],
        peers: Sequence[tuple[str, CompiledPlan]],
        after_peers: Mapping[str, CompiledPlan],
        options: TimingOptions,
    ) -> InterleavedTimes:
        """`after_peers` are the kernels that complete a library's work, by its name."""
        baselines = [(name, self._launchable(self._load(compiled))) for name, compiled in peers]
        alternatives, warnings = [], []
        libraries = [peer for peer in self._operation.peers if isinstance(peer, LibraryPeer)]
        for peer in [] if self._runner.device.is_cpu else libraries:
            then = self._load(after_peers[peer.name]) if peer.name in after_peers else None
            sequence = LibrarySequence(peer, then, self._verifier.tensors)
            try:
                choices = peer.prepare(self._problem)
                for enqueue in choices[:1]:
                    baselines.append((sequence.name, self._library_launchable(sequence, enqueue)))
            except PeerUnavailableError as reason:
                warnings.append(f"not compared with {peer.name}: {reason}")
                continue
            for enqueue in choices[1:] if options.tune_peers else ():
                with suppress(PeerUnavailableError):
                    alternatives.append(self._library_launchable(sequence, enqueue))

        programs = [self._load(compiled) for compiled in finalists]
        warnings += sorted({caveat for program in programs for caveat in program.caveats})
        warnings += filter(None, [self._operation.caveat])
        ours = [self._launchable(program) for program in programs]
        others = self._runner.count_other_processes()
        everything = [*ours, *(launchable for _, launchable in baselines), *alternatives]
        timer = self._chained_timer if options.chained else self._timer
        brief = options.brief or self._runner.device.is_cpu  # Its times say nothing of a GPU's.
        timings = timer.time_interleaved(everything, brief=brief)
        if others := max(others, self._runner.count_other_processes()):
            warnings.append(f"timed while other processes ({others}) were using the GPU")
        theirs = [timing.time_us for timing in timings[len(ours) :]]
        names = (name for name, _ in baselines)
        peer_us, name = min(zip(theirs, names, strict=False), default=(None, None))
        tuned_peer_us = min(theirs, default=None) if options.tune_peers else None
        baseline = [everything[len(ours) + theirs.index(peer_us)]] if peer_us else []
        times = InterleavedTimes(timings[: len(ours)], name, peer_us, warnings, tuned_peer_us)
        if not options.measure_energy:
            return times
        joules = self._chained_timer.measure_energy([*ours, *baseline])
        return replace(
            times,
            joules=joules[: len(ours)],
            peer_joules=joules[-1] if baseline else None,
        )

    def round_trip(self, compiled: CompiledPlan, memory: str) -> RoundTrip:
        launchable = self._launchable(self._load(compiled))

        def bind(tensors: Addresses) -> Action:
            return launchable.bind({**launchable.addresses(0), **tensors})

        return time_round_trip(self._runner, self._operation, self._problem, bind, memory)

    def run_once(self, compiled: CompiledPlan) -> None:
        """Verifies a single launch, for a sanitizer to watch."""
        program = self._load(compiled)
        self._verifier.verify(program, self._launchable(program).buffers, 1, ALIGNMENT)

    def _load(self, compiled: CompiledPlan, problem: Problem | None = None) -> Program:
        plan = compiled.plan.substituted({}, self._operation.coefficients(problem or self._problem))
        return Program(self._runner, plan, compiled.binary)

    def _bind_neighbours(
        self, inspector: Inspector, neighbours: Neighbours[CompiledPlan], sets: int
    ) -> list[Action]:
        """For each set: the rest of the chain, a small kernel, and the next chain's beginning."""
        self._neighbours = [
            NeighbourLaunches(inspector, self._operation, problem, self._load(plan, problem), sets)
            for problem, plan in (*neighbours.after, *neighbours.before)
        ]
        steps = [neighbour.in_each_set for neighbour in self._neighbours]
        steps.insert(len(neighbours.after), [inspector.bind_spacer()] * sets)
        return [partial(_in_order, lap) for lap in zip(*steps, strict=True)]

    def _launchable(self, program: Program) -> Launchable:
        return Launchable.of(program, self._arena)

    def _library_launchable(self, sequence: LibrarySequence, enqueue: Enqueue) -> Launchable:
        bind = partial(sequence.bind, enqueue, self._runner.stream_handle)
        launchable = Launchable(bind, self._arena.buffers(sequence.workspaces))
        bind(launchable.addresses(0))()  # A library may refuse only now.
        return launchable


def _in_order(actions: Sequence[Action]) -> None:
    for action in actions:
        action()
