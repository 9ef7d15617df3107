"""`load` and `warmup`: compiling before the first call."""

import os
from collections.abc import Sequence
from pathlib import Path

from autotune.catalog import built_in_operations, is_family_file, load_subject
from autotune.commands.lookup import Query
from autotune.core.dtypes import parse_dtype
from autotune.core.problem import Kind, parse_shape
from autotune.runtime.loaded import Loaded
from autotune.runtime.shelf import Shelf, shared_shelves
from autotune.store.database import Database, database_path
from autotune.store.results import Results

Db = str | os.PathLike[str] | None


def load_problem(
    op: str,
    shape: str | Sequence[int],
    dtype: str,
    layout: str,
    batch: int,
    epilogue: str | Sequence[str],
    device: str,
    db: Db,
) -> Loaded:
    if is_family_file(op) or op.lower() in built_in_operations():
        operation = load_subject(op).operation
        origin = str(Path(op).resolve()) if is_family_file(op) else operation.name
        return Loaded(origin, operation.problem(shape, dtype, layout, batch, epilogue), device, db)
    with Database(database_path(db), create=False) as database:
        query = Query(op, shape, dtype, layout, batch, epilogue)
        stored = query.selection(Results(database, with_shipped=False))
    kind = Kind(
        stored.op or "", stored.dtype or "", stored.layout or "", False, stored.epilogue or ""
    )
    return Loaded(kind.op, kind.problem(parse_shape(shape), batch), device, db)


def warm_up(
    op: str | None,
    dtype: str | None,
    layout: str | None,
    batched: bool | None,
    epilogue: str | Sequence[str] | None,
    device: str,
    db: Db,
) -> int:
    """Without an operation, the keywords apply to each one that takes them."""
    operations = [load_subject(op).operation] if op else list(built_in_operations().values())
    wanted_dtype = dtype and parse_dtype(dtype).name
    takers = [
        operation
        for operation in operations
        if wanted_dtype in (None, *operation.dtypes)
        and (layout is None or layout.lower() in operation.layouts)
        and (operation.epilogue_steps or not epilogue)
    ]
    compiled = set()
    for operation in takers or operations:  # If none takes them, the first one says why.
        shelf: Shelf = shared_shelves(operation.name, db).at_default(device)
        stored = {key.kind for key in shelf.stored_problems() if wanted_dtype in (None, key.dtype)}
        plain = Kind(operation.name, wanted_dtype or "float32", operation.layouts[0], False, "")
        kinds = {
            operation.problem(
                [1] * len(operation.dims),
                kind.dtype,
                layout or kind.layout,
                1 + (kind.batched if batched is None else batched),
                kind.epilogue if epilogue is None else epilogue,
            ).kind
            for kind in stored or {plain}
        }
        choices = [choice for kind in sorted(kinds) for choice in shelf.stock(kind).choices]
        shelf.compile(choices)
        compiled |= {choice.source for choice in choices}
    return len(compiled)
