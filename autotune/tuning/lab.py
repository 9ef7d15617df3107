"""A device with its compile pool and its worker process, which is replaced whenever it is lost."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

from autotune.backends.base import FaultError, MisalignedError
from autotune.backends.selection import find_toolchain
from autotune.catalog import Subject
from autotune.child import ChildDiedError, ChildTimeoutError
from autotune.compiling.pool import CompilePool
from autotune.core.device import ALIGNMENT, Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family
from autotune.core.problem import Problem
from autotune.core.trial import NO_EDGE_CASES, TIE, Status, Trial, Variant, VariantError
from autotune.measuring import inspector
from autotune.measuring.round_trip import RoundTrip
from autotune.measuring.worker import Assignment, Compiled, Measurement, Race, Rules
from autotune.rendering import make_variant
from autotune.tuning.head_start import take_worker

TRIAL_RUNS, FINALIST_RUNS = 2, 8

_COMPILE_SECONDS = 20.0
_SETUP_SECONDS = 600.0
# Without --timeout, a variant gets a fixed time plus what its work would take at a crawl. Once one
# variant is known to be right, being this much slower is as good as hanging.
_BASE_SECONDS, _GPU_CRAWL, _CPU_CRAWL = 10.0, 1e11, 5e7
_LEAST_SECONDS, _HANG_FACTOR = 3.0, 500
_CPU_THREAD_SECONDS = 3e-6  # The CPU device pays for each thread, even an idle one.


class Lab:
    def __init__(self, device: str, timeout: float | None = None, compiler: str = "nvcc") -> None:
        """`device` is `cpu` or `cuda:N`."""
        self.device_choice = device
        self._timeout = timeout
        self._worker = take_worker(device)
        self._prepared = self._is_loading_peers = False
        self._tools: Future[bytes] | None = None
        self.while_waiting: Callable[[], object] = lambda: None
        """Work for this process while the device is busy."""
        try:
            self.device = self._open()
            self.pool = CompilePool(find_toolchain(self.device, compiler))
        except BaseException:
            self._worker.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wind_down()
        self._worker.close()
        self.pool.close()

    def wind_down(self) -> None:
        """Ends its processes without waiting: CUDA takes a while to let go of the worker."""
        self._worker.doom()
        self.pool.wind_down()

    def get_ahead(self) -> None:
        """Starts the compilers and the tools that verify, so that they load during the listing."""
        self.pool.get_ahead()
        self._tools = self._compile_tools()

    def begin(self, subject: Subject, problem: Problem, seed: int) -> None:
        """Turns to a problem. What verifies it compiles, and its peers load, in the background."""
        operation, on_gpu = subject.operation, not self.device.is_cpu
        if on_gpu and self._worker.alive and not self._is_loading_peers:
            self._worker.ask("load_peers", subject.origin, problem)
            self._is_loading_peers = True
        self._prepared = False
        self._needs_alignment: set[str] = set()
        self._passed_edge_cases: set[str] = set()
        self._best_of_family: dict[str, float] = {}
        self._edge_cases = len(operation.edge_cases(problem))
        crawl = _GPU_CRAWL if on_gpu else _CPU_CRAWL
        self._generous_seconds = _BASE_SECONDS + sum(operation.work(problem)) / crawl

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
        self.assignment = cache(
            lambda: Assignment(
                subject.origin, problem, seed, tools.result(), reference() if reference else None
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

    def _compiled(self, variant: Variant) -> Compiled:
        """For a variant that has compiled before."""
        return Compiled(variant.plan, self.compile(variant, proven=True).result())

    def measure(
        self, variant: Variant, binary: Future[bytes], best_us: float | None, runs: int = TRIAL_RUNS
    ) -> Trial:
        """Verifies the variant and times it. If it could win, it also meets the edge cases."""
        toolchain = self.pool.toolchain.name
        try:
            result = self._measure(variant, Compiled(variant.plan, binary.result()), best_us, runs)
        except VariantError as failure:
            return Trial(variant, toolchain, failure.status, failure.message)
        # The soak has tried the built-in families on them.
        is_proven = variant.identity in self._passed_edge_cases or variant.recipe.is_built_in
        message = "" if is_proven or not self._edge_cases else NO_EDGE_CASES
        return Trial(
            variant, toolchain, Status.OK, message, result.time_us, result.error, result.registers
        )

    def soak(self, variant: Variant, binary: Future[bytes], launches: int) -> None:
        """Verifies the variant, and launches it back to back. Raises `VariantError`."""
        self.make_ready()
        timeout = self._for_edge_cases(self._generous_seconds)
        self._call("soak", Compiled(variant.plan, binary.result()), launches, timeout=timeout)

    def race(self, variants: Sequence[Variant], **rules: bool) -> Race:
        """Times variants in turns with the peers, by these `Rules`. Raises `VariantError`."""
        finalists = [self._compiled(variant) for variant in variants]
        peers = [(name, compiled()) for name, compiled in self._peers]
        timeout = self._generous_seconds * (len(finalists) + len(peers) + 10)
        race: Race = self._call("race", finalists, peers, Rules(**rules), timeout=timeout)
        return race

    def round_trip(self, variant: Variant, memory: str) -> RoundTrip:
        """Times a variant with its transfers, and NumPy, which may take minutes."""
        compiled = self._compiled(variant)
        try:
            trip: RoundTrip = self._call("round_trip", compiled, memory, timeout=_SETUP_SECONDS)
        except VariantError as failure:
            raise AutotuneError(
                f"cannot time the transfers of {variant.family}: {failure}"
            ) from None
        return trip

    def make_ready(self) -> None:
        """Makes sure that a live worker holds the problem."""
        self._finish_loading_peers()
        if not self._worker.alive:
            self._worker.close()
            self._worker, self._prepared = take_worker(self.device_choice), False
            self._open()
        if not self._prepared:
            with self._setting_up():
                assignment, started = self.assignment(), time.monotonic()
                self._worker.call("prepare", assignment, timeout=_SETUP_SECONDS)
            self._prepared, self._preparing_seconds = True, time.monotonic() - started

    def release_memory(self) -> None:
        """Stops the worker; the next measurement starts another."""
        self._worker.kill()

    def _measure(
        self, variant: Variant, compiled: Compiled, best_us: float | None, runs: int
    ) -> Measurement:
        timeout = self._generous_seconds
        if best_us:
            timeout = min(timeout, max(_LEAST_SECONDS, _HANG_FACTOR * best_us / 1e6))
        if self.device.is_cpu:
            timeout += min(_SETUP_SECONDS, _CPU_THREAD_SECONDS * variant.plan.count_threads())
        if runs == FINALIST_RUNS:  # It has passed before, perhaps under a longer --timeout.
            timeout = max(timeout, self._timeout or 0) * runs / TRIAL_RUNS
        else:
            timeout = self._timeout or timeout

        result = self._measure_aligned(variant, compiled, best_us, runs, timeout)
        if not variant.recipe.is_built_in:  # Then `--family` has a proven winner to give.
            best_us = best_us and self._best_of_family.get(variant.family)
        could_win = not best_us or result.time_us <= (1 + TIE) * best_us
        if could_win and self._edge_cases and variant.identity not in self._passed_edge_cases:
            self._call("verify_edge_cases", compiled, timeout=self._for_edge_cases(timeout))
            self._passed_edge_cases.add(variant.identity)
            known_us = self._best_of_family.get(variant.family, math.inf)
            self._best_of_family[variant.family] = min(known_us, result.time_us)
        return result

    def _for_edge_cases(self, trial_seconds: float) -> float:
        """Their references may have to be computed first, which is not the variant's doing."""
        return trial_seconds + self._edge_cases * (trial_seconds / 2 + 2 * self._preparing_seconds)

    def _measure_aligned(
        self, variant: Variant, compiled: Compiled, best_us: float | None, runs: int, timeout: float
    ) -> Measurement:
        def attempt(alignment: int) -> Measurement:
            result: Measurement = self._call(
                "measure", compiled, runs, alignment, best_us, timeout=timeout
            )
            return result

        # A buffer that ends exactly at the fence may start at any address, and a kernel is entitled
        # to more. Finding that out costs a worker, so only finalists find it out again.
        if runs == FINALIST_RUNS or variant.family not in self._needs_alignment:
            try:
                return attempt(alignment=1)
            except MisalignedError:
                self._needs_alignment.add(variant.family)
        return attempt(ALIGNMENT)

    def _call(self, method: str, *args: object, timeout: float) -> Any:
        self.make_ready()
        try:
            self._worker.ask(method, *args)
            self._use_the_wait()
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

    def _finish_loading_peers(self) -> None:
        was_loading, self._is_loading_peers = self._is_loading_peers, False
        if was_loading and self._worker.alive:
            with self._setting_up():
                self._worker.answer(_SETUP_SECONDS)

    def _use_the_wait(self) -> None:
        try:
            self.while_waiting()
        except BaseException:
            self._worker.kill()  # Its answer would be mistaken for that of the next call.
            raise

    def _open(self) -> Device:
        with self._setting_up():
            device: Device = self._worker.answer(_SETUP_SECONDS)
        return device

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """No variant is to blame for what goes wrong here, so it ends the run."""
        try:
            yield
        except (VariantError, ChildDiedError, ChildTimeoutError) as cause:
            reason = str(cause).partition("\n")[0] or "it timed out"
            raise AutotuneError(f"cannot set up {self.device_choice}: {reason}") from None

    def _helper(self, variant: Variant) -> Callable[[], Compiled]:
        binary = self.pool.submit(variant.source, variant.plan.entries, _SETUP_SECONDS)
        return lambda: Compiled(variant.plan, binary.result())
