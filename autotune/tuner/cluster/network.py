"""The run's side of Dask: the scheduler, its list of workers, and a link to each station."""

import contextlib
import io
import logging
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import dask.config
from distributed import Client, LocalCluster

from autotune.core.errors import AutotuneError
from autotune.tuner.cluster import messages, relay
from autotune.tuner.cluster.fingerprint import fingerprint
from autotune.tuner.cluster.placement import Placement

# Longer than a lease, so a station that is given up for its silence has let go of its card.
_SILENCE_SECONDS = 2 * relay.LEASE_SECONDS
_ROLL_CALL_SECONDS = 0.5
_LOOPBACK = "127.0.0.1"
_LOGGERS = ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio")
# These wake many times a second, beside the process that times kernels.
_NO_PROFILING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
}


@dataclass(frozen=True)
class Roster:
    workers: frozenset[str]
    """Their addresses."""


@contextlib.contextmanager
def connected(placement: Placement) -> Iterator[Client]:
    """Without a scheduler, one worker inside this process has all the devices."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):  # Losses are told in a line of our own.
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        address = placement.scheduler
        if address is None:
            stack.enter_context(dask.config.set(_NO_PROFILING))
            address = stack.enter_context(_local_cluster()).scheduler_address
        timeout = placement.wait if placement.scheduler else _SILENCE_SECONDS
        try:
            client = Client(address, timeout=timeout, set_as_default=False)
        except OSError:
            raise AutotuneError(
                f"no scheduler answered at {address} within {timeout:g} s (--wait sets that)"
            ) from None
        except (ValueError, TypeError, RuntimeError) as error:
            raise AutotuneError(f"cannot use the scheduler {address}: {_line(error)}") from None
        stack.callback(_hang_up, client)
        yield client


def _local_cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        memory_limit=None,
        protocol="tcp://",
        host=_LOOPBACK,
        scheduler_port=0,
        silence_logs=False,
        # Dask has a status port even without a dashboard. This one serves no page.
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
    )


def _hang_up(client: Client) -> None:
    with contextlib.suppress(OSError):
        client.close(timeout=relay.PARTING_SECONDS)


@contextlib.contextmanager
def calling_the_roll(client: Client, deliver: Callable[[Roster], None]) -> Iterator[None]:
    over = threading.Event()

    def call() -> None:
        while not over.is_set():
            with contextlib.suppress(Exception):  # Dask has many ways to lose its scheduler.
                deliver(Roster(frozenset(client.nthreads(callback_timeout=_SILENCE_SECONDS))))
            over.wait(_ROLL_CALL_SECONDS)

    threading.Thread(target=call, daemon=True).start()
    try:
        yield
    finally:
        over.set()


class Link:
    """Starts a station and talks to it, in threads, so that no worker can hold the run up."""

    def __init__(
        self,
        client: Client,
        worker: str,
        device: str,
        seat: str,
        briefing: messages.Briefing,
        deliver: Callable[[messages.Report], None],
    ) -> None:
        self._client, self._worker, self._deliver = client, worker, deliver
        self._token = uuid.uuid4().hex
        self._outbox = SimpleQueue[object]()
        self._speaker = threading.Thread(target=self._speak, args=(device, seat), daemon=True)
        self._listener = threading.Thread(target=self._listen, args=(briefing,), daemon=True)
        self._speaker.start()

    def send(self, message: messages.Order | messages.Interrupt) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)

    def wait_until_closed(self, seconds: float) -> None:
        self._speaker.join(seconds)

    def _speak(self, device: str, seat: str) -> None:
        with self._reporting_loss():
            self._call(relay.start_station, device, seat)
            self._listener.start()
            while message := self._outbox.get():
                self._call(relay.write_to_station, pickle.dumps(message))
            self._call(relay.stop_station)

    def _listen(self, briefing: messages.Briefing) -> None:
        with self._reporting_loss():
            stream = io.BufferedReader(_Incoming(lambda: self._call(relay.read_from_station)))
            theirs = pickle.load(stream)
            for difference, ours in fingerprint().items():
                if theirs.get(difference) != ours:
                    raise AutotuneError(f"it has {difference}; install the same on both sides")
            self._outbox.put(briefing)
            while True:
                self._deliver(pickle.load(stream))

    def _call(self, function: Callable[..., object], *args: object) -> Any:
        return self._client.run(
            function, self._token, *args, workers=[self._worker], callback_timeout=_SILENCE_SECONDS
        )[self._worker]

    @contextlib.contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, pickle.UnpicklingError):
            self._deliver(messages.Gone("its tuning process died"))
        except OSError:
            self._deliver(messages.Gone("it no longer answers"))
        except AutotuneError as error:
            self._deliver(messages.Gone(str(error)))
        except Exception as error:  # Dask does not keep the type of a worker's ImportError.
            self._deliver(messages.Gone(f"it cannot run this version of autotune: {_line(error)}"))


class _Incoming(io.RawIOBase):
    """A station's bytes, as a file to unpickle from."""

    def __init__(self, fetch: Callable[[], bytes | None]) -> None:
        self._fetch, self._fetched = fetch, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._fetched.readinto(buffer)) and (data := self._fetch()) != b"":
            self._fetched = io.BytesIO(data or b"")
        return count


def _line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
