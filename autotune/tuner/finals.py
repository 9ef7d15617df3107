"""Verifies the fastest trials again, harder, and re-times them in turns with the baseline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from autotune.core.trial import TIE, Finalist, Status, Trial, VariantError, config_key
from autotune.device.measurement.worker import FINALIST_RUNS
from autotune.device.sanitizers import run_sanitizers
from autotune.device.session import DeviceSession

# Throttling moves a trial's time by over 10%, so anything this close may be the real best.
_MAX_FINALISTS, _MARGIN = 8, 1.2
_WIDE_SPREAD = 0.05


def shortlist(trials: Iterable[Trial]) -> list[Trial]:
    ranked = sorted(
        (trial for trial in trials if trial.status is Status.OK),
        key=lambda t: (t.time_us, t.variant.family, config_key(t.variant.config)),
    )
    cutoff = _MARGIN * (ranked[0].time_us or 0) if ranked else 0
    close = [trial for trial in ranked if (trial.time_us or 0) <= cutoff]
    # Trials can misjudge a whole family in the same way, so each one's best gets a place.
    leaders = {trial.variant.family: trial for trial in reversed(close)}
    close.sort(key=lambda trial: leaders[trial.variant.family] is not trial)
    return close[:_MAX_FINALISTS]


class Finals:
    def __init__(
        self, session: DeviceSession, trials: Sequence[Trial], on_failure: Callable[[Trial], None]
    ) -> None:
        self._session = session
        self._on_failure = on_failure
        self._candidates = {trial.variant.identity: trial for trial in trials}
        self._confirmed: dict[str, Trial] = {}
        self._sanitizer_warnings: dict[str, list[str]] = {}

    def hold(self, incumbents: Iterable[Trial], sanitize: bool, **options: bool) -> list[Finalist]:
        """`incumbents` are the stored winners, which keep their place unless they are beaten."""
        for incumbent in incumbents:
            self._confirm(incumbent)
        while True:  # Each failure lets the next best trial in.
            while waiting := self._unconfirmed():
                self._confirm(waiting[0])
            finalists = time_finalists(
                self._session, list(self._confirmed.values()), self._fail, **options
            )
            if sanitize:
                finalists = self._sanitize_leaders(finalists)
            if not self._unconfirmed() and len(finalists) == len(self._confirmed):
                return finalists

    def _unconfirmed(self) -> list[Trial]:
        best = shortlist(list(self._candidates.values()))
        return [trial for trial in best if trial.variant.identity not in self._confirmed]

    def _confirm(self, trial: Trial) -> None:
        variant = trial.variant
        again = self._session.measure(
            variant, self._session.compile(variant, proven=True), None, FINALIST_RUNS
        )
        if again.status is Status.OK:
            self._confirmed[variant.identity] = replace(trial, toolchain=again.toolchain)
        else:
            self._fail(again)

    def _sanitize_leaders(self, finalists: Sequence[Finalist]) -> list[Finalist]:
        """Every finalist that a tie could make the winner."""
        ours = [f for f in finalists if f.trial.variant.identity in self._candidates]
        costs = [finalist.joules or finalist.time_us for finalist in ours]
        cutoff = (1 + TIE) * min(costs, default=0)
        for trial in (f.trial for f, cost in zip(ours, costs, strict=True) if cost <= cutoff):
            try:
                if trial.variant.identity not in self._sanitizer_warnings:
                    warnings = run_sanitizers(self._session, trial.variant)
                    self._sanitizer_warnings[trial.variant.identity] = warnings
            except VariantError as failure:
                self._fail(Trial(trial.variant, trial.toolchain, failure.status, failure.message))
        return [
            replace(
                f,
                warnings=(*f.warnings, *self._sanitizer_warnings.get(f.trial.variant.identity, ())),
            )
            for f in finalists
        ]

    def _fail(self, failed: Trial) -> None:
        self._candidates.pop(failed.variant.identity, None)
        self._confirmed.pop(failed.variant.identity, None)
        self._on_failure(failed)


def time_finalists(
    session: DeviceSession,
    trials: Sequence[Trial],
    on_failure: Callable[[Trial], None],
    **options: bool,
) -> list[Finalist]:
    if not trials:
        return []
    try:
        result = session.time_interleaved([trial.variant for trial in trials], **options)
    except VariantError as failure:
        if len(trials) == 1:
            on_failure(
                Trial(trials[0].variant, trials[0].toolchain, failure.status, failure.message)
            )
            return []
        # Timing them one at a time finds the one that failed, and still ranks the others.
        return [
            finalist
            for trial in trials
            for finalist in time_finalists(session, [trial], on_failure, **options)
        ]
    finalists = []
    for index, (trial, timing) in enumerate(zip(trials, result.timings, strict=True)):
        erratic = [f"its timings spread by {timing.spread:.0%}"] * (timing.spread > _WIDE_SPREAD)
        warnings = (*result.warnings, *erratic)
        finalists.append(
            Finalist(
                trial,
                timing.time_us,
                timing.spread,
                result.peer,
                result.peer_us,
                warnings,
                result.tuned_peer_us,
                result.joules[index] if result.joules else None,
                result.peer_joules,
            )
        )
    return finalists
