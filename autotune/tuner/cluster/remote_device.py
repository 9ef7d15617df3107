"""One device of one worker, as the client sees it: it submits that device's tasks."""

import pickle
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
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

Events: TypeAlias = SimpleQueue["tuple[RemoteDevice, Event] | KeyboardInterrupt"]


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
        self._futures = [future := self._submit(task, *args)]
        # In a thread, since fetching a result from a worker that has just died never ends.
        threading.Thread(target=self.deliver, args=(future.result,), daemon=True).start()

    def interrupt(self) -> None:
        self._futures.append(self._submit(tasks.interrupt))

    def close(self) -> Future | None:
        closing = self._submit(tasks.close_device) if self._client.status == "running" else None
        for future in (*self._futures, self._module):
            future.release()
        return closing

    def deliver(self, fetch: Callable[[], bytes]) -> None:
        try:
            event = pickle.loads(fetch())
        except ChildDiedError:
            event = Lost("its tuning process died")
        except (CancelledError, OSError):
            event = Lost("it no longer answers")
        except AutotuneError as error:
            event = Lost(str(error))
        except Exception as error:
            event = Lost(f"it cannot run this version of autotune: {one_line(error)}")
        self._events.put((self, event))

    def _submit(self, task: Callable[..., object], *args: object) -> Future:
        call = methodcaller(task.__name__, self.key, *args)
        key = f"{task.__name__}-{uuid.uuid4().hex}"
        return self._client.submit(call, self._module, key=key, workers=[self.worker])
