"""A device with its compile pool and its worker process, which is replaced whenever it is lost."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from autotune.codegen.catalog import Tunable
from autotune.codegen.source import make_variant
from autotune.core.device import ALIGNMENT, Device
from autotune.core.errors import AutotuneError, notify
from autotune.core.family import Family
from autotune.core.operation import LibraryPeer
from autotune.core.plan import IllegalConfigError
from autotune.core.problem import Problem
from autotune.core.trial import APART, NO_EDGE_CASES, TIE, Status, Trial, Variant, VariantError
from autotune.device.backends import find_toolchains, resolve_device
from autotune.device.child import ChildDiedError, ChildTimeoutError
from autotune.device.compile_pool import CompilePool
from autotune.device.measurement import inspector
from autotune.device.measurement.neighbours import Neighbours
from autotune.device.measurement.round_trip import RoundTrip
from autotune.device.measurement.worker import (
    FINALIST_RUNS,
    TRIAL_RUNS,
    CompiledPlan,
    InterleavedTimes,
    Measurement,
    ProblemSetup,
    TimingOptions,
)
from autotune.device.prestart import take_worker
from autotune.device.protocols import FaultError, MisalignedError

CPU_NOTICE = (
    "No NVIDIA driver here, so kernels run on the CPU device: "
    "it checks their results, but its times say nothing about a GPU."
)
_COMPILE_SECONDS = 20.0
_SETUP_SECONDS = 600.0
# Without --timeout, a variant gets a fixed time plus its work at a very low rate. Once one
# variant is known to be right, being this much slower is as good as hanging.
_BASE_SECONDS, _GPU_LEAST_RATE, _CPU_LEAST_RATE = 10.0, 1e11, 5e7
_HOST_LEAST_RATE, _HOST_CHECK_SECONDS = 1e7, 60.0  # For copies through the host, and checks on it.
_LEAST_SECONDS, _HANG_FACTOR = 3.0, 500
_CPU_THREAD_SECONDS = 3e-6  # The CPU device pays for each thread, even an idle one.


class DeviceSession:
    def __init__(self, device: str, timeout: float | None = None, compiler: str = "auto") -> None:
        """`device` is as `--device` gives it: `auto`, `cpu` or `cuda:N`."""
        self.device_choice = resolve_device(device)
        self._timeout = timeout
        self._worker = take_worker(self.device_choice)
        self._prepared = self._is_loading_peers = False
        self._tools: Future[bytes] | None = None
        try:
            self.device = self._open()
            self.pool = CompilePool(find_toolchains(self.device, compiler))
        except BaseException:
            self._worker.close()
            raise
        if self.device.is_cpu and device.strip().lower() == "auto":
            notify(CPU_NOTICE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()
        self._worker.close()
        self.pool.close()

    def terminate(self) -> None:
        """Ends its processes without waiting: CUDA takes a while to let go of the worker."""
        self._worker.terminate()
        self.pool.terminate()

    def prestart(self) -> None:
        """Starts the compilers and the tools that verify, so that they load during the listing."""
        self.pool.prestart()
        self._tools = self._compile_tools()

    def begin(
        self,
        tunable: Tunable,
        problem: Problem,
        seed: int,
        timing: str = APART,
        neighbours: Neighbours[Variant] | None = None,
    ) -> None:
        """Starts on a problem. What verifies it compiles, and its peers load, in the background."""
        operation, on_gpu = tunable.operation, not self.device.is_cpu
        if on_gpu and operation.peers and self._worker.alive and not self._is_loading_peers:
            self._worker.ask("load_peers", tunable.origin, problem)
            self._is_loading_peers = True
        self._prepared = False
        self._needs_alignment: set[str] = set()
        self._passed_edge_cases: set[str] = set()
        self._best_of_family: dict[str, float] = {}
        self._edge_cases, self._caveat = len(operation.edge_cases(problem)), operation.caveat
        self._checking_seconds = _HOST_CHECK_SECONDS if operation.check_outputs else 0.0
        least_rate = _GPU_LEAST_RATE if on_gpu else _CPU_LEAST_RATE
        self._generous_seconds = _BASE_SECONDS + sum(operation.work(problem)) / least_rate

        tools, self._tools = self._tools or self._compile_tools(), None
        reference = None
        if on_gpu and operation.reference_kernel:
            reference = self._helper(
                make_variant(operation.reference_kernel, problem, {}, self.device)
            )
        self._peers = [
            (peer.name, self._helper(make_variant(peer, problem, config, self.device)))
            for peer in operation.peers
            if on_gpu and isinstance(peer, Family)
            for config in peer.starts
        ]
        self._after_peers = {}
        for peer in (peer for peer in operation.peers if on_gpu and isinstance(peer, LibraryPeer)):
            with suppress(IllegalConfigError):
                if peer.then:
                    kernel = make_variant(peer.then, problem, {}, self.device)
                    self._after_peers[peer.name] = self._helper(kernel)
        compiling = neighbours.map(self._helper) if neighbours else None
        self.setup = cache(
            lambda: ProblemSetup(
                tunable.origin,
                problem,
                seed,
                timing,
                tools.result(),
                reference() if reference else None,
                compiling.map(lambda compiled: compiled()) if compiling else None,
            )
        )

    def require_objective(self, objective: str) -> None:
        """Raises if the device cannot be measured for it."""
        if objective == "energy":
            self._finish_loading_peers()
            with self._setting_up():
                self._worker.call("read_joules", timeout=_SETUP_SECONDS)

    def compile(self, variant: Variant, *, proven: bool = False) -> Future[bytes]:
        """A variant that has compiled before is waited for."""
        timeout = _SETUP_SECONDS if proven else self._timeout or _COMPILE_SECONDS
        return self.pool.submit(variant.source, variant.plan.entries, timeout)

    def _compiled(self, variant: Variant) -> CompiledPlan:
        """For a variant that has compiled before."""
        return CompiledPlan(variant.plan, self.compile(variant, proven=True).result())

    def measure(
        self, variant: Variant, binary: Future[bytes], best_us: float | None, runs: int = TRIAL_RUNS
    ) -> Trial:
        """Verifies the variant and times it. If it could win, it also meets the edge cases."""
        with self.measuring(variant, binary, best_us, runs) as result:
            pass
        return result.result()

    @contextmanager
    def measuring(
        self, variant: Variant, binary: Future[bytes], best_us: float | None, runs: int = TRIAL_RUNS
    ) -> Iterator[Future[Trial]]:
        """As `measure`, while the body runs. The trial is there once the body has ended."""
        # A buffer that ends exactly at the fence may start at any address, and a kernel is entitled
        # to more. Finding that out costs a worker, so only finalists find it out again.
        is_aligned = runs != FINALIST_RUNS and variant.family in self._needs_alignment
        alignment, trial = ALIGNMENT if is_aligned else 1, Future[Trial]()
        is_compiled, started = not binary.exception(), time.monotonic()
        if is_compiled:
            self._ask(
                "measure", CompiledPlan(variant.plan, binary.result()), runs, alignment, best_us
            )
        asked = time.monotonic()
        with self._dropping_worker_on_error():
            yield trial
        resumed = time.monotonic()
        verdict = self._verdict(variant, binary, runs, alignment, best_us)
        trial.set_result(
            replace(
                verdict,
                validation_seconds=time.monotonic() - resumed if is_compiled else None,
                search_seconds=resumed - asked,
                framework_seconds=asked - started,
                compile_seconds=self.pool.seconds_of(variant.source, variant.plan.entries),
            )
        )

    @contextmanager
    def soaking(self, variant: Variant, binary: Future[bytes], launches: int) -> Iterator[None]:
        """While the body runs, verifies the variant and launches it back to back.

        Raises `VariantError`.
        """
        self._ask("soak", CompiledPlan(variant.plan, binary.result()), launches)
        with self._dropping_worker_on_error():
            yield
        self._answer(self._for_edge_cases(self._generous_seconds))

    def time_interleaved(self, variants: Sequence[Variant], **options: bool) -> InterleavedTimes:
        """Times variants in turns with the peers, by `TimingOptions`. Raises `VariantError`."""
        finalists = [self._compiled(variant) for variant in variants]
        peers = [(name, compiled()) for name, compiled in self._peers]
        after_peers = {name: compiled() for name, compiled in self._after_peers.items()}
        self._ask("time_interleaved", finalists, peers, after_peers, TimingOptions(**options))
        timeout = self._generous_seconds * (len(finalists) + len(peers) + 10)
        times: InterleavedTimes = self._answer(timeout)
        return times

    def round_trip(self, variant: Variant, memory: str) -> RoundTrip:
        """Times a variant with its transfers, and NumPy, which may take minutes."""
        self._ask("round_trip", self._compiled(variant), memory)
        try:
            trip: RoundTrip = self._answer(_SETUP_SECONDS)
        except VariantError as failure:
            raise AutotuneError(
                f"cannot time the transfers of {variant.family}: {failure}"
            ) from None
        return trip

    def run_on(
        self, variant: Variant, arrays: Mapping[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        """Launches a variant once, and gives the arrays that it changed. Raises `VariantError`."""
        compiled = CompiledPlan(variant.plan, self.compile(variant).result())
        moving = sum(array.nbytes for array in arrays.values()) / _HOST_LEAST_RATE
        timeout = self._timeout or _BASE_SECONDS + moving + self._idle_seconds(variant)

        def run(alignment: int) -> dict[str, bytes]:
            self._revive_worker()
            with suppress(ChildDiedError):  # `_answer` finds that out too.
                self._worker.ask("run_on", compiled, arrays, alignment)
            return dict(self._answer(timeout))

        try:  # As when it is verified, the arrays end at their fences unless the kernel needs more.
            changed = run(1)
        except MisalignedError:
            changed = run(ALIGNMENT)
        return {n: np.ndarray(arrays[n].shape, arrays[n].dtype, x) for n, x in changed.items()}

    def make_ready(self) -> None:
        """Makes sure that a live worker holds the problem."""
        self._revive_worker()
        if not self._prepared:
            with self._setting_up():
                setup, started = self.setup(), time.monotonic()
                self._worker.call("prepare", setup, timeout=_SETUP_SECONDS)
            self._prepared, self._preparing_seconds = True, time.monotonic() - started

    def release_memory(self) -> None:
        """Stops the worker; the next measurement starts another."""
        self._worker.kill()

    def _verdict(
        self,
        variant: Variant,
        binary: Future[bytes],
        runs: int,
        alignment: int,
        best_us: float | None,
    ) -> Trial:
        toolchain = self.pool.toolchain_of(variant.source, variant.plan.entries).name
        try:
            compiled = CompiledPlan(variant.plan, binary.result())
            found = self._finish_measuring(variant, compiled, runs, alignment, best_us)
        except VariantError as failure:
            return Trial(variant, toolchain, failure.status, failure.message)
        # The soak has tried the built-in families on the edge cases.
        is_proven = variant.identity in self._passed_edge_cases or variant.recipe.is_built_in
        message = self._caveat if is_proven or not self._edge_cases else NO_EDGE_CASES
        figures = (found.time_us, found.error, found.registers)
        return Trial(variant, toolchain, Status.OK, message, *figures)

    def _finish_measuring(
        self,
        variant: Variant,
        compiled: CompiledPlan,
        runs: int,
        alignment: int,
        best_us: float | None,
    ) -> Measurement:
        timeout = self._trial_seconds(variant, runs, best_us)
        try:
            result: Measurement = self._answer(timeout)
        except MisalignedError:
            if alignment == ALIGNMENT:
                raise
            self._needs_alignment.add(variant.family)
            self._ask("measure", compiled, runs, ALIGNMENT, best_us)
            result = self._answer(timeout)
        if not variant.recipe.is_built_in:  # Then `--family` has a proven winner to give.
            best_us = best_us and self._best_of_family.get(variant.family)
        could_win = not best_us or result.time_us <= (1 + TIE) * best_us
        if could_win and self._edge_cases and variant.identity not in self._passed_edge_cases:
            self._ask("verify_edge_cases", compiled)
            self._answer(self._for_edge_cases(timeout))
            self._passed_edge_cases.add(variant.identity)
            known_us = self._best_of_family.get(variant.family, math.inf)
            self._best_of_family[variant.family] = min(known_us, result.time_us)
        return result

    def _trial_seconds(self, variant: Variant, runs: int, best_us: float | None) -> float:
        timeout = self._generous_seconds
        if best_us:
            timeout = min(timeout, max(_LEAST_SECONDS, _HANG_FACTOR * best_us / 1e6))
        timeout += self._idle_seconds(variant) + self._checking_seconds
        if runs == FINALIST_RUNS:  # It has passed before, perhaps under a longer --timeout.
            return max(timeout, self._timeout or 0) * runs / TRIAL_RUNS
        return self._timeout or timeout

    def _idle_seconds(self, variant: Variant) -> float:
        threads = variant.plan.count_threads() if self.device.is_cpu else 0
        return min(_SETUP_SECONDS, _CPU_THREAD_SECONDS * threads)

    def _for_edge_cases(self, trial_seconds: float) -> float:
        """Their references may have to be computed first, which is not the variant's doing."""
        return trial_seconds + self._edge_cases * (trial_seconds / 2 + 2 * self._preparing_seconds)

    def _ask(self, method: str, *args: object) -> None:
        self.make_ready()
        with suppress(ChildDiedError):  # `_answer` finds that out too.
            self._worker.ask("run", method, *args)

    def _answer(self, timeout: float) -> Any:
        try:
            return self._worker.answer(timeout)
        except ChildTimeoutError:
            raise VariantError(Status.TIMEOUT, f"still running after {timeout:.3g} s") from None
        except ChildDiedError as cause:
            raise VariantError(Status.CRASHED, f"the worker died: {cause}") from None
        except VariantError as failure:
            # On the CPU a bad kernel shares its memory with the worker, and may have harmed it.
            if isinstance(failure, FaultError) or self.device.is_cpu:
                self._worker.kill()
            raise

    def _compile_tools(self) -> Future[bytes]:
        return self.pool.submit(inspector.SOURCE.read_text(), inspector.ENTRIES, _SETUP_SECONDS)

    def _revive_worker(self) -> None:
        self._finish_loading_peers()
        if not self._worker.alive:
            self._worker.close()
            self._worker, self._prepared = take_worker(self.device_choice), False
            self._open()

    def _finish_loading_peers(self) -> None:
        was_loading, self._is_loading_peers = self._is_loading_peers, False
        if was_loading and self._worker.alive:
            with self._setting_up():
                self._worker.answer(_SETUP_SECONDS)

    @contextmanager
    def _dropping_worker_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._worker.kill()  # Its answer would be mistaken for that of the next call.
            raise

    def _open(self) -> Device:
        with self._setting_up():
            device: Device = self._worker.answer(_SETUP_SECONDS)
        return device

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """What goes wrong here is no variant's failure, so it ends the run."""
        try:
            yield
        except (VariantError, ChildDiedError, ChildTimeoutError) as cause:
            reason = str(cause).partition("\n")[0] or "it timed out"
            raise AutotuneError(f"cannot set up {self.device_choice}: {reason}") from None

    def _helper(self, variant: Variant) -> Callable[[], CompiledPlan]:
        binary = self.pool.submit(variant.source, variant.plan.entries, _SETUP_SECONDS)
        return lambda: CompiledPlan(variant.plan, binary.result())
