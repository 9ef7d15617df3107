"""What runs inside a Dask worker: it starts stations, and carries bytes to and from them.

These are coroutines on the worker's event loop, so they take none of its threads.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

LEASE_SECONDS = 30.0
"""A station that its run has not asked after for this long is stopped: the run has died."""
PARTING_SECONDS = 5.0
"""How long a station may take to stop by itself."""
_POLL_SECONDS = 5.0

_stations: dict[str, "_Process"] = {}


class _Process:
    def __init__(self, token: str, device: str, seat: str) -> None:
        self._token, self._folder = token, tempfile.mkdtemp(prefix="autotune-")
        self.connection, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), self._folder, device, seat]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "autotune.tuner.cluster.station", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,  # With a worker inside the run's own process, stdout is for --json.
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "TMPDIR": self._folder,  # Whatever its children leave goes with it.
                },
            )
        self._lease: asyncio.TimerHandle | None = None
        self.renew_lease()

    async def connect(self) -> None:
        self.reader, self.writer = await asyncio.open_connection(sock=self.connection)

    def renew_lease(self) -> None:
        if self._lease:
            self._lease.cancel()
        loop = asyncio.get_running_loop()
        self._lease = loop.call_later(
            LEASE_SECONDS, lambda: loop.create_task(stop_station(self._token))
        )

    async def stop(self) -> None:
        self.writer.transport.abort()
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, PARTING_SECONDS)
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)
        shutil.rmtree(self._folder, ignore_errors=True)


async def start_station(token: str, device: str, seat: str) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_news)
    _stations[token] = _Process(token, device, seat)
    await _stations[token].connect()


async def write_to_station(token: str, data: bytes) -> None:
    if station := _stations.get(token):
        station.writer.write(data)


async def read_from_station(token: str) -> bytes | None:
    """None if it has said nothing for a while, and no bytes once it has ended."""
    if not (station := _stations.get(token)):
        return b""
    station.renew_lease()
    try:
        return await asyncio.wait_for(station.reader.read(2**24), _POLL_SECONDS)
    except TimeoutError:
        return None
    except ConnectionError:
        return b""


async def stop_station(token: str) -> None:
    if station := _stations.pop(token, None):
        await station.stop()


def _is_news(record: logging.LogRecord) -> bool:
    """Dask logs every call, which would be a line for each trial."""
    return record.args != (read_from_station.__name__,)
