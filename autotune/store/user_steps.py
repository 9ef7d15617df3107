"""Stored problems whose epilogue has a step from a user's file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from autotune.codegen.catalog import user_steps_of
from autotune.codegen.step_file import StepFile
from autotune.core.errors import AutotuneError, notify
from autotune.core.operation import Operation
from autotune.core.problem import Kind, split_epilogue
from autotune.core.trial import WRONG, Status
from autotune.store.database import Database, database_path
from autotune.store.results import ProblemKey, Results, Selection


def describe_missing_file(results: Results, key: ProblemKey) -> str:
    """For a problem that cannot be generated without its file. No stored path is ever run."""
    steps = " and ".join(user_steps_of(key.op, key.epilogue))
    if not (file := results.step_file(key)):
        return f"{steps} is not built in: give its file as OPERATION"
    if os.access(file, os.R_OK):
        return f"{steps} is defined in {file}: give that file as OPERATION"
    return f"{steps} was defined in {file}, which is gone: give a copy of it as OPERATION"


def notify_of_lost_files(results: Results, selection: Selection) -> None:
    """Their results are still listed, but nothing can say whether they are stale."""
    keys = (key for key in results.own_problems(selection) if user_steps_of(key.op, key.epilogue))
    lost = (
        key for key in keys if (file := results.step_file(key)) and not os.access(file, os.R_OK)
    )
    for message in dict.fromkeys(describe_missing_file(results, key) for key in lost):
        notify(message)


@contextmanager
def naming_step_files(
    operation: Operation, epilogue: str | Sequence[str], db: str | os.PathLike[str] | None
) -> Iterator[None]:
    """If a step is unknown, and stored results had it from a user's file, the error says which."""
    try:
        yield
    except AutotuneError:
        with Database(database_path(db), create=False) as database:
            results = Results(database, with_shipped=False)
            for key in results.own_problems(Selection(op=operation.name)):
                own = set(user_steps_of(key.op, key.epilogue)) - set(operation.step_names)
                if own & set(split_epilogue(epilogue, own)):
                    raise AutotuneError(describe_missing_file(results, key)) from None
        raise


def why_unverified(
    results: Results, file: StepFile, kind: Kind, keys: list[ProblemKey]
) -> str | None:
    """A step may serve a type once it has matched its twin there, and has failed no problem.

    `keys` are the problems that were tuned on devices like the one that is to serve.
    """
    for name in file.steps_in(kind.epilogue):
        tuned = [k for k in keys if k.dtype == kind.dtype and name in file.steps_in(k.epilogue)]
        statuses = {key: results.step_statuses(key, file.definition) for key in tuned}
        for key, found in statuses.items():
            if Status.OK not in found and found & set(WRONG):
                return (
                    f"the step {name} of {file.path} failed verification on {key.shape} of "
                    f"{key.kind}; `autotune query --all` says how"
                )
        if not any(Status.OK in found for found in statuses.values()):
            since = " as it is now" if tuned else ""
            return (
                f"the step {name} has not been verified{since} for {kind.dtype} on this device; "
                f"`autotune run {file.path} SHAPE --dtype {kind.dtype} --epilogue {name}` does that"
            )
    return None
