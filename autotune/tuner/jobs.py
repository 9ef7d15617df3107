"""Lists what `run` is to tune: the shapes that it was given, or a workload's problems."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from autotune.codegen.catalog import Tunable, built_in_operations, load_tunable
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, errors_at, notify, unknown
from autotune.core.problem import Problem, check_batch
from autotune.tuner.request import Job, Request, check_sizes
from autotune.tuner.workloads.table import Defaults
from autotune.tuner.workloads.workload import Workload, read_workload


def list_jobs(
    request: Request, file: str | os.PathLike[str] | None, device: str | None
) -> list[Job]:
    """Opens no device. With `device`, it refuses problems that are surely too large for it."""
    if file:
        return _workload_jobs(request, Path(file).expanduser(), device)
    if not request.op:
        raise AutotuneError("give an operation and a shape, or --workload FILE")
    if request.op.lower().endswith(".json"):
        return [_t1_job(request, device)]
    tunable, problems = request.resolve(device)
    return [Job(tunable, problem, request=request) for problem in problems]


def describe_job(job: Job) -> dict[str, object]:
    problem = job.problem
    return {
        "op": problem.op,
        "shape": problem.shape,
        "dtype": problem.dtype.name,
        "layout": problem.layout,
        "batch": problem.batch,
        "epilogue": problem.epilogue,
        "count": job.count,
    }


def _t1_job(request: Request, device: str | None) -> Job:
    from autotune.tuner.kernel_call.t1 import read_t1

    manner = (request.dtype, request.layout, request.batch, request.epilogue)
    if request.shapes or any(vars(request.kernel).values()) or manner != ("float32", "nn", 1, ""):
        raise AutotuneError("a T1 file gives the kernel, its shape and its types; leave those out")
    job = read_t1(Path(request.op))
    with errors_at(job.place):
        job = replace(job, tunable=request.narrowed(job.tunable, job.problem))
    check_sizes([job], device)
    return job


def _workload_jobs(request: Request, path: Path, device: str | None) -> list[Job]:
    if request.shapes:
        raise AutotuneError("give shapes or --workload, not both")
    # Only the command line can name a family file: a cell never makes us run code.
    tunables = {name: load_tunable(name) for name in built_in_operations()}
    op = ""
    if request.op:
        named = load_tunable(request.op)
        op = named.operation.name.lower()
        tunables[op] = named
    dtype, batch = parse_dtype(request.dtype).name, check_batch(request.batch)
    defaults = Defaults(op, dtype, request.layout, batch, request.epilogue)
    operations = {name: tunable.operation for name, tunable in tunables.items()}
    workload = read_workload(path, operations, defaults)

    if op and (steps := tunables[op].steps):
        steps.require_use(list(workload.problems))
    used = {name: tunables[name] for name in (p.op.lower() for p in workload.problems)}
    if request.kernel.file is None:
        jobs = _family_jobs(request, workload, used)
    elif op or len(used) < 2:
        jobs = _kernel_jobs(request, workload, used, op)
    else:
        raise AutotuneError(f"{path} has several operations; name the one that --kernel computes")
    if not jobs:
        raise AutotuneError("; ".join([f"{path} has no problem to tune", *workload.notices()[:3]]))
    check_sizes(jobs, device)
    if workload.ignored_columns:
        notify(f"{path}: ignoring {', '.join(map(repr, workload.ignored_columns))}")
    for notice in workload.notices():
        notify(notice)
    return jobs


def _family_jobs(
    request: Request, workload: Workload, tunables: Mapping[str, Tunable]
) -> list[Job]:
    """`--family` and `--set` leave out the operations that have nothing of those names."""
    names = [family.name for tunable in tunables.values() for family in tunable.families]
    for name in request.families:
        if names and name not in names:
            raise unknown("family", name, names)
    requests = {op: _request_for(tunable, request) for op, tunable in tunables.items()}
    if not any(requests.values()):  # Then narrowing says what is wrong.
        requests = dict.fromkeys(tunables, request)
    narrowed: dict[str, Tunable] = {}
    jobs = []
    for problem, line in workload.problems.items():
        op = problem.op.lower()
        if (own := requests[op]) is None:
            workload.skip(line, f"no family of {problem.op} fits --family and --set")
            continue
        if op not in narrowed:
            narrowed[op] = own.narrowed(tunables[op], problem)
        jobs.append(Job(narrowed[op], problem, workload.place(line), own, workload.counts[problem]))
    return jobs


def _request_for(tunable: Tunable, request: Request) -> Request | None:
    """The request with only this operation's families, if any of them fits it."""
    wanted = request.parameters(tunable.operation)
    if request.families:
        chosen = [family for family in tunable.families if family.name in request.families]
        fits = bool(chosen) and wanted <= {name for family in chosen for name in family.space}
    else:
        chosen, fits = [], any(wanted <= family.space.keys() for family in tunable.families)
    names = [family.name for family in chosen]
    return replace(request, families=names, values=request.listed_values) if fits else None


def _kernel_jobs(
    request: Request,
    workload: Workload,
    tunables: Mapping[str, Tunable],
    op: str,
) -> list[Job]:
    """The kernel's arguments are checked once for each kind of problem."""
    bound: dict[Problem, Tunable] = {}
    jobs = []
    for problem, line in workload.problems.items():
        if op and problem.op.lower() != op:
            workload.skip(line, f"--kernel computes {op}, not {problem.op}")
            continue
        kind = replace(problem, shape=(), batch=1 + problem.is_batched)
        if kind not in bound:
            with errors_at(workload.place(line)):
                bound[kind] = request.narrowed(tunables[problem.op.lower()], problem)
        count = workload.counts[problem]
        jobs.append(Job(bound[kind], problem, workload.place(line), request, count))
    return jobs
