"""`warmup`: compiles before the first call."""

import os
from collections.abc import Sequence

from autotune.codegen.catalog import built_in_operations, is_family_file, load_tunable
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation
from autotune.core.problem import Kind
from autotune.runtime.kernel_cache import shared_cache
from autotune.runtime.linear_arguments import GROUPED
from autotune.runtime.targets import default_place, target_at


def warm_up(
    op: str | None,
    dtype: str | None,
    layout: str | None,
    batched: bool | None,
    epilogue: str | Sequence[str] | None,
    device: str,
    db: str | os.PathLike[str] | None,
) -> int:
    """Without an operation, the keywords apply to each one that takes them."""
    operations = [load_tunable(op).operation] if op else list(built_in_operations().values())
    operations.sort(key=lambda operation: operation.name != "matmul")  # Its refusal says most.
    wanted_dtype = dtype and parse_dtype(dtype).name
    takers = [
        operation
        for operation in operations
        if wanted_dtype in (None, *operation.dtypes)
        and (layout is None or layout.lower() in operation.layouts)
        and (operation.epilogue_steps or not epilogue)
    ]
    compiled, card = set(), target_at(default_place(device)).device
    has_kinds, refusals = False, list[AutotuneError]()
    for operation in takers or operations:  # If none takes them, the first one says why.
        cache = shared_cache(op if op and is_family_file(op) else operation.name, db)
        keys = cache.stored_problems(card)
        stored = {key.kind for key in keys if wanted_dtype in (None, key.dtype)}
        kinds = set[Kind]()
        for kind in sorted(stored or {_plain_kind(operation, wanted_dtype)}):
            try:
                kinds.add(_kind_with(operation, kind, layout, batched, epilogue))
            except AutotuneError as refusal:  # As for a norm on a stored kind of integers.
                refusals.append(refusal)
        has_kinds |= bool(kinds)
        choices = [choice for kind in sorted(kinds) for choice in cache.kernels(card, kind).choices]
        cache.compile(card, choices)
        compiled |= {choice.source for choice in choices}
    if not has_kinds:
        raise refusals[0]
    return len(compiled)


def _plain_kind(operation: Operation, dtype: str | None) -> Kind:
    """Experts come several at a time, and with weights as `linear` has them."""
    usual = "float32" if "float32" in operation.dtypes else operation.dtypes[0]
    if operation.name == GROUPED:
        return Kind(GROUPED, dtype or operation.dtypes[0], "nt", True, "")
    return Kind(operation.name, dtype or usual, operation.layouts[0], False, "")


def _kind_with(
    operation: Operation,
    kind: Kind,
    layout: str | None,
    batched: bool | None,
    epilogue: str | Sequence[str] | None,
) -> Kind:
    """Checked, on the smallest shape that its steps allow."""
    steps = operation.spell_epilogue(kind.epilogue if epilogue is None else epilogue)
    units = operation.multiples(kind._replace(epilogue=steps).problem([1] * len(operation.dims), 1))
    shape = [units.get(dim, 1) for dim in operation.dims]
    batch = 1 + (kind.batched if batched is None else batched)
    return operation.problem(shape, kind.dtype, layout or kind.layout, batch, steps).kind
