"""Reads Kernel Tuner's strategy and budget as our settings."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from autotune.core.errors import AutotuneError, unknown
from autotune.tuner.settings import SAMPLERS, Settings

_BUDGET = ("max_fevals", "time_limit")
_USUAL_TRIALS = 100  # As Kernel Tuner's own searches have.
_SEARCHES = """
    adaptive_tabu_greywolf basinhopping bayes_opt diff_evo dual_annealing firefly_algorithm
    genetic_algorithm greedy_ils greedy_mls hybrid_vndx minimize mls ordered_greedy_mls pso
    pyatf_strategies simulated_annealing skopt"""
_SAMPLER_OF = {"brute_force": "exhaustive", "random_sample": "random"}
_SAMPLER_OF |= dict.fromkeys(_SEARCHES.split(), SAMPLERS[0])


def read_settings(strategy: Any, options: Mapping[str, Any], seed: int) -> Settings:
    """Each of its searches stands for our own search, and so does a budget alone."""
    if not isinstance(strategy, str | None):
        raise AutotuneError("a strategy of your own is not supported; give a name or None")
    if strategy and strategy not in _SAMPLER_OF:
        raise unknown("strategy", strategy, _SAMPLER_OF)
    for name in options.keys() - _BUDGET:
        raise AutotuneError(
            f"the strategy option {name} is not supported: only {', '.join(_BUDGET)}"
        )
    trials: Any = options.get("max_fevals")
    seconds: Any = options.get("time_limit")
    if not (isinstance(trials, Integral | None) and isinstance(seconds, Real | None)):
        raise AutotuneError("max_fevals is an integer, and time_limit a number of seconds")
    if trials is None and seconds is None:
        strategy = strategy or "brute_force"
        trials = None if strategy == "brute_force" else _USUAL_TRIALS
    return Settings(
        trials, seconds, sampler=_SAMPLER_OF.get(strategy or "", SAMPLERS[0]), seed=seed
    )
