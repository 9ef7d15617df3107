"""`query` for a shape that nobody tuned."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from autotune.dispatch.library import Library
from autotune.model.problem import Kind, parse_shape
from autotune.model.trial import Status, config_key
from autotune.store.results import Results, Selection
from autotune.store.tables import conform


def nearest_answers(
    results: Results, origin: str, selection: Selection
) -> tuple[pd.DataFrame, list[tuple[int, ...] | None]]:
    """A flat record for each device and stored kind, and the shapes that they come from."""
    answers = [
        answer
        for device, kinds in _stored_kinds(results, selection).items()
        for answer in _answers(results, origin, replace(selection, device=device), kinds)
    ]
    flat = conform(pd.DataFrame([record for record, _ in answers]))
    return flat, [shape for _, shape in answers]


def _stored_kinds(results: Results, selection: Selection) -> dict[str, list[Kind]]:
    """An epilogue that was not asked for comes only if nothing plain was tuned."""
    batched, kinds = (selection.batch or 1) > 1, dict[str, set[Kind]]()
    for key in results.problems(replace(selection, shape=None, batch=None)):
        kinds.setdefault(key.device, set()).add(key.kind._replace(batched=batched))
    return {
        device: [k for k in sorted(known) if not k.epilogue or k._replace(epilogue="") not in known]
        for device, known in kinds.items()
    }


def _answers(
    results: Results, origin: str, asked: Selection, kinds: list[Kind]
) -> Iterator[tuple[dict[str, Any], tuple[int, ...] | None]]:
    device = results.devices()[asked.device or ""]
    library = Library(results, origin, device, replace(asked, shape=None))
    if library.operation is None:
        return
    shape, batch = parse_shape(asked.shape or ""), asked.batch or 1
    for kind in kinds:
        library.operation.problem(shape, kind.dtype, kind.layout, batch, kind.epilogue)
        if decision := library.dispatcher(kind).choose((*shape, batch), {}):
            choice, winner = decision.choice, decision.choice.winner
            of_kind = replace(asked, shape=None, batch=None, dtype=kind.dtype, layout=kind.layout)
            if asked.family not in (None, choice.family):
                continue
            if winner is None and results.winners(of_kind).empty:
                continue  # Nothing of this kind has ever won, so there is no match.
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
