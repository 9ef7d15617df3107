"""Gives our trials the form of Kernel Tuner's results. All their times are in milliseconds."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from autotune.codegen.expressions import parse
from autotune.core.errors import AutotuneError, NoResultError, notify
from autotune.core.trial import Trial, format_config
from autotune.tuner.kernel_call.call import Formula, KernelCall
from autotune.tuner.recorder import Outcome

_COSTS = {
    "compile_time": "compile_seconds",
    "verification_time": "validation_seconds",
    "strategy_time": "search_seconds",
    "framework_time": "framework_seconds",
}


def read_metrics(metrics: Mapping[str, Any] | None, call: KernelCall) -> dict[str, Formula]:
    """Each may use those before it. They are checked now, so that no search is lost to them."""
    for name in call.space.keys() & {"time", "times", "benchmark_time", *_COSTS, *(metrics or ())}:
        raise AutotuneError(f"a result has its own {name}, so give that parameter another name")
    formulas: dict[str, Formula] = {}
    for name, given in (metrics or {}).items():
        if isinstance(given, str):
            expression = parse(f"the metric {name}", given, true_division=True)
            expression.check_names([*call.space, "time", *_COSTS, *formulas])
            given = expression.evaluate
        elif not callable(given):
            raise AutotuneError(f"the metric {name} must be a string or a function")
        formulas[name] = given
    return formulas


def results_of(
    outcome: Outcome, metrics: Mapping[str, Formula], kernel: str
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Failures stay out of the results, so that no `min` over those can pick a wrong kernel."""
    failed = [trial for trial in outcome.trials if not trial.time_us]
    if outcome.winner.empty:
        raise NoResultError(f"no valid kernel for {kernel}: {_summary(failed)}")
    if failed:
        notify(f"{kernel}: {_summary(failed)}")
    [winner] = outcome.winner.to_dict("records")
    final_us = {f.trial.variant.identity: f.time_us for f in outcome.finalists}
    final_us[winner["variant_hash"]] = winner["time_us"]
    results = {
        trial.variant.identity: _result(trial, final_us.get(trial.variant.identity, us), metrics)
        for trial in outcome.trials
        if (us := trial.time_us)
    }
    env = {
        "device_name": winner["device"],
        "compiler": winner["toolchain"],
        "problem_size": list(outcome.problem.shape),
        "best_config": results[winner["variant_hash"]],
        "warning": winner["warning"],
        "failures": [
            {**t.variant.config, "status": t.status.value, "message": t.message} for t in failed
        ],
    }
    return list(results.values()), env


def _result(trial: Trial, time_us: float, metrics: Mapping[str, Formula]) -> dict[str, Any]:
    time = float(time_us) / 1e3
    # What this call did not spend is 0. Verifying and timing are one step, and count as the first.
    costs = {key: 1e3 * (getattr(trial, name) or 0.0) for key, name in _COSTS.items()}
    result = {**trial.variant.config, "time": time, "times": [time], **costs, "benchmark_time": 0.0}
    for name, formula in metrics.items():
        result[name] = formula(result)
    return result


def _summary(failed: list[Trial]) -> str:
    counts = Counter(trial.status.value for trial in failed).most_common()
    example = (f"; {format_config(t.variant.config)}: {t.message}" for t in failed)
    failures = ", ".join(f"{count} {status}" for status, count in counts)
    return f"failures: {failures}{next(example, '')}".partition("\n")[0]
