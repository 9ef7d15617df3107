"""Runs compilers in child processes, one for each core that this process may use."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass

from autotune.core.trial import Status, VariantError
from autotune.device.child import STARTUP_SECONDS, Child, ChildDiedError, ChildTimeoutError
from autotune.device.compile_cache import CompileCache
from autotune.device.protocols import Toolchain

# The measuring process must not wait for a core.
_NICENESS = 10
_MOST_SPARES = 32
# PyCUDA imports NumPy, which would start a thread for each core in each child.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class _Compilers:
    """What a child serves."""

    toolchains: Sequence[Toolchain]

    def load(self) -> None:
        self.toolchains[0].load()  # The others are seldom needed.

    def compile(self, place: int, source: str, entries: Sequence[str]) -> bytes:
        return self.toolchains[place].compile(source, entries)


class CompilePool:
    def __init__(self, toolchains: Sequence[Toolchain]) -> None:
        """A source that one of them cannot compile goes to the next."""
        self.toolchains = toolchains
        self._places: dict[tuple[str, ...], int] = {}
        """For a source and its entries, which toolchain has its turn, if not the first."""
        self._seconds_to_fail: dict[str, float] = {}
        """By cache key. The cache keeps the times of those that succeed."""
        self.size = len(os.sched_getaffinity(0))
        self._cache = CompileCache()
        self._threads = ThreadPoolExecutor(self.size)
        self._children: dict[int, Child] = {}
        self._spares: list[Child] = []
        self._lock = threading.Lock()
        self._closed = False

    def prestart(self) -> None:
        """Starts the children before they are needed: loading a compiler takes a while."""
        with self._lock:
            while len(self._spares) + len(self._children) < min(self.size, _MOST_SPARES):
                self._spares.append(self._loading_child())

    def submit(self, source: str, entries: Sequence[str], timeout: float) -> Future[bytes]:
        """The future holds the binary, or raises `VariantError`."""
        binary = self._cache.get(self.toolchain_of(source, entries).cache_key(source, entries))
        if binary is None:
            return self._threads.submit(self._compile, source, entries, timeout)
        done = Future[bytes]()
        done.set_result(binary)
        return done

    def toolchain_of(self, source: str, entries: Sequence[str]) -> Toolchain:
        """Once its future is done, the one that built it, or the last one that failed to."""
        return self.toolchains[self._places.get((source, *entries), 0)]

    def seconds_of(self, source: str, entries: Sequence[str]) -> float | None:
        """How long `toolchain_of` took. For a cached binary, when it was first compiled."""
        key = self.toolchain_of(source, entries).cache_key(source, entries)
        return self._cache.seconds(key) or self._seconds_to_fail.get(key)

    def prefer(self, name: str, source: str, entries: Sequence[str]) -> None:
        """Has this source compiled by the toolchain of that name, if the pool has it."""
        for place, toolchain in enumerate(self.toolchains):
            if toolchain.name == name:
                self._places[source, *entries] = place

    def resize(self, size: int) -> None:
        """For sharing the cores with other pools. Whatever is compiling may be dropped."""
        if size != self.size:
            self._stop()
            self.size, self._threads = size, ThreadPoolExecutor(size)
            self._children, self._spares, self._closed = {}, [], False

    def terminate(self) -> None:
        """Drops whatever is compiling, without waiting for the children to die."""
        with self._lock:
            self._closed = True
        for child in (*self._children.values(), *self._spares):
            child.terminate()

    def close(self) -> None:
        self._stop()
        self._cache.trim()

    def _stop(self) -> None:
        self.terminate()
        self._threads.shutdown(cancel_futures=True)
        for child in (*self._children.values(), *self._spares):
            child.close()

    def _compile(self, source: str, entries: Sequence[str], timeout: float) -> bytes:
        place = self._places.get((source, *entries), 0)
        while True:
            try:
                return self._compile_with(place, source, entries, timeout)
            except VariantError as failure:
                place += 1
                if failure.status is not Status.COMPILE_ERROR or place == len(self.toolchains):
                    raise
                self._places[source, *entries] = place

    def _compile_with(
        self, place: int, source: str, entries: Sequence[str], timeout: float
    ) -> bytes:
        key = self.toolchains[place].cache_key(source, entries)
        # Configs that differ only in their launch share a source, which may be done by now.
        if (cached := self._cache.get(key)) is not None:
            return cached
        try:
            child = self._child()
            started = time.monotonic()  # Loading a compiler is no variant's cost.
            try:
                binary: bytes = child.call("compile", place, source, entries, timeout=timeout)
            except (VariantError, ChildTimeoutError, ChildDiedError):
                self._seconds_to_fail[key] = time.monotonic() - started
                raise
        except ChildTimeoutError:
            raise VariantError(Status.TIMEOUT, f"still compiling after {timeout:g} s") from None
        except ChildDiedError as cause:
            raise VariantError(Status.COMPILE_ERROR, f"the compiler died: {cause}") from None
        self._cache.note_seconds(key, time.monotonic() - started)
        self._cache.put(key, binary)
        return binary

    def _child(self) -> Child:
        """The calling thread's own child."""
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise CancelledError
            if thread in self._children:
                if self._children[thread].alive:
                    return self._children[thread]
                self._children.pop(thread).close()
            child = self._spares.pop(0) if self._spares else self._loading_child()
            self._children[thread] = child
        child.answer(STARTUP_SECONDS)
        return child

    def _loading_child(self) -> Child:
        child = Child(_Compilers(self.toolchains), niceness=_NICENESS, environment=_ENVIRONMENT)
        child.ask("load")
        return child
