"""`tune_model`: tunes the fused problems that a model runs."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from autotune.codegen.catalog import load_tunable
from autotune.core.errors import AutotuneError, notify
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate
from autotune.exporters.output import write_output
from autotune.pytorch.compiler.chains import Chains
from autotune.pytorch.compiler.recording import record
from autotune.runtime.prepared_call import forget_results
from autotune.runtime.targets import gpu_at
from autotune.tuner.chain import Chain
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.jobs import describe_job
from autotune.tuner.progress import ProgressBar
from autotune.tuner.request import Job, check_sizes
from autotune.tuner.run import in_order, tune_jobs, winners_of
from autotune.tuner.settings import Settings
from autotune.tuner.workloads.writer import format_workload

BUCKET = 1.25
"""Numbers of rows within this ratio share a winner."""


def tune_model(
    model: Any,
    inputs: Sequence[Any],
    named: Mapping[str, Any],
    seconds: float,
    workload: str | os.PathLike[str] | None,
) -> pd.DataFrame:
    if not isinstance(seconds, Real) or not isinstance(workload, str | os.PathLike | None):
        raise AutotuneError("seconds must be a number, and workload a path")
    settings = Settings(seconds=seconds) if seconds != 0 else None
    recording = record(model, inputs, named)
    counts = in_buckets(recording.counts)
    if not counts:
        raise AutotuneError("the model ran no matmul that torch.compile could trace")
    if workload is not None:
        write_output(Path(workload), [format_workload(counts)])
    jobs = [
        Job(load_tunable(problem.op), problem, count=count) for problem, count in counts.items()
    ]
    if settings is None:
        return pd.DataFrame(map(describe_job, jobs))
    if recording.device is None:
        raise AutotuneError("the model is not on a GPU; with seconds=0, it only lists its problems")
    jobs = [job for job in jobs if _fits(job, recording.device)]
    chains = Chains(recording.chains, gpu_at((torch.device(recording.device).index, 0)).device)
    jobs = [_in_chain(job, chains.of(job.problem)) for job in jobs]
    torch.cuda.empty_cache()  # Variants run in another process.
    outcomes = []
    try:
        with ProgressBar(visible=True) as bar:
            placement = Placement(recording.device)
            for outcome in tune_jobs(jobs, settings, placement, None, bar, time.monotonic()):
                chains.take_winner(outcome)
                outcomes.append(outcome)
    finally:
        forget_results()
    return winners_of(in_order(outcomes, jobs))


def in_buckets(counts: Mapping[Problem, int]) -> dict[Problem, int]:
    """Each bucket is tuned at its most frequent size. One row has kernels of its own."""
    buckets = Counter[Problem]()
    for problem in sorted(counts, key=lambda each: (counts[each], each.shape), reverse=True):
        near = (bucket for bucket in buckets if _are_near(bucket, problem))
        buckets[next(near, problem)] += counts[problem]
    return dict(buckets)


def _are_near(one: Problem, other: Problem) -> bool:
    fewer, more = sorted(evaluate(problem.shape[0], {}) for problem in (one, other))
    is_alike = replace(one, shape=one.shape[1:]) == replace(other, shape=other.shape[1:])
    return bool(is_alike and more <= BUCKET * fewer)


def _in_chain(job: Job, chain: Chain | None) -> Job:
    """Families far simpler than the one that serves cannot win, and are slow to measure."""
    if chain is None:
        return job
    levels = {family.name: family.level for family in job.tunable.families}
    least = levels[chain.serving[job.problem].family] - 1
    families = tuple(family for family in job.tunable.families if family.level >= least)
    return replace(job, tunable=replace(job.tunable, families=families), chain=chain)


def _fits(job: Job, device: str) -> bool:
    try:
        check_sizes([job], device)
    except AutotuneError as error:
        notify(f"skipping: {error}")
        return False
    return True
