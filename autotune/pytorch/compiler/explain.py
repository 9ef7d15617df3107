"""`explain`: what the backend takes of a model, what it leaves and why, and the gain."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import torch

from autotune.core.errors import AutotuneError
from autotune.core.problem import format_shape
from autotune.pytorch.compiler.backend import Backend
from autotune.pytorch.compiler.recording import compiling_anew, step_of
from autotune.pytorch.compiler.selection import Verdict
from autotune.runtime.linear_arguments import GROUPED

WHOLE_MODEL = "whole model"
_WARM_UP_CALLS, _ROUNDS = 3, 9


def explain(
    model: Any, inputs: Sequence[Any], named: Mapping[str, Any], mode: str | None
) -> pd.DataFrame:
    verdicts: list[Verdict] = []
    with compiling_anew(model) as plain:
        ours = step_of(plain, inputs, named, backend=Backend(verdicts.extend), mode=mode)
        ours()
        if not verdicts:
            raise AutotuneError(
                "no matmul was traced; give the model itself, not a function that calls it compiled"
            )
        time_us, peer_us = _in_turns([ours, step_of(plain, inputs, named, mode=mode)])
    taken = sum(not verdict.reason for verdict in verdicts)
    whole = _row(WHOLE_MODEL, time_us, peer_us) | {
        "basis": "measured",
        "taken": taken > 0,
        "reason": f"{taken} of {len(verdicts)} sites taken",
    }
    return pd.DataFrame([*map(_describe, verdicts), whole])


def _row(site: str, time_us: float = math.nan, peer_us: float = math.nan) -> dict[str, Any]:
    return {
        "site": site,
        **dict.fromkeys(("shape", "steps", "kernel"), ""),
        "time_us": round(time_us, 1),
        "peer_us": round(peer_us, 1),
        "speedup": round(peer_us / time_us, 2),
        "basis": "",
    }


def _describe(verdict: Verdict) -> dict[str, Any]:
    problem, found = verdict.problem, verdict.comparison
    row = _row(verdict.site.name, *((found.time_us, found.peer_us) if found else ()))
    if problem:
        batch = f"{problem.batch} of " if problem.is_batched else ""
        batch = f"{problem.batch} experts, " if problem.op == GROUPED else batch
        row |= {"shape": batch + format_shape(problem.shape), "steps": problem.epilogue}
    if found:
        row |= {"kernel": found.kernel, "basis": found.basis}
    return row | {"taken": not verdict.reason, "reason": verdict.reason}


def _in_turns(steps: Sequence[Callable[[], None]]) -> list[float]:
    """Median microseconds, from a call until the GPU has finished it."""

    def timed(step: Callable[[], None]) -> float:
        started = time.perf_counter()
        step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - started)

    rounds = [[timed(step) for step in steps] for _ in range(_WARM_UP_CALLS + _ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds[_WARM_UP_CALLS:], strict=True)]
