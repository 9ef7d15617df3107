"""One device of one worker, as the client sees it: it submits that device's tasks."""

import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import import_module
from operator import methodcaller
from queue import SimpleQueue
from typing import TypeAlias

from distributed import Client, Future

from autotune.core.errors import AutotuneError
from autotune.device.child import ChildDiedError
from autotune.tuner.cluster import tasks
from autotune.tuner.cluster.connection import one_line
from autotune.tuner.cluster.messages import Event, Lost, Opened

Events: TypeAlias = SimpleQueue[tuple["RemoteDevice", Event]]


class RemoteDevice:
    def __init__(self, client: Client, worker: str, slot: str, name: str, events: Events) -> None:
        self.worker, self.slot, self.name = worker, slot, name
        self.key, self.heard_at = f"device-{uuid.uuid4().hex}", time.monotonic()
        self.opened: Opened | None = None
        self.is_waiting = False
        self._client, self._events = client, events
        # A scheduler unpickles each task and may have no autotune, so the worker imports them.
        self._module = client.submit(import_module, tasks.__name__, key=self.key, workers=[worker])
        self._futures: list[Future] = []

    def start(self, task: Callable[..., bytes], *args: object) -> None:
        """Its result comes as an event, after those that it has published."""
        with self._lost_on_error():
            self._futures = [future := self.submit(task, *args)]
            # In a thread, since fetching a result from a worker that has just died never ends.
            threading.Thread(target=self.deliver, args=(future.result,), daemon=True).start()

    def interrupt(self) -> None:
        with self._lost_on_error():
            self._futures.append(self.submit(tasks.interrupt))

    def release(self) -> None:
        """Its worker notices, and closes it."""
        for future in (*self._futures, self._module):
            future.release()

    def submit(self, task: Callable[..., object], *args: object) -> Future:
        call = methodcaller(task.__name__, self.key, *args)
        key = f"{task.__name__}-{uuid.uuid4().hex}"
        return self._client.submit(call, self._module, key=key, workers=[self.worker])

    def deliver(self, fetch: Callable[[], bytes]) -> None:
        with self._lost_on_error():
            self._events.put((self, pickle.loads(fetch())))

    @contextmanager
    def _lost_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = f"it cannot run this version of autotune: {one_line(error)}"
            if isinstance(error, AutotuneError):
                reason = str(error)
            elif isinstance(error, ChildDiedError):
                reason = "its tuning process died"
            elif isinstance(error, CancelledError | OSError) or self._client.status != "running":
                reason = "it no longer answers"
            self._events.put((self, Lost(reason)))
