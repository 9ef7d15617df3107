"""Power, from a counter of joules that the card updates only now and then."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from autotune.core.errors import AutotuneError

SETTLING_SECONDS, WINDOW_SECONDS = 0.3, 1.0
"""The counter moves about every 100 ms, and lags behind a change of load."""
_POLL_SECONDS = 0.001
_LEAST_STEPS = 4

Reading = tuple[float, float]
"""Seconds, and the counter's joules."""


@contextmanager
def polling(read_joules: Callable[[], float]) -> Iterator[list[Reading]]:
    """The list fills while the body waits for the device."""
    readings: list[Reading] = []
    done = threading.Event()

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            joules = read_joules()
            readings.append((time.perf_counter(), joules))

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        yield readings
    finally:
        done.set()
        poller.join()


def steady_watts(readings: Sequence[Reading]) -> float:
    """Between two moments at which the counter moved, so that its steps add no error."""
    steps = [
        now
        for before, now in itertools.pairwise(readings)
        if now[1] != before[1] and now[0] >= readings[0][0] + SETTLING_SECONDS
    ]
    if len(steps) < _LEAST_STEPS:
        raise AutotuneError("the card's energy counter moves too seldom to measure with")
    (start, first), (end, last) = steps[0], steps[-1]
    return (last - first) / (end - start)
