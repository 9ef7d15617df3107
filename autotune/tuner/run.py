"""`run`: tunes problems, on one device or several, and stores what it finds."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from autotune.core.errors import AutotuneError, NoResultError
from autotune.device.limits import check_size
from autotune.device.session import DeviceSession
from autotune.store.database import Database, database_path
from autotune.store.tables import stack, to_records
from autotune.tuner.assignment import Assignment
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.progress import ProgressBar
from autotune.tuner.recorder import Outcome, RunRecorder
from autotune.tuner.request import Job, check_job
from autotune.tuner.schedule import Schedule
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import Tuner, begin_job, check_session


def tune_jobs(
    jobs: Sequence[Job],
    settings: Settings,
    placement: Placement,
    db: str | os.PathLike[str] | None,
    bar: ProgressBar,
    workload_began: float | None,
) -> Iterator[Outcome]:
    """After Ctrl-C it yields the interrupted problems' outcomes, then raises KeyboardInterrupt.

    `settings.seconds` is for each problem, or for a whole workload from the monotonic time given.
    """
    if placement.uses_dask:
        if any(job.complete for job in jobs):
            raise AutotuneError("a T1 file is tuned on one device, without --scheduler")
        from autotune.tuner.cluster.client import tune_on_cluster

        yield from tune_on_cluster(jobs, settings, placement, db, bar, workload_began)
        return
    with DeviceSession(placement.device, settings.timeout, settings.compiler) as session:
        session.prestart()
        check_session(session, settings)
        # Whatever is wrong with the last problem is said before the first one is tuned.
        for job in jobs:
            check_job(job, session.device)
        with Database(database_path(db), create=True) as database:
            run = RunRecorder(database, settings, with_shipped=db is None)
            schedule = None
            if workload_began and settings.seconds:
                # Most to gain first, so that those are done if time runs out or the user stops it.
                pairs = zip(jobs, run.priorities(jobs, session.device), strict=True)
                jobs, priorities = zip(*sorted(pairs, key=lambda pair: -pair[1].gain), strict=True)
                schedule = Schedule(workload_began + settings.seconds, priorities)
                # Compiling what verifies every problem must not use up the first one's share.
                begin_job(session, jobs[0], settings)
                session.make_ready()
            for job in jobs:
                share = schedule.next_share() if schedule else None
                if share == 0 and (stored := run.stored_outcome(job, session.device)):
                    yield stored
                    continue
                bar.show(str(job.problem))
                ready, its_settings = _completed(job, settings, session)
                recorder = run.open(ready, session.device, bar)
                assignment = Assignment(recorder.history, bool(workload_began), share)
                result = Tuner(session, ready, its_settings, assignment, recorder).run()
                if job is jobs[-1]:
                    session.terminate()
                yield recorder.outcome(result)
                if result.interrupted:
                    raise KeyboardInterrupt
                if schedule and result.measured:
                    schedule.learn(result.least_seconds)


def _completed(job: Job, settings: Settings, session: DeviceSession) -> tuple[Job, Settings]:
    if job.complete is None:
        return job, settings
    if not (settings.trials or settings.seconds):
        settings = replace(settings, trials=job.trials, seconds=job.seconds)
    started = time.monotonic()
    job = replace(job, tunable=job.complete(job, session))
    check_size(job.tunable.operation, job.problem, session.device)
    if seconds := settings.seconds:
        settings = replace(settings, seconds=max(seconds / 2, seconds + started - time.monotonic()))
    return job, settings


def in_order(outcomes: Sequence[Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    """As they were asked for, whichever finished first."""
    places = {job.problem: place for place, job in enumerate(jobs)}
    return sorted(outcomes, key=lambda outcome: places[outcome.problem])


def winners_of(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    return to_records(stack(outcome.winner for outcome in outcomes))


def require_winners(outcomes: Sequence[Outcome]) -> None:
    if lost := [str(outcome.problem) for outcome in outcomes if outcome.winner.empty]:
        raise NoResultError(f"no valid kernel for {', '.join(lost)}; `query --all` says why")
