"""The problems that wait for a card, and which card may have which."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.tuner.request import Job, check_job
from autotune.tuner.schedule import Priority


@dataclass(eq=False)
class Task:
    job: Job
    priority: Priority = field(default=Priority(1.0, is_new=True))
    model: str | None = None
    """The model of card that it was begun on. The store keeps each model's trials apart."""
    spent_trials: int = 0
    """On that model, in this run."""
    losses: int = 0
    objections: dict[tuple[str, int], str | None] = field(default_factory=dict)

    def objection(self, device: Device) -> str | None:
        """Why it cannot be tuned on such a device."""
        kind = (device.name, device.memory_bytes)
        if kind not in self.objections:
            try:
                self.objections[kind] = None
                check_job(self.job, device)
            except AutotuneError as error:
                self.objections[kind] = str(error)
        return self.objections[kind]


class Backlog:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.tasks = [Task(job) for job in jobs]

    def misfit(self, devices: Collection[Device]) -> str | None:
        """What is wrong with the first problem that none of these devices can take."""
        for task in self.tasks:
            objections = [task.objection(device) for device in devices]
            if objections and all(objections):
                return objections[0]
        return None

    def rank(self, priorities: Sequence[Priority]) -> None:
        """The largest shares go first: begun last, one would leave the other cards idle."""
        for task, priority in zip(self.tasks, priorities, strict=True):
            task.priority = priority
        self.tasks.sort(key=lambda task: -task.priority.gain)

    def take(self, device: Device, fleet: Collection[Device]) -> Task | None:
        """A problem that has lost its card waits for the same model, while there is one."""
        for task in self.tasks:
            alike = (d for d in fleet if d.name == task.model and not task.objection(d))
            if not task.objection(device) and (device.name == task.model or not any(alike)):
                self.tasks.remove(task)
                if device.name != task.model:
                    task.model, task.spent_trials = device.name, 0
                return task
        return None

    def put_back(self, task: Task) -> None:
        """Last, so that the others are done before a problem that kills workers meets another."""
        self.tasks.append(task)
