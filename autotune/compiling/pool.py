"""Runs compilers in child processes, one for each core that this process may use."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from autotune.backends.base import Toolchain
from autotune.child import Child, ChildDiedError, ChildTimeoutError
from autotune.compiling.cache import Cache
from autotune.model.trial import Status, VariantError

# The measuring process must not wait for a core.
_NICENESS = 10


class CompilePool:
    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        self.size = len(os.sched_getaffinity(0))
        self._cache = Cache()
        self._threads = ThreadPoolExecutor(self.size)
        self._children: dict[int, Child] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, source: str, entries: Sequence[str], timeout: float) -> Future[bytes]:
        """The future holds the binary, or raises `VariantError`."""
        key = self.toolchain.cache_key(source, entries)
        binary = self._cache.get(key)
        if binary is None:
            return self._threads.submit(self._compile, key, source, entries, timeout)
        done = Future[bytes]()
        done.set_result(binary)
        return done

    def resize(self, size: int) -> None:
        """For sharing the cores with other pools. Whatever is compiling may be dropped."""
        if size != self.size:
            self._stop()
            self.size, self._threads = size, ThreadPoolExecutor(size)
            self._children, self._closed = {}, False

    def close(self) -> None:
        self._stop()
        self._cache.trim()

    def _stop(self) -> None:
        with self._lock:
            self._closed = True
        for child in self._children.values():
            child.kill()
        self._threads.shutdown(cancel_futures=True)
        for child in self._children.values():
            child.close()

    def _compile(self, key: str, source: str, entries: Sequence[str], timeout: float) -> bytes:
        # Configs that differ only in their launch share a source, which may be done by now.
        if (cached := self._cache.get(key)) is not None:
            return cached
        try:
            binary: bytes = self._child().call("compile", source, entries, timeout=timeout)
        except ChildTimeoutError:
            raise VariantError(Status.TIMEOUT, f"still compiling after {timeout:g} s") from None
        except ChildDiedError as cause:
            raise VariantError(Status.COMPILE_ERROR, f"the compiler died: {cause}") from None
        self._cache.put(key, binary)
        return binary

    def _child(self) -> Child:
        """The calling thread's own child."""
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise CancelledError
            if thread in self._children and not self._children[thread].alive:
                self._children.pop(thread).close()
            if thread not in self._children:
                self._children[thread] = Child(self.toolchain, niceness=_NICENESS)
            return self._children[thread]
