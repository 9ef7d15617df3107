"""The tasks that run on a Dask worker. `key` names a device, and a future that the client holds.

Each device has a child process, so that Ctrl-C reaches the tuner as it does in a local run. The
tasks pass pickles on unopened, so a user's modules never enter the worker, which outlives the run.
"""

import contextlib
import sys
import threading
import time

from distributed import Worker, get_worker, secede

from autotune.device.child import Child, ChildDiedError, ChildTimeoutError, Deferred
from autotune.tuner.cluster.fingerprint import check_fingerprint

TOPIC = "autotune"
"""One for all runs, since a scheduler keeps the last events of each topic for good."""
CLOSE_SECONDS = 5.0
_HEARTBEAT_SECONDS = 1.0

_children: dict[str, tuple[Child, threading.Lock]] = {}


def open_device(key: str, fingerprint: dict[str, str], device: str, slot: str, run: bytes) -> bytes:
    check_fingerprint(fingerprint)
    child = Child(Deferred("autotune.tuner.cluster.device_tuner", "DeviceTuner"))
    _children[key] = child, threading.Lock()
    threading.Thread(target=_close_when_released, args=(key, get_worker()), daemon=True).start()
    return _call(key, "open", device, slot, run)


def tune(key: str, problem: bytes) -> bytes:
    return _call(key, "tune", problem)


def interrupt(key: str) -> None:
    child, _ = _children[key]
    child.interrupt()


def close_device(key: str) -> None:
    if not (found := _children.pop(key, None)):
        return
    child, in_call = found
    if not in_call.locked():
        with contextlib.suppress(ChildDiedError, ChildTimeoutError), in_call:
            child.call("close", timeout=CLOSE_SECONDS)
    child.terminate()
    with in_call:
        sys.stderr.write(child.output)
        child.close()


def _call(key: str, method: str, *args: object) -> bytes:
    """Publishes the child's events until its result comes."""
    secede()  # Frees the worker's thread for other devices, and for `interrupt`.
    child, in_call = _children[key]
    with in_call:
        child.ask(method, *args)
        while True:
            is_result, data = child.answer(None)
            if is_result:
                return bytes(data)
            get_worker().log_event(TOPIC, (key, data))


def _close_when_released(key: str, worker: Worker) -> None:
    """Dask cannot stop a running task, but it does release the futures of a client that dies."""
    while key in worker.data:
        worker.log_event(TOPIC, (key, None))
        time.sleep(_HEARTBEAT_SECONDS)
    close_device(key)
