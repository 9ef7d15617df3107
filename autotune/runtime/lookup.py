"""`query`: stored results or the kernel that would serve, with no GPU, PyCUDA or Optuna."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation
from autotune.core.problem import Kind, parse_shape
from autotune.core.trial import Recipe, Status, config_key
from autotune.runtime.dispatcher import Dispatcher
from autotune.runtime.winner_index import WinnerIndex
from autotune.store.database import Database, database_path
from autotune.store.query import Query
from autotune.store.results import Results, Selection
from autotune.store.tables import conform, in_order, to_records


def find(query: Query, every_trial: bool) -> pd.DataFrame:
    """For a shape that has no winner, the kernel that would serve it."""
    with Database(database_path(query.db), create=False) as database:
        results = query.results(database)
        selection = query.selection(results)
        flat = in_order((results.trials if every_trial else results.winners)(selection))
        if len(flat) or every_trial or not (query.op and query.shape is not None):
            return _with_flags(to_records(flat), flat["recipe"])
        flat, origins = _nearest_answers(results, query.origin(selection), selection)
        return to_records(flat).assign(exact=False, from_shape=pd.Series(origins, dtype=object))


def _with_flags(records: pd.DataFrame, recipes: "pd.Series[str]") -> pd.DataFrame:
    """Only users' kernels have compiler flags, so most answers go without the column."""
    flags = {text: Recipe.from_json(text).flags for text in set(recipes) if '"flags"' in text}
    if not any(flags.values()):
        return records
    return records.assign(flags=[" ".join(flags.get(text, ())) for text in recipes])


def _nearest_answers(
    results: Results, origin: str, selection: Selection
) -> tuple[pd.DataFrame, list[tuple[int, ...] | None]]:
    """A flat record for each device and stored kind, and the shapes that they come from."""
    answers = [
        answer
        for device in sorted({key.device for key in results.problems(_any_kind(selection))})
        for answer in _answers(results, origin, replace(selection, device=device))
    ]
    flat = conform(pd.DataFrame([record for record, _ in answers]))
    return flat, [shape for _, shape in answers]


def _any_kind(selection: Selection) -> Selection:
    return Selection(
        device=selection.device, op=selection.op, family=selection.family, timing=selection.timing
    )


def _kinds(results: Results, operation: Operation, asked: Selection) -> list[Kind]:
    """The stored kinds that match. If none does, the closest ones, with the traits asked for."""
    of_any_size = replace(asked, shape=None, batch=None)
    of_dtype = replace(_any_kind(asked), dtype=asked.dtype)
    stored = next(filter(None, map(results.problems, (of_any_size, of_dtype, _any_kind(asked)))))
    is_match = bool(results.problems(of_any_size))
    shape, batch, kinds = parse_shape(asked.shape or ""), asked.batch or 1, set[Kind]()
    operation.problem(shape, operation.dtypes[0], operation.layouts[0], batch)
    for key in stored:
        epilogue = key.epilogue if is_match else asked.epilogue or ""
        with suppress(AutotuneError):  # As for GELU on integers.
            manner = (asked.dtype or key.dtype, asked.layout or key.layout, batch, epilogue)
            kinds.add(operation.problem(shape, *manner).kind)
    # An epilogue that was not asked for comes only if nothing plain was tuned.
    return [k for k in sorted(kinds) if not k.epilogue or k._replace(epilogue="") not in kinds]


def _answers(
    results: Results, origin: str, asked: Selection
) -> Iterator[tuple[dict[str, Any], tuple[int, ...] | None]]:
    device = results.devices()[asked.device or ""]
    index = WinnerIndex(results, origin, device, replace(asked, shape=None))
    if index.operation is None:
        return
    shape, batch = parse_shape(asked.shape or ""), asked.batch or 1
    for kind in _kinds(results, index.operation, asked):
        dispatcher = Dispatcher(index, kind)
        if decision := dispatcher.choose((*shape, batch), {}):
            choice, winner = decision.choice, decision.choice.winner
            if asked.family not in (None, choice.family):
                continue
            of_dtype = replace(_any_kind(asked), dtype=kind.dtype)
            is_fallback = winner is None and not choice.is_candidate
            if is_fallback and results.winners(of_dtype).empty and not dispatcher.winners():
                continue  # Nothing of this type or a related one has won, so there is no match.
            record = {
                **kind._asdict(),
                "device": device.name,
                "shape": asked.shape,
                "batch": batch,
                "family": choice.family,
                "config": config_key(choice.config),
                "status": Status.OK.value,
                "message": f"not measured: {choice.provenance(device)}",
                "provisional": bool(winner and winner["provisional"]),
                "stale": bool(winner and winner["stale"]),
            }
            yield record, parse_shape(winner["shape"]) if winner else None
