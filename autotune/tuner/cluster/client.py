"""Tunes problems on several devices at once. This process alone writes the database."""

import contextlib
import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import Empty

from autotune.codegen.source import is_stale
from autotune.core.errors import AutotuneError, NoResultError, notify
from autotune.core.trial import Trial, Variant
from autotune.store.database import Database, database_path
from autotune.tuner.assignment import Assignment
from autotune.tuner.cluster import messages, tasks
from autotune.tuner.cluster.backlog import Backlog, QueuedJob
from autotune.tuner.cluster.connection import connect
from autotune.tuner.cluster.device_pool import DevicePool
from autotune.tuner.cluster.files import find_user_files
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.cluster.remote_device import RemoteDevice
from autotune.tuner.progress import ProgressBar
from autotune.tuner.recorder import Outcome, ProblemRecorder, RunRecorder
from autotune.tuner.request import Job
from autotune.tuner.schedule import Schedule
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import SearchResult

MAX_LOSSES = 3
"""A problem is given up once it has lost this many devices, since it may be what kills them."""
# How long the devices that open first wait for those that were found with them.
_OPENING_SECONDS = 15.0
_TICK_SECONDS = 0.1


def tune_on_cluster(
    jobs: Sequence[Job],
    settings: Settings,
    placement: Placement,
    db: str | os.PathLike[str] | None,
    bar: ProgressBar,
    workload_began: float | None,
) -> Iterator[Outcome]:
    """As `tune_jobs`, but outcomes come in the order in which they finish."""
    firsts = {id(job.tunable): job for job in reversed(jobs)}.values()
    asked = [(job.request.portable(), job) for job in firsts if job.request]
    requests = {id(job.tunable): (request, job.problem) for request, job in asked}
    run = messages.OpenArguments(settings, requests, find_user_files(asked))
    seconds = settings.seconds or math.inf
    deadline = workload_began + seconds if workload_began else None
    with (
        Database(database_path(db), create=True) as database,
        connect(placement) as client,
        contextlib.closing(DevicePool(client, placement, run)) as pool,
        _deferred_interrupts() as interrupts,
    ):
        recorder = RunRecorder(database, settings, with_shipped=db is None)
        yield from _ClusterRun(jobs, pool, recorder, bar, deadline).run(placement.wait, interrupts)


@dataclass(frozen=True)
class _RunningJob:
    queued: QueuedJob
    recorder: ProblemRecorder
    due: float
    measured: set[str] = field(default_factory=set)


class _ClusterRun:
    """Chooses devices itself, since a problem's history and share depend on where it runs."""

    def __init__(
        self,
        jobs: Sequence[Job],
        pool: DevicePool,
        recorder: RunRecorder,
        bar: ProgressBar,
        workload_deadline: float | None,
    ) -> None:
        self._pool, self._recorder, self._bar = pool, recorder, bar
        self._in_workload, self._deadline = bool(workload_deadline), workload_deadline or math.inf
        self._backlog, self._schedule = Backlog(jobs), Schedule(self._deadline)
        self._running: dict[RemoteDevice, _RunningJob] = {}
        self._shown: _RunningJob | None = None
        self._abandoned: list[str] = []
        self._first_opened_at, self._busy_at = math.inf, time.monotonic()
        self._end_requests = 0
        self._ending: BaseException | None = None

    def run(self, wait: float, interrupts: list[KeyboardInterrupt]) -> Iterator[Outcome]:
        has_begun = False
        while self._running or (self._backlog.jobs and not self._ending):
            self._pool.poll()
            with contextlib.suppress(Empty):
                remote, event = self._pool.events.get(timeout=_TICK_SECONDS)
                if remote.key in self._pool.devices and (outcome := self._handle(remote, event)):
                    yield outcome
            if interrupts:
                self._end(interrupts.pop())
            has_begun = has_begun or (not self._ending and self._begin())
            # Not before, since a refusal may yet become the run's one line.
            while has_begun and self._pool.notices:
                notify(self._pool.notices.pop(0))
            if has_begun and not self._ending:
                yield from self._assign()
            self._show_oldest()
            if not self._ending and self._pool.events.empty():
                self._check_idle_time(wait)
        if self._ending:
            raise self._ending
        if problems := ", ".join(self._abandoned):
            raise NoResultError(f"gave up on {problems} after losing {MAX_LOSSES} workers to it")

    def _handle(self, remote: RemoteDevice, event: messages.Event) -> Outcome | None:
        match event:
            case messages.Waiting():
                remote.is_waiting = True
                notify(f"{remote.name} waits: another worker or run is timing on that card.")
            case messages.Opened():
                self._pool.admit(remote, event)
                self._first_opened_at = min(self._first_opened_at, time.monotonic())
            case messages.Lost(reason):
                self._lose(remote, reason)
            case Trial():
                self._record(self._running[remote], event)
            case Variant():
                self._running[remote].recorder.moved(event)
            case list():
                self._running[remote].recorder.finals(event)
            case messages.Progress() if self._running[remote] is self._shown:
                self._bar.update_search(event.fraction, event.measured, event.best_us)
            case None | SearchResult(interrupted=True) if not self._ending:
                self._lose(remote, "someone else interrupted it")
            case None:
                del self._running[remote]
            case AutotuneError():
                del self._running[remote]
                self._fail(f"{event} (on {remote.name})")
            case SearchResult():
                running, self._shown = self._running.pop(remote), None
                if event.measured:
                    self._schedule.learn(event.least_seconds)
                outcome = running.recorder.outcome(event)
                return replace(outcome, measured=outcome.measured + running.queued.spent_trials)
        return None

    def _record(self, running: _RunningJob, trial: Trial) -> None:
        recipe = trial.variant.recipe
        # A header that stayed behind would have good variants stored as compile errors.
        if Path(recipe.template).is_absolute() and is_stale(recipe, trial.variant.source_hash):
            self._fail(
                f"a worker generated another source from {recipe.template}: a file that it "
                "uses has changed, or was not sent because it is named by its absolute path"
            )
            return
        running.recorder.trial(trial)
        running.measured.add(trial.variant.identity)

    def _begin(self) -> bool:
        """Whatever is wrong with the last problem is said before the first one is tuned."""
        self._pool.check_refusals()
        devices = [opened.device for opened in self._pool.ready.values()]
        is_early = time.monotonic() < self._first_opened_at + _OPENING_SECONDS
        if not devices or (self._pool.is_opening and is_early):
            return False
        if error := self._backlog.first_error(devices):
            raise AutotuneError(error)
        if self._deadline < math.inf:
            jobs = [queued.job for queued in self._backlog.jobs]
            self._backlog.rank(self._recorder.priorities(jobs, devices[0]))
        return True

    def _assign(self) -> Iterator[Outcome]:
        """Gives each idle device a problem, and yields those that get no time and need none."""
        ready = self._pool.ready
        devices = [opened.device for opened in ready.values()]
        for remote, opened in ready.items():
            device = opened.device
            while remote not in self._running and (queued := self._backlog.take(device, devices)):
                share = self._share(queued, remote)
                # What a lost device measured still needs its finals.
                may_skip = share == 0 and not queued.spent_trials
                if may_skip and (stored := self._recorder.stored_outcome(queued.job, device)):
                    yield stored
                else:
                    self._submit(queued, share, remote, opened)

    def _submit(
        self, queued: QueuedJob, share: float | None, remote: RemoteDevice, opened: messages.Opened
    ) -> None:
        job = queued.job
        recorder = self._recorder.open(job, opened.device, ProgressBar(visible=False))
        assignment = Assignment(recorder.history, self._in_workload, share, queued.spent_trials)
        self._running[remote] = _RunningJob(queued, recorder, time.monotonic() + (share or 0))
        left, compilers = self._deadline - time.monotonic(), self._compilers(opened)
        task = messages.TuneArguments(id(job.tunable), job.problem, assignment, left, compilers)
        remote.start(tasks.tune, pickle.dumps(task))

    def _share(self, queued: QueuedJob, remote: RemoteDevice) -> float | None:
        if self._deadline == math.inf:
            return None
        others = [
            self._running[other].due if other in self._running else 0.0
            for other in self._pool.ready
            if other is not remote
        ]
        waiting = [other.priority for other in self._backlog.jobs]
        return self._schedule.share(queued.priority, waiting, others)

    def _compilers(self, opened: messages.Opened) -> int:
        """Its part of the cores that it shares with the other devices that have work, or will."""
        beside = [
            remote in self._running
            for remote, other in self._pool.ready.items()
            if other.host == opened.host and other.cores & opened.cores
        ]
        sharers = min(len(beside), sum(beside) + len(self._backlog.jobs))
        return max(1, len(opened.cores) // sharers)

    def _lose(self, remote: RemoteDevice, reason: str) -> None:
        self._pool.drop(remote, reason)
        if running := self._running.pop(remote, None):
            queued = running.queued
            queued.losses += 1
            queued.spent_trials += len(running.measured)
            if queued.losses < MAX_LOSSES:
                # Last, so that the others are done before a problem that kills workers goes on.
                self._backlog.jobs.append(queued)
            else:
                self._abandoned.append(str(queued.job.problem))

    def _fail(self, reason: str) -> None:
        if not self._ending:
            self._end(AutotuneError(reason))

    def _end(self, cause: BaseException) -> None:
        """The first time, searches end and finals are held; the second time, those end too."""
        self._ending = self._ending or cause
        self._end_requests += 1
        if self._end_requests > 2:
            raise self._ending
        for remote in self._running:
            remote.interrupt()

    def _show_oldest(self) -> None:
        """The progress bar follows one problem at a time."""
        oldest = next(iter(self._running.values()), None)
        if oldest and oldest is not self._shown:
            self._bar.show(str(oldest.queued.job.problem))
        self._shown = oldest

    def _check_idle_time(self, wait: float) -> None:
        if self._running or self._pool.is_opening or not self._backlog.jobs:
            self._busy_at = time.monotonic()
        elif time.monotonic() > self._busy_at + wait:
            raise AutotuneError(
                self._backlog.first_error([opened.device for opened in self._pool.ready.values()])
                or f"for {wait:g} s (--wait sets that), {self._pool.why_idle()}; "
                "what was measured is stored, and running again resumes"
            )


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[list[KeyboardInterrupt]]:
    """Ctrl-C is listed instead of raised, so that it never cuts a commit short."""
    interrupts: list[KeyboardInterrupt] = []
    with contextlib.ExitStack() as stack:
        for stop in (signal.SIGINT, signal.SIGTERM):
            is_ours = signal.getsignal(stop) is signal.default_int_handler
            if is_ours and threading.current_thread() is threading.main_thread():
                signal.signal(stop, lambda *_: interrupts.append(KeyboardInterrupt()))
                stack.callback(signal.signal, stop, signal.default_int_handler)
        yield interrupts
