"""Tunes problems on several cards at once. This process alone writes the database."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeAlias

from autotune.codegen.source import is_stale
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.trial import Trial
from autotune.store.database import Database, database_path
from autotune.tuner.assignment import Assignment
from autotune.tuner.cluster import messages
from autotune.tuner.cluster.backlog import Backlog, Task
from autotune.tuner.cluster.files import pack
from autotune.tuner.cluster.fleet import Card, Fleet
from autotune.tuner.cluster.network import Roster, calling_the_roll, connected
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.progress import ProgressBar
from autotune.tuner.recorder import Outcome, ProblemRecorder, RunRecorder
from autotune.tuner.request import Job, Request
from autotune.tuner.schedule import Schedule
from autotune.tuner.settings import Settings

MAX_LOSSES = 3
"""A problem is given up once it has lost this many cards, since it may be what kills them."""
# How long cards that are ready wait for those that were found with them.
_ASSEMBLY_SECONDS = 15.0

_Event: TypeAlias = tuple[Card, messages.Report] | Roster | messages.Interrupt


def spread_jobs(
    jobs: Sequence[Job],
    settings: Settings,
    placement: Placement,
    db: str | os.PathLike[str] | None,
    bar: ProgressBar,
    workload_began: float | None,
) -> Iterator[Outcome]:
    """As `tune_jobs`, but outcomes come in the order in which they finish."""
    firsts = list({id(job.tunable): job for job in reversed(jobs)}.values())
    tunables = [(_request_of(job), job) for job in firsts]
    asked = [(request, job.problem) for request, job in tunables]
    briefing = messages.Briefing(settings, asked, pack(tunables))
    events = SimpleQueue[_Event]()
    with (
        Database(database_path(db), create=True) as database,
        connected(placement) as client,
        Fleet(client, placement, briefing, events.put) as fleet,
        calling_the_roll(client, events.put),
        _catching_interrupts(lambda: events.put(messages.Interrupt())),
    ):
        recorder = RunRecorder(database, with_shipped=db is None, objective=settings.objective)
        numbers = {id(job.tunable): number for number, job in enumerate(firsts)}
        terms = _Terms(settings, placement.wait, workload_began, numbers)
        yield from _Dispatcher(jobs, terms, fleet, recorder, bar).run(events)


@dataclass(frozen=True)
class _Terms:
    settings: Settings
    wait: float
    workload_began: float | None
    tunable_numbers: dict[int, int]
    """By the `id` of a tunable, its place in the briefing."""

    @property
    def deadline(self) -> float:
        began, seconds = self.workload_began, self.settings.seconds
        return began + seconds if began and seconds else math.inf


@dataclass(frozen=True)
class _Tenancy:
    """A problem on a card."""

    task: Task
    account: ProblemRecorder
    due: float
    trials: dict[str, Trial]


class _Dispatcher:
    def __init__(
        self,
        jobs: Sequence[Job],
        terms: _Terms,
        fleet: Fleet,
        recorder: RunRecorder,
        bar: ProgressBar,
    ) -> None:
        self._terms, self._fleet, self._recorder, self._bar = terms, fleet, recorder, bar
        self._backlog, self._schedule = Backlog(jobs), Schedule(terms.deadline)
        self._running: dict[Card, _Tenancy] = {}
        self._shown: _Tenancy | None = None
        self._abandoned: list[Task] = []
        self._has_begun = False
        self._first_ready_at, self._busy_at = math.inf, time.monotonic()
        self._interrupts = 0
        self._ending: BaseException | None = None

    def run(self, events: SimpleQueue[_Event]) -> Iterator[Outcome]:
        while self._running or (self._backlog.tasks and not self._ending):
            with contextlib.suppress(Empty):
                if outcome := self._handle(events.get(timeout=0.5)):
                    yield outcome
            if not self._ending and (self._has_begun or self._begin()):
                yield from self._assign()
            self._show_oldest()
            if not self._ending and events.empty():
                self._check_patience()
        if self._ending:
            raise self._ending
        if self._abandoned:
            problems = ", ".join(str(task.job.problem) for task in self._abandoned)
            raise NoResultError(f"gave up on {problems} after losing {MAX_LOSSES} workers to it")

    def _handle(self, event: _Event) -> Outcome | None:
        if isinstance(event, messages.Interrupt):
            self._end(KeyboardInterrupt())
        elif isinstance(event, Roster):
            for card in self._fleet.muster(event):
                self._lose(card, "it has left the cluster")
        elif event[0] in self._fleet:  # What a card says after it was given up comes too late.
            return self._hear(*event)
        return None

    def _hear(self, card: Card, report: messages.Report) -> Outcome | None:
        match report:
            case messages.Occupied():
                self._fleet.put_on_hold(card)
            case messages.Ready():
                self._fleet.admit(card, report)
                self._first_ready_at = min(self._first_ready_at, time.monotonic())
            case messages.Gone(reason):
                self._lose(card, reason)
            case messages.Measured(trial):
                self._record(self._running[card], trial)
            case messages.Moved(variant):
                self._running[card].account.moved(variant)
            case messages.Decided(finalists):
                self._running[card].account.finals(finalists)
            case messages.Advanced(fraction, measured, best_us) if (
                self._running[card] is self._shown
            ):
                self._bar.update_search(fraction, measured, best_us)
            case messages.Failed(reason):
                del self._running[card]
                self._fail(f"{reason} (on {card.name})")
            case messages.Finished(found) if not self._ending and (not found or found.interrupted):
                self._lose(card, "someone else interrupted it")
            case messages.Finished(findings):
                tenancy = self._running.pop(card)
                if findings:
                    if findings.measured:
                        self._schedule.learn(findings.least_seconds)
                    outcome = tenancy.account.outcome(findings)
                    self._shown = None
                    return replace(outcome, measured=outcome.measured + tenancy.task.spent_trials)
        return None

    def _record(self, tenancy: _Tenancy, trial: Trial) -> None:
        recipe = trial.variant.recipe
        # A header that stayed behind would have good variants stored as compile errors.
        if Path(recipe.template).is_absolute() and is_stale(recipe, trial.variant.source_hash):
            self._fail(
                f"a worker generated another source from {recipe.template}: a file that it "
                "uses has changed, or was not sent because it is named by its absolute path"
            )
            return
        tenancy.account.trial(trial)
        tenancy.trials[trial.variant.identity] = trial

    def _begin(self) -> bool:
        """Whatever is wrong with the last problem is said before the first one is tuned."""
        self._fleet.require_prospects()
        devices = [ready.device for ready in self._fleet.ready.values()]
        is_early = time.monotonic() < self._first_ready_at + _ASSEMBLY_SECONDS
        if not devices or (self._fleet.is_opening and is_early):
            return False
        if objection := self._backlog.misfit(devices):
            raise AutotuneError(objection)
        if self._terms.deadline < math.inf:
            jobs = [task.job for task in self._backlog.tasks]
            self._backlog.rank(self._recorder.priorities(jobs, devices[0]))
        self._fleet.announce()
        self._has_begun = True
        return True

    def _assign(self) -> Iterator[Outcome]:
        """Gives each idle card a problem, and yields those that get no time and need none."""
        ready = self._fleet.ready
        devices = [station.device for station in ready.values()]
        for card, station in ready.items():
            device = station.device
            while card not in self._running and (task := self._backlog.take(device, devices)):
                share = self._share(task, card)
                # What a lost card measured still needs its finals.
                may_stand = share == 0 and not task.spent_trials
                if may_stand and (standing := self._recorder.stored_outcome(task.job, device)):
                    yield standing
                else:
                    self._send(task, share, card, station)

    def _send(self, task: Task, share: float | None, card: Card, station: messages.Ready) -> None:
        account = self._recorder.open(task.job, station.device, ProgressBar(visible=False))
        turn = Assignment(
            account.history, bool(self._terms.workload_began), share, task.spent_trials
        )
        tunable = self._terms.tunable_numbers[id(task.job.tunable)]
        now = time.monotonic()
        self._running[card] = _Tenancy(task, account, now + (share or 0), {})
        left, compilers = self._terms.deadline - now, self._compilers(station)
        self._fleet.send(card, messages.Order(tunable, task.job.problem, turn, left, compilers))

    def _share(self, task: Task, card: Card) -> float | None:
        if self._terms.deadline == math.inf:
            return None
        others = [
            self._running[other].due if other in self._running else 0.0
            for other in self._fleet.ready
            if other is not card
        ]
        waiting = [other.priority for other in self._backlog.tasks]
        return self._schedule.share(task.priority, waiting, others)

    def _compilers(self, station: messages.Ready) -> int:
        """Its part of the cores that it shares with the other cards that have work, or will."""
        beside = [
            card in self._running
            for card, other in self._fleet.ready.items()
            if other.host == station.host and other.cores & station.cores
        ]
        sharers = min(len(beside), sum(beside) + len(self._backlog.tasks))
        return max(1, len(station.cores) // sharers)

    def _lose(self, card: Card, reason: str) -> None:
        self._fleet.drop(card, reason)
        if not (tenancy := self._running.pop(card, None)):
            return
        task = tenancy.task
        task.losses += 1
        task.spent_trials += len(tenancy.trials)
        if task.losses < MAX_LOSSES:
            self._backlog.put_back(task)
        else:
            self._abandoned.append(task)

    def _fail(self, reason: str) -> None:
        if not self._ending:
            self._end(AutotuneError(reason))

    def _end(self, cause: BaseException) -> None:
        """The first time, searches end and finals are held; the second time, those end too."""
        self._ending = self._ending or cause
        self._interrupts += 1
        if self._interrupts > 2:
            raise self._ending
        for card in self._running:
            self._fleet.send(card, messages.Interrupt())

    def _show_oldest(self) -> None:
        """The progress bar follows one problem at a time."""
        oldest = next(iter(self._running.values()), None)
        if oldest and oldest is not self._shown:
            self._bar.show(str(oldest.task.job.problem))
        self._shown = oldest

    def _check_patience(self) -> None:
        if self._running or self._fleet.is_opening or not self._backlog.tasks:
            self._busy_at = time.monotonic()
        elif time.monotonic() > self._busy_at + self._terms.wait:
            misfit = self._backlog.misfit([ready.device for ready in self._fleet.ready.values()])
            raise AutotuneError(
                misfit
                or f"for {self._terms.wait:g} s (--wait sets that), {self._fleet.why_idle()}; "
                "what was measured is stored, and running again resumes"
            )


def _request_of(job: Job) -> Request:
    assert job.request, "list_jobs gives every job its request"
    return job.request.portable()


@contextlib.contextmanager
def _catching_interrupts(on_interrupt: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C waits its turn among the events, so that it never cuts a commit short."""
    with contextlib.ExitStack() as stack:
        for stop in (signal.SIGINT, signal.SIGTERM):
            is_ours = signal.getsignal(stop) is signal.default_int_handler
            if is_ours and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, stop, signal.signal(stop, lambda *_: on_interrupt()))
        yield
