"""Reads Kernel Tuner's strategy and budget as our settings."""

from collections.abc import Mapping
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.tuner.settings import SAMPLERS, Settings

_BUDGET = ("max_fevals", "time_limit")
_USUAL_TRIALS = 100  # As Kernel Tuner's own searches have.
_SAMPLER_OF = {"brute_force": "exhaustive", "random_sample": "random"}


def read_settings(strategy: Any, options: Mapping[str, Any], seed: int) -> Settings:
    """Any other strategy's name stands for our own search, and so does a budget alone."""
    if not isinstance(strategy, str | None):
        raise AutotuneError("a strategy of your own is not supported; give a name or None")
    for name in options.keys() - _BUDGET:
        raise AutotuneError(
            f"the strategy option {name} is not supported: only {', '.join(_BUDGET)}"
        )
    trials, seconds = map(options.get, _BUDGET)
    if trials is None and seconds is None:
        strategy = strategy or "brute_force"
        trials = None if strategy == "brute_force" else _USUAL_TRIALS
    return Settings(
        trials, seconds, sampler=_SAMPLER_OF.get(strategy or "", SAMPLERS[0]), seed=seed
    )
