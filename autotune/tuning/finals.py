"""Verifies the fastest trials again, harder, and re-times them in turns with the baseline."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from autotune.model.trial import Finalist, Status, Trial, VariantError, config_key
from autotune.tuning.lab import FINALIST_RUNS, Lab

# Throttling moves a trial's time by over 10%, so anything this close may be the real best.
_MAX_FINALISTS, _MARGIN = 8, 1.2


def shortlist(trials: Sequence[Trial]) -> list[Trial]:
    ranked = sorted(
        (trial for trial in trials if trial.status is Status.OK),
        key=lambda t: (t.time_us, t.variant.family, config_key(t.variant.config)),
    )
    cutoff = _MARGIN * (ranked[0].time_us or 0) if ranked else 0
    return [trial for trial in ranked[:_MAX_FINALISTS] if (trial.time_us or 0) <= cutoff]


def hold_finals(
    lab: Lab, trials: Sequence[Trial], defender: Trial | None, on_failure: Callable[[Trial], None]
) -> list[Finalist]:
    """`defender` is the standing winner, which keeps its place unless it is beaten here."""
    standing = {trial.variant.identity: trial for trial in trials}
    confirmed: dict[object, Trial] = {}

    def confirm(trial: Trial) -> None:
        variant = trial.variant
        again = lab.measure(variant, lab.compile(variant), best_us=None, runs=FINALIST_RUNS)
        if again.status is Status.OK:
            confirmed[variant.identity] = replace(trial, toolchain=again.toolchain)
        else:
            standing.pop(variant.identity, None)
            on_failure(again)

    if defender:
        confirm(defender)
    # Each failure lets the next best trial in.
    while waiting := [
        t for t in shortlist(list(standing.values())) if t.variant.identity not in confirmed
    ]:
        confirm(waiting[0])
    return race(lab, list(confirmed.values()), on_failure)


def race(lab: Lab, trials: Sequence[Trial], on_failure: Callable[[Trial], None]) -> list[Finalist]:
    if not trials:
        return []
    try:
        result = lab.race([trial.variant for trial in trials])
    except VariantError as failure:
        if len(trials) == 1:
            on_failure(
                Trial(trials[0].variant, trials[0].toolchain, failure.status, failure.message)
            )
            return []
        # Racing the baseline one at a time finds the culprit, and still ranks the others.
        return [finalist for trial in trials for finalist in race(lab, [trial], on_failure)]
    warning = "; ".join(result.warnings)
    return [
        Finalist(trial, timing.time_us, timing.spread, result.peer, result.peer_us, warning)
        for trial, timing in zip(trials, result.timings, strict=True)
    ]
