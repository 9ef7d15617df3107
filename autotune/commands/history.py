"""What the store knows that a problem's search can use."""

import json

from autotune.commands.request import Job
from autotune.model.device import Device
from autotune.store.database import Database
from autotune.store.results import Results, Selection
from autotune.tuning.tuner import History


def read_history(
    database: Database, results: Results, problem_id: int, job: Job, device: Device
) -> History:
    stored, selection = database.trials(problem_id), Selection.of(job.problem, device)
    finalists = [trial for trial, final in stored if final]
    standing = results.winner_among(selection, [trial.variant for trial in finalists])
    fresh = set(standing.loc[~standing["stale"], "variant_hash"])
    winners = (trial for trial in finalists if trial.variant.identity in fresh)
    shipped = results.shipped(selection)
    hints = list(zip(shipped["family"], map(json.loads, shipped["config"]), strict=True))
    return History([trial for trial, _ in stored], finalists, next(winners, None), hints)
