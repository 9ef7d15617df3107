"""What the store knows that a problem's search can use."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from autotune.codegen.catalog import built_in_family
from autotune.codegen.source import make_variant
from autotune.core.device import Device
from autotune.core.distance import axes_of, distance, kind_distance
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind, format_shape, parse_shape
from autotune.core.trial import APART, CHAINED, Trial, Variant
from autotune.store.database import Database
from autotune.store.priors import read_priors
from autotune.store.results import ProblemKey, Results, Selection
from autotune.tuner.assignment import History
from autotune.tuner.request import Job

_OTHER_DTYPE = 128
"""Its winner may not serve, but its search still tells good tiles from bad ones."""


def read_history(
    database: Database, results: Results, problem_id: int, job: Job, device: Device, timing: str
) -> History:
    stored, selection = database.trials(problem_id), Selection.of(job.problem, device, timing)
    finalists = [trial for trial, final in stored if final]
    winner, is_stale = _serving(results, selection, finalists)
    renewed = _renewed(winner, job, device) if winner and is_stale else None
    if winner is None and timing == APART:
        renewed = _chained_winner(database, results, job, device)
    shipped = results.shipped(replace(selection, timing=None))
    hints = [(renewed.family, renewed.config)] if renewed else []
    hints += zip(shipped["family"], map(json.loads, shipped["config"]), strict=True)
    distances = _distance_from(job, device, results)
    priors = read_priors(database, results, job.problem.op, timing, distances)
    return History(
        [trial for trial, _ in stored],
        finalists,
        None if renewed else winner,
        hints,
        priors,
        renewed,
    )


def _serving(
    results: Results, selection: Selection, finalists: Sequence[Trial]
) -> tuple[Trial | None, bool]:
    """The best of these that can serve, and whether it is stale."""
    best = results.winner_among(selection, [trial.variant for trial in finalists])
    serving = best[~best["retired"]]
    found = (t for t in finalists if t.variant.identity in set(serving["variant_hash"]))
    return next(found, None), bool(serving["stale"].any())


def _chained_winner(
    database: Database, results: Results, job: Job, device: Device
) -> Variant | None:
    """The winner of finals that are timed apart replaces it, so it must take part in them."""
    selection = Selection.of(job.problem, device, CHAINED)
    stored = [trial for id in results.problem_ids(selection) for trial in database.trials(id)]
    winner, is_stale = _serving(results, selection, [trial for trial, final in stored if final])
    if winner is None:
        return None
    return _renewed(winner, job, device) if is_stale else winner.variant


def _renewed(stale: Trial, job: Job, device: Device) -> Variant:
    variant = stale.variant
    family = built_in_family(job.problem.op, variant.family, variant.recipe)
    assert family, "only a built-in family's stale results serve"
    return make_variant(family, job.problem, family.completed(variant.config), device)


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
            problem.kind, kind, only_moves_bits=only_moves_bits, other_card=other_card
        )
        return related or _OTHER_DTYPE * (1 + other_card)

    def distance_to(key: ProblemKey) -> float | None:
        theirs = (*parse_shape(key.shape), key.batch)
        if key.device not in alike or len(theirs) != len(sizes):
            return None
        return distance(axes, sizes, theirs, start(key.kind, key.device != device.name))

    return distance_to
