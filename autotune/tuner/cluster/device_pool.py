"""The devices that a run has, as workers come and go."""

import contextlib
import math
import pickle
import time

from distributed import Client

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.tuner.cluster import tasks
from autotune.tuner.cluster.fingerprint import fingerprint
from autotune.tuner.cluster.messages import Lost, OpenArguments, Opened
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.cluster.remote_device import Events, RemoteDevice

_POLL_SECONDS, _POLL_TIMEOUT_SECONDS = 0.5, 2.0
_SILENCE_SECONDS = 60.0  # By default, Dask itself waits five minutes for a silent worker.


class DevicePool:
    def __init__(self, client: Client, placement: Placement, run: OpenArguments) -> None:
        self.events: Events = Events()
        self.devices: dict[str, RemoteDevice] = {}
        """By key."""
        self.notices: list[str] = []
        self._client, self._placement = client, placement
        self._run, self._fingerprint = pickle.dumps(run), fingerprint()
        self._refusals: dict[RemoteDevice, str] = {}
        self._models: dict[str, Device] = {}
        self._workers: list[str] = []
        self._polled_at, self._has_answered = -math.inf, False

    @property
    def ready(self) -> dict[RemoteDevice, Opened]:
        """Beside a GPU, a worker that fell back on the CPU device gets nothing."""
        opened = {remote: remote.opened for remote in self.devices.values() if remote.opened}
        gpus = {remote: found for remote, found in opened.items() if not found.device.is_cpu}
        return opened if all(device.is_cpu for device in self._models.values()) else gpus

    @property
    def is_opening(self) -> bool:
        return any(not (remote.opened or remote.is_waiting) for remote in self.devices.values())

    def poll(self) -> None:
        """Opens the devices of new workers, and reports those of gone or silent ones as lost."""
        if time.monotonic() < self._polled_at + _POLL_SECONDS:
            return
        self._has_answered = False
        with contextlib.suppress(Exception):  # Dask has many ways to lose its scheduler.
            self._workers = sorted(self._client.nthreads(callback_timeout=_POLL_TIMEOUT_SECONDS))
            self._has_answered = True
            self._open_new_devices()
        self._polled_at = time.monotonic()
        for remote in self.devices.values():
            if remote.worker not in self._workers:
                self.events.put((remote, Lost("it has left the cluster")))
            elif self._polled_at > remote.heard_at + _SILENCE_SECONDS:
                self.events.put((remote, Lost("it no longer answers")))

    def admit(self, remote: RemoteDevice, opened: Opened) -> None:
        remote.opened, model = opened, opened.device.name
        if opened.device.is_cpu and self._placement.devices == ["auto"]:
            self.notices.append(
                f"{remote.name} has no NVIDIA driver. It tunes on the CPU device, whose times say "
                "nothing about a GPU, and only until a GPU joins."
            )
        if self._models and model not in self._models:
            self.notices.append(
                f"{remote.name} is another model, {model}: a problem gets a winner only for the "
                "model that tunes it."
            )
        self._models[model] = opened.device

    def drop(self, remote: RemoteDevice, reason: str) -> None:
        """A device that has worked is opened again if its worker is still there."""
        del self.devices[remote.key]
        remote.release()
        if not remote.opened:
            self._refusals[remote] = f"{remote.name}: {reason}"
        self.notices.append(f"{'Lost' if remote.opened else 'Not using'} {remote.name}: {reason}.")

    def check_refusals(self) -> None:
        """Raises if every worker is refused, or any device of this machine."""
        if self._refusals and not (self._placement.scheduler and self.devices):
            raise AutotuneError(f"cannot use {next(iter(self._refusals.values()))}")

    def why_idle(self) -> str:
        where = self._placement.scheduler or "this machine"
        if any(remote.is_waiting and not remote.opened for remote in self.devices.values()):
            return f"another run has had the cards at {where}"
        if not self._has_answered:
            return f"the scheduler at {where} has not answered"
        refusal = next(iter(self._refusals.values()), None)
        return f"there has been no usable worker at {where}" + (f" ({refusal})" if refusal else "")

    def close(self) -> None:
        """Waits, so that the next run finds the devices free."""
        deadline = time.monotonic() + 2 * tasks.CLOSE_SECONDS
        with contextlib.suppress(Exception):
            for future in [remote.submit(tasks.close_device) for remote in self.devices.values()]:
                future.exception(timeout=max(0.01, deadline - time.monotonic()))

    def _open_new_devices(self) -> None:
        self._refusals = {r: why for r, why in self._refusals.items() if r.worker in self._workers}
        taken = {remote.slot for remote in (*self.devices.values(), *self._refusals)}
        for worker in self._workers:
            for index, device in enumerate(self._placement.devices):
                if (slot := f"{worker}/{index}") not in taken:
                    self._open(worker, slot, device)

    def _open(self, worker: str, slot: str, device: str) -> None:
        name = device
        if self._placement.scheduler:
            name = f"worker {worker}" + f" ({device})" * (len(self._placement.devices) > 1)
        # Each time, since the scheduler may have restarted.
        self._client.subscribe_topic(tasks.TOPIC, self._on_event)
        remote = RemoteDevice(self._client, worker, slot, name, self.events)
        self.devices[remote.key] = remote
        remote.start(tasks.open_device, self._fingerprint, device, slot, self._run)

    def _on_event(self, event: tuple[float, tuple[str, bytes | None]]) -> None:
        _, (key, data) = event
        if remote := self.devices.get(key):
            remote.heard_at = time.monotonic()
            if data:
                remote.deliver(lambda: data)
