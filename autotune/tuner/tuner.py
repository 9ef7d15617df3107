"""Tunes one problem: proposes, compiles and measures until the budget ends, then holds finals.

It needs no database, so it runs on a Dask worker as it does here.
"""

import math
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Protocol

from autotune.codegen.source import make_variant, runs_alike
from autotune.codegen.space import Space, legal_spaces
from autotune.codegen.space_sample import sampled_spaces
from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.core.trial import Finalist, Status, Trial, Variant
from autotune.device.measurement.worker import FINALIST_RUNS
from autotune.device.sanitizers import sanitizer_for
from autotune.device.session import DeviceSession
from autotune.search.lookahead import Lookahead
from autotune.search.search import Search
from autotune.tuner.assignment import Assignment
from autotune.tuner.budget import Budget
from autotune.tuner.early_stop import EarlyStop, floor_to_stop_at
from autotune.tuner.finals import Finals, shortlist, time_finalists
from autotune.tuner.request import Job
from autotune.tuner.settings import Settings

_TRIES_FOR_A_PASS = 4


class Sink(Protocol):
    """Takes each result as it comes: the database, or a queue that leads to it."""

    def trial(self, trial: Trial) -> None:
        """A trial has finished; it replaces any earlier one of the same variant."""

    def moved(self, variant: Variant) -> None:
        """A known variant now comes from another file."""

    def finals(self, finalists: Sequence[Finalist]) -> None: ...

    def progress(self, fraction: float, measured: int, best_us: float | None) -> None: ...


@dataclass(frozen=True)
class Listed:
    """The legal configs that a search chose from."""

    count: int
    is_sample: bool


@dataclass(frozen=True)
class SearchResult:
    trials: Sequence[Trial]
    """The fresh trials of the requested space, from this run and earlier ones."""
    measured: int
    listed: Listed
    interrupted: bool
    least_seconds: float
    """What went to setting up, to the first variant and to the finals."""


def begin_job(session: DeviceSession, job: Job, settings: Settings) -> None:
    timing = settings.timing_of(job.tunable.operation, job.problem)
    tunable = job.tunable.for_problem(job.problem)
    neighbours = job.chain.around(job.problem) if job.chain else None
    session.begin(tunable, job.problem, settings.seed, timing, neighbours)


def check_session(session: DeviceSession, settings: Settings) -> None:
    """Raises if the device cannot do what the settings ask."""
    if settings.sanitize:
        sanitizer_for(session.device)
    session.require_objective(settings.objective)


class Tuner:
    def __init__(
        self,
        session: DeviceSession,
        job: Job,
        settings: Settings,
        assignment: Assignment,
        sink: Sink,
    ) -> None:
        self._session, self._job, self._settings, self._sink = session, job, settings, sink
        self._assignment, self._history = assignment, assignment.history
        self._budget = Budget(settings, assignment.share, assignment.spent_trials)
        self._compiling: dict[Future[bytes], Variant] = {}
        self._unreported: list[Trial] = []
        self._trials: dict[str, Trial] = {}
        self._measured = 0
        self._optional_seconds = 0.0
        """The time that the search took beyond the one variant that it must measure."""

    def run(self) -> SearchResult:
        """Ctrl-C ends the search, and a second one the finals."""
        settings, interrupted = self._settings, False
        begin_job(self._session, self._job, settings)
        spaces, is_sample = self._list_configs()
        self._budget.discount_long_listing()
        self._search = Search(spaces, settings.sampler, settings.seed, self._history.priors)
        self._resume()
        for phase in (self._explore, self._hold_finals):
            try:
                phase()
            except KeyboardInterrupt:
                interrupted = True
        listed = Listed(sum(len(space.configs) for space in spaces), is_sample)
        least_seconds = self._budget.elapsed() - self._optional_seconds
        trials = list(self._trials.values())
        return SearchResult(trials, self._measured, listed, interrupted, least_seconds)

    def _list_configs(self) -> tuple[list[Space], bool]:
        """And whether they are only a sample."""
        families, problem = self._job.tunable.families, self._job.problem
        if sample := self._assignment.sample(families, self._settings):
            return sampled_spaces(families, problem, self._session.device, sample)
        return legal_spaces(families, problem, self._session.device), False

    def _resume(self) -> None:
        """Tells the search the stored trials that still hold. The others are tried first."""
        history = self._history
        outdated, stored = [], {trial.variant.identity for trial in history.trials}
        for trial in sorted(history.trials, key=lambda trial: trial.time_us or math.inf):
            known, today = trial.variant, self._regenerate(trial.variant)
            if today is None or (today.identity != known.identity and today.identity in stored):
                continue
            retried = self._settings.retry and trial.status is not Status.OK
            if runs_alike(known, today) and not retried:
                # Its results stay under the identity that they were stored with.
                moved = replace(known, recipe=today.recipe)
                self._learn(replace(trial, variant=moved))
                if today.recipe.to_json() != known.recipe.to_json():
                    self._sink.moved(moved)
            else:
                outdated.append((today.family, today.config))
        self._search.try_first([*outdated, *history.hints])

    def _regenerate(self, stored: Variant) -> Variant | None:
        """The variant that this config stands for now, if it is in the requested space."""
        found = self._search.find(stored.family, stored.config)
        return found and make_variant(found[0], self._job.problem, found[1], self._session.device)

    def _explore(self) -> None:
        goal = min(self._budget.trials, self._search.remaining)
        lookahead = self._lookahead = Lookahead(self._search, self._start_compiling, goal)
        stop, first_at = EarlyStop(self._floor_us(), self._leader_is_ahead), None
        try:
            while self._measured < goal and (left := self._seconds_left()) and not stop.is_due():
                if not any(future.done() for future in lookahead.awaited()):
                    self._report_and_propose()
                self._session.make_ready()
                wait(lookahead.awaited(), min(left, 1.0), FIRST_COMPLETED)
                if binary := lookahead.take():
                    stop.observe(self._measure(binary).time_us)
                    first_at = first_at or time.monotonic()
                fraction = max(self._measured / goal, self._budget.fraction_spent())
                self._sink.progress(fraction, self._measured, self._search.best_us)
        finally:
            for future in self._compiling:
                future.cancel()
            self._report()
        self._optional_seconds = time.monotonic() - first_at if first_at else 0.0

    def _measure(self, binary: Future[bytes]) -> Trial:
        started, variant = time.monotonic(), self._compiling.pop(binary)
        with self._session.measuring(variant, binary, self._search.best_us) as result:
            self._report_and_propose()  # While the device is busy.
        trial = result.result()
        self._unreported.append(trial)
        self._learn(trial)
        self._measured += 1
        if trial.status is Status.OK:
            self._budget.busy_seconds += time.monotonic() - started
        return trial

    def _report_and_propose(self) -> None:
        self._report()
        # With no time at all, it is the most promising variant, not the quickest to compile.
        compilers = 0 if self._budget.share == 0 else self._session.pool.size
        # A few seconds have room for one round of compiles, which must not wait for cached ones.
        is_urgent = bool(self._settings.seconds) and not self._measured
        self._lookahead.fill(compilers, is_urgent=is_urgent)

    def _start_compiling(self, family: Family, config: Config) -> Future[bytes]:
        variant = make_variant(family, self._job.problem, config, self._session.device)
        binary = self._session.compile(variant)
        self._compiling[binary] = variant
        return binary

    def _report(self) -> None:
        while self._unreported:
            self._sink.trial(self._unreported[0])
            self._unreported.pop(0)

    def _seconds_left(self) -> float:
        """One variant is always measured. A workload wants one that passes, stored or new."""
        best_us, share = self._search.best_us, self._budget.share
        if share is not None and not best_us and self._measured < _TRIES_FOR_A_PASS:
            return math.inf
        if share and self._lookahead.holds_first:
            return math.inf  # Otherwise the quickest to compile might win.
        if self._measured or (share == 0 and best_us):
            return self._budget.seconds_left(best_us)
        return math.inf

    def _floor_us(self) -> float | None:
        """None where the user has said how many configs to measure: then no time ends it early."""
        if self._settings.trials or self._settings.sampler == "exhaustive":
            return None
        return floor_to_stop_at(
            self._job.tunable.operation, self._job.problem, self._session.device
        )

    def _leader_is_ahead(self) -> bool:
        self._report()  # A failure must come after the pass that it replaces.
        leaders = shortlist(self._trials.values())[:1]
        timed = time_finalists(self._session, leaders, self._demote, brief=True)
        return any(leader.time_us < (leader.peer_us or math.inf) for leader in timed)

    def _hold_finals(self) -> None:
        """Unless the same finalists have met before, and their winner still passes."""
        history, settings, trials = self._history, self._settings, self._trials.values()
        allowed = {toolchain.name for toolchain in self._session.pool.toolchains}
        settled = {t.variant.identity for t in history.finalists if t.toolchain in allowed}
        unsettled = any(trial.variant.identity not in settled for trial in shortlist(trials))
        for_energy = settings.objective == "energy"
        is_due = unsettled or history.retimed_winners or settings.sanitize or for_energy
        has_failed = not is_due and self._fails_now(history.winner)
        if is_due or has_failed:
            finals = Finals(self._session, list(trials), self._demote)
            stored = None if has_failed else history.winner
            incumbents = filter(None, [stored, *map(self._retime, history.retimed_winners)])
            options = {"measure_energy": for_energy, "brief": self._budget.is_brief}
            self._sink.finals(finals.hold(incumbents, settings.sanitize, **options))

    def _fails_now(self, winner: Trial | None) -> bool:
        """It may have been stored by a release that checked less."""
        if winner is None:
            return False
        # Its record names a compiler, and that one's binary is what programs run.
        variant = winner.variant
        self._session.pool.prefer(winner.toolchain, variant.source, variant.plan.entries)
        again = self._session.measure(
            variant, self._session.compile(variant, proven=True), None, FINALIST_RUNS
        )
        if again.status is not Status.OK:
            self._demote(again)
        return again.status is not Status.OK

    def _retime(self, variant: Variant) -> Trial | None:
        trial = self._trials.get(variant.identity)
        if trial is None:
            trial = self._session.measure(
                variant, self._session.compile(variant, proven=True), None
            )
            self._sink.trial(trial)
        return trial if trial.status is Status.OK else None

    def _learn(self, trial: Trial) -> None:
        self._trials[trial.variant.identity] = trial
        self._search.tell(trial.variant.family, trial.variant.config, trial.time_us)

    def _demote(self, failed: Trial) -> None:
        self._sink.trial(failed)
        if failed.variant.identity in self._trials:
            self._trials[failed.variant.identity] = failed
