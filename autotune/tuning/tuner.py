"""Tunes one problem: proposes, compiles and measures until the budget ends, then holds finals."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Protocol

from autotune.catalog import Subject
from autotune.core.plan import Config
from autotune.core.problem import Problem
from autotune.core.trial import Finalist, Prior, Status, Trial, Variant
from autotune.rendering import make_variant, runs_alike
from autotune.search import Search
from autotune.space import Space
from autotune.tuning.finals import Finals, race, shortlist
from autotune.tuning.lab import FINALIST_RUNS, Lab
from autotune.tuning.settings import Budget, Settings
from autotune.tuning.stopping import EarlyStop

# With this many compiled and waiting, it is the device that sets the pace.
_READY = 4
_OBLIGED_TRIES = 4


@dataclass(frozen=True)
class History:
    """What earlier runs found for this problem on this device."""

    trials: Sequence[Trial] = ()
    finalists: Sequence[Trial] = ()
    winner: Trial | None = None
    hints: Sequence[tuple[str, Config]] = ()
    """Configs that won elsewhere."""
    priors: Sequence[Prior] = ()
    renewed_winner: Variant | None = None
    """What a stale winner's family generates today. It serves, so it must be beaten too."""


class Sink(Protocol):
    def trial(self, trial: Trial) -> None:
        """A trial has finished; it replaces any earlier one of the same variant."""

    def moved(self, variant: Variant) -> None:
        """A known variant now comes from another file."""

    def finals(self, finalists: Sequence[Finalist]) -> None: ...

    def progress(self, fraction: float, best_us: float | None) -> None: ...


class Tuner:
    def __init__(
        self,
        lab: Lab,
        subject: Subject,
        problem: Problem,
        spaces: Sequence[Space],
        settings: Settings,
        budget: Budget,
        sink: Sink,
    ) -> None:
        """The lab must have begun the problem."""
        self._lab, self._problem, self._settings, self._sink = lab, problem, settings, sink
        self._budget = budget
        self._spaces = spaces
        self._floor_us = lab.device.floor_us(problem.dtype.name, *subject.operation.work(problem))
        self._pending: dict[Future[bytes], Variant] = {}
        self._unreported: list[Trial] = []
        self._trials: dict[str, Trial] = {}
        self.measured = 0
        self.optional_seconds = 0.0
        """The time that the search took beyond the one variant that it must measure."""
        self.interrupted = False

    @property
    def trials(self) -> list[Trial]:
        """The fresh trials of the requested space, from this run and earlier ones."""
        return list(self._trials.values())

    def run(self, history: History) -> None:
        """Ctrl-C ends the search, or the finals, and sets `interrupted`."""
        settings = self._settings
        self._search = Search(self._spaces, settings.sampler, settings.seed, history.priors)
        self._resume(history)
        for phase in (self._explore, lambda: self._conclude(history)):
            try:
                phase()
            except KeyboardInterrupt:
                self.interrupted = True

    def _conclude(self, history: History) -> None:
        toolchain = self._lab.pool.toolchain.name
        settled = {t.variant.identity for t in history.finalists if t.toolchain == toolchain}
        unsettled = any(trial.variant.identity not in settled for trial in shortlist(self.trials))
        weigh, brief = self._settings.objective == "energy", self._budget.is_brief
        is_due = unsettled or history.renewed_winner or self._settings.sanitize or weigh
        has_failed = not is_due and self._fails_now(history.winner)
        if is_due or has_failed:
            finals = Finals(self._lab, self.trials, self._demote)
            standing = None if has_failed else history.winner
            defender = standing or self._try_renewed(history.renewed_winner)
            held = finals.hold(defender, self._settings.sanitize, weigh=weigh, brief=brief)
            self._sink.finals(held)

    def _fails_now(self, winner: Trial | None) -> bool:
        """It may have been stored by a release that checked less."""
        if winner is None:
            return False
        again = self._lab.measure(
            winner.variant, self._lab.compile(winner.variant, proven=True), None, FINALIST_RUNS
        )
        if again.status is not Status.OK:
            self._demote(again)
        return again.status is not Status.OK

    def _try_renewed(self, variant: Variant | None) -> Trial | None:
        if variant is None:
            return None
        trial = self._trials.get(variant.identity)
        if trial is None:
            trial = self._lab.measure(variant, self._lab.compile(variant, proven=True), None)
            self._sink.trial(trial)
        return trial if trial.status is Status.OK else None

    def _resume(self, history: History) -> None:
        outdated, stored = [], {trial.variant.identity for trial in history.trials}
        for trial in sorted(history.trials, key=lambda trial: trial.time_us or math.inf):
            known, today = trial.variant, self._today(trial.variant)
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

    def _today(self, stored: Variant) -> Variant | None:
        """The variant that this config stands for now, if it is in the requested space."""
        found = self._search.find(stored.family, stored.config)
        return found and make_variant(found[0], self._problem, found[1], self._lab.device)

    def _explore(self) -> None:
        """While the device measures one variant, the last one is stored and the next are chosen."""
        goal = min(self._budget.trials, self._search.remaining)
        is_open_ended = not (self._settings.trials or self._settings.sampler == "exhaustive")
        stop = EarlyStop(self._floor_us if is_open_ended else None, self._leader_is_ahead)
        obliged_until = None
        self._unproposed = goal
        self._lab.while_waiting = self._catch_up
        try:
            while self.measured < goal and (left := self._seconds_left()) > 0 and not stop.is_due():
                if not any(future.done() for future in self._pending):
                    self._catch_up()
                self._lab.make_ready()
                done = wait(self._pending, min(left, 1.0), FIRST_COMPLETED).done
                if binary := next((future for future in self._pending if future in done), None):
                    stop.observe(self._measure(binary).time_us)
                    obliged_until = obliged_until or time.monotonic()
                fraction = max(self.measured / goal, self._budget.fraction_spent())
                self._sink.progress(fraction, self._search.best_us)
        finally:
            self._lab.while_waiting = lambda: None
            for future in self._pending:
                future.cancel()
            self._report()
        self.optional_seconds = time.monotonic() - obliged_until if obliged_until else 0.0

    def _measure(self, binary: Future[bytes]) -> Trial:
        started = time.monotonic()
        trial = self._lab.measure(self._pending.pop(binary), binary, self._search.best_us)
        self._unreported.append(trial)
        self._learn(trial)
        self.measured += 1
        if trial.status is Status.OK:
            self._budget.busy_seconds += time.monotonic() - started
        return trial

    def _catch_up(self) -> None:
        self._report()
        # Enough to keep every compiler busy; more would only blind the search to recent results.
        lookahead = self._lab.pool.size * 3 // 2 + 1
        if self._budget.share == 0:
            lookahead = 1  # The most promising variant, not the quickest to compile.
        # A few seconds have room for one round of compiles, which must not wait for cached ones.
        is_urgent = self._settings.seconds and not self.measured
        while self._unproposed and len(self._pending) < lookahead:
            if not is_urgent and sum(binary.done() for binary in self._pending) >= _READY:
                break
            variant = self._propose()
            self._unproposed -= 1
            self._pending[self._lab.compile(variant)] = variant

    def _report(self) -> None:
        while self._unreported:
            self._sink.trial(self._unreported[0])
            self._unreported.pop(0)

    def _leader_is_ahead(self) -> bool:
        self._report()  # A failure must come after the pass that it replaces.
        raced = race(self._lab, shortlist(self.trials)[:1], self._demote, brief=True)
        return any(leader.time_us < (leader.peer_us or math.inf) for leader in raced)

    def _propose(self) -> Variant:
        proposal = self._search.ask()
        assert proposal is not None, "the goal never exceeds the configs that remain"
        return make_variant(proposal[0], self._problem, proposal[1], self._lab.device)

    def _seconds_left(self) -> float:
        """One variant is always measured. A workload wants one that passes, stored or new."""
        best_us, share = self._search.best_us, self._budget.share
        if share is not None and not best_us and self.measured < _OBLIGED_TRIES:
            return math.inf
        if self.measured or (share == 0 and best_us):
            return self._budget.seconds_left(best_us)
        return math.inf

    def _learn(self, trial: Trial) -> None:
        self._trials[trial.variant.identity] = trial
        self._search.tell(trial.variant.family, trial.variant.config, trial.time_us)

    def _demote(self, failed: Trial) -> None:
        self._sink.trial(failed)
        if failed.variant.identity in self._trials:
            self._trials[failed.variant.identity] = failed
