"""The problems that wait for a device, and which device may have which."""

from collections.abc import Collection, Sequence

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.tuner.request import Job, check_job
from autotune.tuner.schedule import Priority


class QueuedJob:
    def __init__(self, job: Job) -> None:
        self.job, self.priority, self.losses = job, Priority(1.0, is_new=True), 0
        self.model: str | None = None
        """The model of GPU that it was begun on. The store keeps each model's trials apart."""
        self.spent_trials = 0
        """On that model, in this run."""
        self._errors: dict[tuple[str, int], str | None] = {}

    def error_on(self, device: Device) -> str | None:
        """Why it cannot be tuned on such a device."""
        kind = (device.name, device.memory_bytes)
        if kind not in self._errors:
            try:
                self._errors[kind] = None
                check_job(self.job, device)
            except AutotuneError as error:
                self._errors[kind] = str(error)
        return self._errors[kind]


class Backlog:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = [QueuedJob(job) for job in jobs]

    def first_error(self, devices: Collection[Device]) -> str | None:
        """What is wrong with the first problem that none of these devices can take."""
        errors = ([queued.error_on(device) for device in devices] for queued in self.jobs)
        return next((each[0] for each in errors if each and all(each)), None)

    def rank(self, priorities: Sequence[Priority]) -> None:
        """The largest shares go first: begun last, one would leave the other devices idle."""
        for queued, priority in zip(self.jobs, priorities, strict=True):
            queued.priority = priority
        self.jobs.sort(key=lambda queued: -queued.priority.gain)

    def take(self, device: Device, all_devices: Collection[Device]) -> QueuedJob | None:
        """A problem that has lost its device waits for the same model, while there is one."""
        for queued in self.jobs:
            alike = (d for d in all_devices if d.name == queued.model and not queued.error_on(d))
            if not queued.error_on(device) and (device.name == queued.model or not any(alike)):
                self.jobs.remove(queued)
                if device.name != queued.model:
                    queued.model, queued.spent_trials = device.name, 0
                return queued
        return None
