"""What `bench` times: stored winners made runnable again, and the other families' best."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.codegen.catalog import (
    Tunable,
    built_in_operations,
    family_of,
    load_tunable,
    user_steps_of,
)
from autotune.codegen.source import make_variant, runs_alike
from autotune.codegen.space import legal_spaces
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, notify
from autotune.core.plan import IllegalConfigError, Plan
from autotune.core.problem import Problem
from autotune.core.trial import WRONG, Recipe, Status, Trial, Variant
from autotune.device.limits import check_size
from autotune.search.search import Search
from autotune.store.database import Database, database_path
from autotune.store.query import Query
from autotune.store.results import ProblemKey, Results
from autotune.store.tables import in_order
from autotune.store.user_steps import describe_missing_file
from autotune.tuner.stored_trials import StoredTrials


@dataclass(frozen=True)
class StoredWinner:
    tunable: Tunable
    problem: Problem
    variant: Variant
    device: str
    timing: str
    """Where and how it won."""


def stored_winners(query: Query, device: Device) -> list[StoredWinner]:
    with Database(database_path(query.db), create=False) as database:
        results = Results(database, with_shipped=query.db is None)
        selection = query.selection(results)
        winners = results.winners(replace(selection, device=selection.device or device.name))
        if winners.empty:
            raise query.no_match()
        entries = []
        for winner in in_order(winners).to_dict("records"):
            try:
                entries.append(_entry(winner, query.op or winner["op"], results, device))
            except (AutotuneError, IllegalConfigError) as reason:
                notify(f"skipped {winner['op']} {winner['shape']} {winner['dtype']}: {reason}")
        return entries


def _entry(
    winner: Mapping[Any, Any], origin: str, results: Results, device: Device
) -> StoredWinner:
    """A family at hand generates its winner anew. Any other winner runs as it was stored."""
    if winner["op"] not in built_in_operations() and origin.lower() == winner["op"].lower():
        raise AutotuneError("give bench its family file, which has the reference")
    tunable, key = load_tunable(origin), ProblemKey.of(winner)
    if set(user_steps_of(key.op, key.epilogue)) - set(tunable.operation.step_names):
        raise AutotuneError(describe_missing_file(results, key))
    problem = tunable.operation.problem(
        *(winner[column] for column in ("shape", "dtype", "layout", "batch", "epilogue"))
    )
    check_size(tunable.operation, problem, device)
    config, recipe = json.loads(winner["config"]), Recipe.from_json(winner["recipe"])
    source = results.source(winner["source_hash"], winner["recipe"])
    stored = Variant(winner["family"], config, recipe, source or "", Plan.from_json(winner["plan"]))
    if found := family_of(winner, tunable.families):
        today = make_variant(found[0], problem, found[1], device)
        # Under its stored identity, the new result replaces the old one.
        variant = stored if runs_alike(stored, today) else today
    elif winner["stale"] or source is None:
        raise AutotuneError(f"{winner['family']} has changed; run it again")
    else:
        variant = stored
    return StoredWinner(tunable, problem, variant, winner["device"], winner["timing"])


def best_of_each_family(entry: StoredWinner, stored: StoredTrials, device: Device) -> list[Variant]:
    """The winner, and each other family's best trial or, if it has none, a usually good config."""
    variants = [entry.variant]
    ranked = [*_fastest_first(stored.trials), *_fastest_first(stored.timed_otherwise)]
    wrong = [trial.variant for trial in stored.trials if trial.status in WRONG]
    for family in entry.tunable.families:
        if family.name == entry.variant.family:
            continue
        try:
            search = Search(legal_spaces([family], entry.problem, device), "tpe", seed=0)
        except AutotuneError:  # It cannot serve this problem.
            continue
        for variant in wrong:
            if search.find(variant.family, variant.config):
                search.tell(variant.family, variant.config, None)
        search.try_first([(trial.variant.family, trial.variant.config) for trial in ranked])
        if proposal := search.ask():
            variants.append(make_variant(family, entry.problem, proposal[1], device))
    return variants


def _fastest_first(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((t for t in trials if t.status is Status.OK), key=lambda t: t.time_us or 0)
