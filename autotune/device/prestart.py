"""Child processes that start before they are needed.

CUDA takes as long to start as this process takes to import its libraries, so the two overlap.
"""

from collections import defaultdict

from autotune.device.backends import resolve_device
from autotune.device.child import Child, Deferred

_WORKER = Deferred("autotune.device.measurement.worker", "Worker")
_started: defaultdict[str, list[Child]] = defaultdict(list)


def start_worker(choice: str) -> None:
    """For the next `take_worker`, on a GPU. One that nobody takes dies with this process."""
    if (device := resolve_device(choice)) != "cpu":
        _started[device].append(_opening(device))


def take_worker(device: str) -> Child:
    """It has been asked to open the device; `answer()` gives that."""
    return _started[device].pop() if _started[device] else _opening(device)


def _opening(device: str) -> Child:
    worker = Child(_WORKER)
    worker.ask("open", device)
    return worker
