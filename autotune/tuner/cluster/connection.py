"""Connects to the user's Dask scheduler, or starts one for this machine's devices."""

import contextlib
import logging
from collections.abc import Iterator

import dask.config
from distributed import Client, LocalCluster

from autotune.core.errors import AutotuneError
from autotune.tuner.cluster.files import MAX_BYTES
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.cluster.tasks import CLOSE_SECONDS

_LOCAL_CONNECT_SECONDS = 60.0
_LOGGERS = ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio")
_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": 4 * MAX_BYTES,
    # These wake many times a second, beside the process that times kernels.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
}


@contextlib.contextmanager
def connect(placement: Placement) -> Iterator[Client]:
    """Without a scheduler, one worker inside this process has all the devices."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):  # Losses are told in a line of our own.
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        stack.enter_context(dask.config.set(_CONFIG))
        address = placement.scheduler or stack.enter_context(_local_cluster()).scheduler_address
        timeout = placement.wait if placement.scheduler else _LOCAL_CONNECT_SECONDS
        try:
            client = Client(address, timeout=timeout, set_as_default=False)
        except OSError:
            raise AutotuneError(
                f"no scheduler answered at {address} within {timeout:g} s (--wait sets that)"
            ) from None
        except (ValueError, TypeError, RuntimeError) as error:
            raise AutotuneError(f"cannot use the scheduler {address}: {one_line(error)}") from None
        try:
            yield client
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=CLOSE_SECONDS)


def one_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def _local_cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=1,
        processes=False,
        memory_limit=None,
        protocol="tcp://",
        host="127.0.0.1",
        scheduler_port=0,
        silence_logs=False,
        # Dask has a status port even without a dashboard. This one serves no page.
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
