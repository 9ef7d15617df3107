"""An object served from a child process, which can be timed out and never outlives its parent.

The child is a plain subprocess in a process group of its own, so killing it also kills whatever it
started, and the terminal's Ctrl-C reaches the parent alone.
"""

import contextlib
import gc
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.core.trial import VariantError

STARTUP_SECONDS = 120.0


class ChildTimeoutError(Exception):
    """The call took too long, and the child was killed."""


class ChildDiedError(Exception):
    """The child died during the call; the message says how."""


@dataclass(frozen=True)
class Deferred:
    """Stands for an object that is made in the child, so that the parent need not import it."""

    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (self.module, self.name)


def _make(module: str, name: str) -> object:
    return getattr(import_module(module), name)()


class Child:
    def __init__(
        self,
        served: object,
        *,
        niceness: int = 0,
        wrapper: tuple[str, ...] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`wrapper` is a command that the child runs under."""
        self._directory = Path(tempfile.mkdtemp(prefix="autotune-"))
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), str(niceness)]
            self._process = Popen(
                [*wrapper, sys.executable, "-P", "-m", __name__, *arguments],
                stdin=PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={
                    **os.environ,
                    **(environment or {}),
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "TMPDIR": str(self._directory),
                },
            )
        self._connection = Connection(ours.detach())
        self._connection.send(served)
        self._started = self._killed = False

    @property
    def alive(self) -> bool:
        return not self._killed

    @property
    def output(self) -> str:
        """Everything that it has printed."""
        self._log.seek(0)
        return self._log.read()

    def call(self, method: str, *args: object, timeout: float | None) -> Any:
        """Calls a method of the served object. Errors meant for users are raised again here."""
        self.ask(method, *args)
        return self.answer(timeout)

    def ask(self, method: str, *args: object) -> None:
        """The first half of a call. The second must follow, or else `kill`."""
        with self._killed_on_error():
            self._connection.send((method, args))

    def answer(self, timeout: float | None) -> Any:
        with self._killed_on_error():
            if not self._started:
                self._receive(STARTUP_SECONDS)
                self._started = True
            result, error = self._receive(timeout)
        if error:
            raise error
        return result

    @contextlib.contextmanager
    def _killed_on_error(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            with contextlib.suppress(TimeoutExpired):
                self._process.wait(timeout=1)
            self.kill()
            raise ChildDiedError(self._cause_of_death()) from None
        except BaseException:
            self.kill()  # Its answer would be mistaken for that of the next call.
            raise

    def finish(self, timeout: float) -> None:
        """Lets it exit by itself, so that its wrapper gets to report."""
        with contextlib.suppress(OSError, TimeoutExpired):
            self._connection.send(None)
            self._process.wait(timeout)
        self.kill()

    def interrupt(self) -> None:
        """As Ctrl-C would, but for the child alone."""
        self._process.send_signal(signal.SIGINT)

    def terminate(self) -> None:
        """The first half of `kill`, so that several can die at once."""
        if self.alive:  # Afterwards its number may be another process's.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._killed = True

    def kill(self) -> None:
        self.terminate()
        self._process.wait()
        _remove(self._directory)

    def close(self) -> None:
        self.kill()
        for resource in (self._connection, self._log, self._process.stdin):
            if resource is not None:
                resource.close()

    def _receive(self, timeout: float | None) -> Any:
        if not self._connection.poll(timeout):
            raise ChildTimeoutError
        return self._connection.recv()

    def _cause_of_death(self) -> str:
        code = self._process.returncode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return ": ".join([str(cause), *self.output.strip().splitlines()[-1:]])


def answer_early(result: object) -> None:
    """In a served method, gives the parent one more `answer`, ahead of the method's own."""
    with Connection(os.dup(int(sys.argv[1]))) as connection:
        connection.send((result, None))


def _remove(directory: Path) -> None:
    """It is renamed first, so that a process that still runs can add nothing to it."""
    with contextlib.suppress(OSError):
        shutil.rmtree(directory.rename(f"{directory}.old"), ignore_errors=True)


def _die_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever written; this returns when the parent's end closes.
    _remove(Path(os.environ["TMPDIR"]))
    os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection) -> None:
    served = connection.recv()
    connection.send("ready")
    while request := connection.recv():
        method, args = request
        try:
            connection.send((getattr(served, method)(*args), None))
        except (AutotuneError, VariantError) as error:
            connection.send((None, error))
        except Exception:
            connection.send((None, RuntimeError(f"in a child process:\n{traceback.format_exc()}")))


def main() -> None:
    gc.set_threshold(200_000)  # Or it would collect all through its imports.
    watchdog = threading.Thread(target=_die_with_parent, daemon=True)
    watchdog.start()
    os.nice(int(sys.argv[2]))
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
        os._exit(0)  # PyCUDA aborts an ordinary exit while its context is current.
    watchdog.join()


if __name__ == "__main__":
    main()
