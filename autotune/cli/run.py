"""The command that tunes."""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from autotune.cli import display, options
from autotune.core.errors import notify
from autotune.core.trial import OBJECTIVES, Status
from autotune.device.prestart import start_worker
from autotune.tuner.cluster.placement import DEFAULT_WAIT_SECONDS, Placement
from autotune.tuner.settings import COMPILERS, SAMPLERS, Settings
from autotune.tuner.user_kernel.options import KernelOptions

if TYPE_CHECKING:
    from autotune.tuner.recorder import Outcome


def run(
    operation: Annotated[
        str,
        Argument(
            metavar="OPERATION",
            help="Its name, a file of families or steps, or a T1 file.",
            show_default=False,
        ),
    ] = "",
    shapes: Annotated[
        list[str] | None,
        Argument(metavar="SHAPE...", help="As 512x512x512. 1,8,64x512x512 is three."),
    ] = None,
    workload: Annotated[
        Path | None, Option(help="A CSV of shapes and counts, or PyTorch TunableOp's recording.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the problems and stop.")] = False,
    dtype: options.Dtype = "float32",
    layout: options.Layout = "nn",
    batch: options.Batch = 1,
    epilogue: options.Epilogue = "",
    families: options.Families = None,
    values: options.Values = None,
    restrictions: options.Restrictions = None,
    kernel: options.Kernel = None,
    args: options.Args = None,
    block: options.Block = None,
    grid: options.Grid = None,
    shared: options.Shared = None,
    entry: options.Entry = None,
    include_dirs: options.IncludeDirs = None,
    symbols: options.Symbols = None,
    flags: options.Flags = None,
    partials: options.Partials = None,
    trials: Annotated[int | None, Option(help="New configs to measure for each shape.")] = None,
    seconds: Annotated[
        float | None,
        Option(help="Time for each shape, or for a whole workload. Default: up to 30 each."),
    ] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a variant, and its compile.")] = None,
    sampler: Annotated[str, Option(help=f"One of {', '.join(SAMPLERS)}.")] = SAMPLERS[0],
    seed: Annotated[int, Option(help="Seeds the search and the test data.")] = 0,
    retry: Annotated[bool, Option("--retry", help="Measure known failures again.")] = False,
    sanitize: Annotated[
        bool, Option("--sanitize", help="Run the winner under a sanitizer.")
    ] = False,
    compiler: options.Compiler = COMPILERS[0],
    objective: Annotated[
        str, Option(help="What ranks the finalists: time or energy.")
    ] = OBJECTIVES[0],
    timing: options.Timing = None,
    device: Annotated[str, Option(help="auto, cpu, cuda:N, or several: cuda:0,cuda:1.")] = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Tune on this Dask scheduler's workers.")
    ] = None,
    wait: Annotated[
        float, Option(help="Seconds to wait for the scheduler, or for a worker.")
    ] = DEFAULT_WAIT_SECONDS,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Tune an operation for one or more shapes, or a workload. Running again resumes."""
    began = time.monotonic() if workload else None
    placement = Placement(device, scheduler, wait)
    if not (dry_run or placement.uses_dask):
        start_worker(device)

    from autotune.tuner.jobs import describe_job, list_jobs
    from autotune.tuner.request import Request

    ways = (retry, sanitize, compiler.lower(), objective.lower(), timing and timing.lower())
    settings = Settings(trials, seconds, timeout, sampler.lower(), seed, *ways)
    chosen, fixed = options.parse_families(families), options.parse_values(values)
    lists = (include_dirs or (), symbols or (), flags or (), partials or ())
    file = KernelOptions(kernel, args, block, grid, shared, entry, *lists)
    manner = (dtype, layout, batch, epilogue)
    request = Request(operation, shapes or (), *manner, chosen, fixed, file, restrictions or ())
    jobs = list_jobs(request, workload, None if dry_run else placement.local_device())
    for description in filter(None, dict.fromkeys(job.tunable.description for job in jobs)):
        notify(description)
    if dry_run:
        records = [describe_job(job) for job in jobs]
        lines = (f"{job.problem}{f' count {job.count}' * (job.count > 1)}" for job in jobs)
        print(json.dumps(records, indent=2) if as_json else "\n".join(lines))
        return

    from autotune.store.tables import to_json
    from autotune.tuner.progress import ProgressBar
    from autotune.tuner.run import in_order, require_winners, tune_jobs, winners_of

    out, outcomes = display.console(stderr=as_json), []
    try:
        with ProgressBar(visible=True) as bar:
            for outcome in tune_jobs(jobs, settings, placement, db, bar, began):
                outcomes.append(outcome)
                bar.hide()
                if workload:
                    notify(f"[{len(outcomes)}/{len(jobs)}] {_in_brief(outcome)}")
                else:
                    display.show_outcome(out, outcome, winners_of([outcome]))
    finally:
        outcomes = in_order(outcomes, jobs)
        if as_json and outcomes:
            sys.stdout.write(to_json(winners_of(outcomes)))
        elif workload and outcomes:
            display.show_records(out, winners_of(outcomes))
    require_winners(outcomes)


def _in_brief(outcome: "Outcome") -> str:
    if not outcome.listed:
        return f"{outcome.problem}: no time for it, so its stored winner stands"
    causes = Counter(t.status.value for t in outcome.trials if t.status is not Status.OK)
    failures = "".join(f", {count} {cause}" for cause, count in causes.most_common())
    known = f"{len(outcome.trials)} known{failures}"
    return f"{outcome.problem}: measured {outcome.measured} configs; {known}"
