"""What the store knows that a problem's search can use."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from autotune.core.device import Device
from autotune.core.distance import axes_of, distance, kind_distance
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind, format_shape, parse_shape
from autotune.core.trial import Recipe
from autotune.store.database import Database
from autotune.store.priors import read_priors
from autotune.store.results import ProblemKey, Results, Selection
from autotune.tuner.assignment import History
from autotune.tuner.request import Job
from autotune.tuner.stored_trials import StoredTrials

_OTHER_DTYPE = 128
"""Its winner may not serve, but its search still tells good tiles from bad ones."""


def read_history(
    database: Database, results: Results, job: Job, device: Device, timing: str
) -> History:
    stored = StoredTrials(database, results, job.problem, device, timing)
    winner, renewed = stored.own_winner()
    retimed = [variant for variant in (renewed, stored.other_timings_winner()) if variant]
    shipped = results.shipped(replace(Selection.of(job.problem, device, timing), timing=None))
    # A stale one's config may have left the space, and it would go on winning with its old time.
    for row in shipped.to_dict("records"):
        if row["stale"] and not row["retired"] and row["timing"] == timing:
            config, recipe = json.loads(row["config"]), Recipe.from_json(row["recipe"])
            retimed.append(stored.renewed(row["family"], config, recipe))
    if job.chain:
        retimed.insert(0, job.chain.serving[job.problem])
    hints = [(variant.family, variant.config) for variant in retimed]
    hints += zip(shipped["family"], map(json.loads, shipped["config"]), strict=True)
    distances = _distance_from(job, device, results)
    priors = read_priors(database, results, job.problem.op, timing, distances)
    return History(stored.trials, stored.finalists, winner, hints, priors, retimed)


def _distance_from(
    job: Job, device: Device, results: Results
) -> Callable[[ProblemKey], float | None]:
    operation, problem = job.tunable.operation, job.problem
    try:
        axes = axes_of(operation.signature(operation.symbolic(problem)))
    except AutotuneError:  # A user's tensors need not be traceable.
        axes = axes_of(operation.signature(problem))
    sizes = (*parse_shape(format_shape(problem.shape)), operation.sizes(problem).get("batch", 1))
    only_moves_bits = not operation.work(problem)[0]
    # The CPU device's times say nothing about a GPU, nor a GPU's about it.
    alike = {name for name, other in results.devices().items() if other.is_cpu == device.is_cpu}

    @cache
    def start(kind: Kind, other_card: bool) -> int:
        related = kind_distance(
            problem.kind,
            kind,
            only_moves_bits=only_moves_bits,
            other_card=other_card,
            quantizing_steps=operation.quantizing_steps,
        )
        return related or _OTHER_DTYPE * (1 + other_card)

    def distance_to(key: ProblemKey) -> float | None:
        theirs = (*parse_shape(key.shape), key.batch)
        if key.device not in alike or len(theirs) != len(sizes):
            return None
        return distance(axes, sizes, theirs, start(key.kind, key.device != device.name))

    return distance_to
