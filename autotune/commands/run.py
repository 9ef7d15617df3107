"""`run`: tunes problems, on one device or several, and stores what it finds."""

import os
from collections.abc import Iterator, Sequence

import pandas as pd

from autotune.backends.selection import resolve_device
from autotune.cluster.placement import Placement
from autotune.commands.ledger import Ledger
from autotune.commands.ledger import Outcome as Outcome
from autotune.commands.observer import Observer
from autotune.commands.request import Job
from autotune.commands.searching import Turn, check_job, check_lab, take_turn, warm_up
from autotune.core.errors import NoResultError
from autotune.store.database import Database, database_path
from autotune.store.tables import stack, to_records
from autotune.tuning.lab import Lab
from autotune.tuning.schedule import Schedule
from autotune.tuning.settings import Settings

CPU_NOTICE = (
    "No NVIDIA driver here, so kernels run on the CPU device: "
    "it checks their results, but its times say nothing about a GPU."
)


def open_lab(device: str, timeout: float | None, observer: Observer, compiler: str = "nvcc") -> Lab:
    resolved = resolve_device(device)
    lab = Lab(resolved, timeout, compiler)
    if resolved == "cpu" and device.strip().lower() == "auto":
        observer.notice(CPU_NOTICE)
    return lab


def tune_jobs(
    jobs: Sequence[Job],
    settings: Settings,
    placement: Placement,
    db: str | os.PathLike[str] | None,
    observer: Observer,
    workload_began: float | None,
) -> Iterator[Outcome]:
    """After Ctrl-C it yields the interrupted problems' outcomes, then raises KeyboardInterrupt.

    `settings.seconds` is for each problem, or for a whole workload from the monotonic time given.
    """
    if placement.is_spread:
        from autotune.cluster.spreading import spread_jobs

        yield from spread_jobs(jobs, settings, placement, db, observer, workload_began)
        return
    with open_lab(placement.device, settings.timeout, observer, settings.compiler) as lab:
        lab.get_ahead()
        check_lab(lab, settings)
        # Whatever is wrong with the last problem is said before the first one is tuned.
        for job in jobs:
            check_job(job, lab.device)
        with Database(database_path(db), create=True) as database:
            ledger = Ledger(database, with_shipped=db is None, objective=settings.objective)
            schedule = None
            if workload_began and settings.seconds:
                claims = ledger.claims(jobs, lab.device)
                schedule = Schedule(workload_began + settings.seconds, claims)
                warm_up(lab, jobs[0], settings)
            for job in jobs:
                share = schedule.next_share() if schedule else None
                if share == 0 and (standing := ledger.as_it_stands(job, lab.device)):
                    yield standing
                    continue
                observer.started(job.problem)
                account = ledger.open(job, lab.device, observer)
                turn = Turn(account.history, bool(workload_began), share)
                findings = take_turn(lab, job, settings, turn, account)
                if job is jobs[-1]:
                    lab.wind_down()
                yield account.outcome(findings)
                if findings.interrupted:
                    raise KeyboardInterrupt
                if schedule and findings.measured:
                    schedule.learn(findings.least_seconds)


def in_order(outcomes: Sequence[Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    """As they were asked for, whichever finished first."""
    places = {job.problem: place for place, job in enumerate(jobs)}
    return sorted(outcomes, key=lambda outcome: places[outcome.problem])


def winners_of(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    return to_records(stack(outcome.winner for outcome in outcomes))


def require_winners(outcomes: Sequence[Outcome]) -> None:
    if lost := [str(outcome.problem) for outcome in outcomes if outcome.winner.empty]:
        raise NoResultError(f"no valid kernel for {', '.join(lost)}; `query --all` says why")
