"""What `bench` times: stored winners made runnable again, and the rungs below them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.catalog import Subject, built_in_operations, load_subject
from autotune.commands.lookup import Query
from autotune.commands.observer import Observer
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.plan import IllegalConfigError, Plan
from autotune.core.problem import Problem
from autotune.core.trial import Recipe, Status, Trial, Variant
from autotune.dispatch.choices import family_of
from autotune.rendering import make_variant, runs_alike
from autotune.search import Search
from autotune.space import legal_spaces
from autotune.store.database import Database, database_path
from autotune.store.results import Results
from autotune.store.tables import in_order
from autotune.tuning.limits import check_size


@dataclass(frozen=True)
class Entry:
    subject: Subject
    problem: Problem
    variant: Variant
    device: str
    """Where it won."""


def stored_winners(query: Query, device: Device, observer: Observer) -> list[Entry]:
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
                observer.notice(
                    f"skipped {winner['op']} {winner['shape']} {winner['dtype']}: {reason}"
                )
        return entries


def _entry(winner: Mapping[Any, Any], origin: str, results: Results, device: Device) -> Entry:
    """A family at hand generates its winner anew. Any other winner runs as it was stored."""
    if winner["op"] not in built_in_operations() and origin.lower() == winner["op"].lower():
        raise AutotuneError("give bench its family file, which has the reference")
    subject = load_subject(origin)
    problem = subject.operation.problem(
        *(winner[column] for column in ("shape", "dtype", "layout", "batch", "epilogue"))
    )
    check_size(subject.operation, problem, device)
    config, recipe = json.loads(winner["config"]), Recipe.from_json(winner["recipe"])
    source = results.source(winner["source_hash"], winner["recipe"])
    stored = Variant(winner["family"], config, recipe, source or "", Plan.from_json(winner["plan"]))
    if found := family_of(winner, subject.families):
        today = make_variant(found[0], problem, found[1], device)
        # Under its stored identity, the new result replaces the old one.
        variant = stored if runs_alike(stored, today) else today
        return Entry(subject, problem, variant, winner["device"])
    if winner["stale"] or source is None:
        raise AutotuneError(f"{winner['family']} has changed; run it again")
    return Entry(subject, problem, stored, winner["device"])


def ladder(entry: Entry, trials: Sequence[Trial], device: Device) -> list[Variant]:
    """The winner, and each other family's best trial or, if it has none, a usually good config."""
    rungs = [entry.variant]
    passed = sorted((t for t in trials if t.status is Status.OK), key=lambda t: t.time_us or 0)
    for family in entry.subject.families:
        if family.name == entry.variant.family:
            continue
        try:
            search = Search(legal_spaces([family], entry.problem, device), "tpe", seed=0)
        except AutotuneError:  # It cannot serve this problem.
            continue
        search.try_first([(trial.variant.family, trial.variant.config) for trial in passed])
        if proposal := search.ask():
            rungs.append(make_variant(family, entry.problem, proposal[1], device))
    return rungs
