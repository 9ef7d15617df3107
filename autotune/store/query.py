"""Which stored results a user has asked for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from autotune.codegen.catalog import built_in_operations, is_family_file, load_tunable
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, NoResultError, unknown
from autotune.core.problem import (
    check_batch,
    format_shape,
    name_and_numbers,
    parse_shape,
    split_epilogue,
)
from autotune.core.trial import OBJECTIVES, TIMINGS
from autotune.store.database import Database, database_path
from autotune.store.results import Results, Selection, match_device
from autotune.store.user_steps import notify_of_lost_files


@dataclass(frozen=True)
class Query:
    """What a user asked for, as they spelled it."""

    op: str | None = None
    shape: str | Sequence[int] | None = None
    dtype: str | None = None
    layout: str | None = None
    batch: int | None = None
    epilogue: str | Sequence[str] | None = None
    family: str | None = None
    gpu: str | None = None
    db: str | os.PathLike[str] | None = None
    objective: str = OBJECTIVES[0]
    timing: str | None = None

    def results(self, database: Database) -> Results:
        objective = _match("objective", self.objective, set(OBJECTIVES)) or ""
        return Results(database, with_shipped=self.db is None, objective=objective)

    def selection(self, results: Results) -> Selection:
        built_in = built_in_operations()
        layouts = {layout for operation in built_in.values() for layout in operation.layouts}
        file = load_tunable(self.op) if self.op and is_family_file(self.op) else None
        op = file.operation.name if file else self.op
        own_steps = file.steps.names if file and file.steps else ()
        device = self.gpu and match_device(self.gpu, results.names("device"), results.own_devices())
        selection = Selection(
            device=device,
            op=_match("operation", op, {*built_in, *results.names("op")}),
            shape=None if self.shape is None else format_shape(parse_shape(self.shape)),
            dtype=self.dtype and parse_dtype(self.dtype).name,
            layout=_match("layout", self.layout, {*layouts, *results.names("layout")}),
            batch=None if self.batch is None else check_batch(self.batch),
            epilogue=_match_epilogue(self.epilogue, {*results.names("epilogue"), *own_steps}),
            family=self.family,
            timing=_match("timing", self.timing, set(TIMINGS)),
            any_step=own_steps if self.epilogue is None else (),
        )
        if not own_steps:
            notify_of_lost_files(results, selection)
        return selection

    def origin(self, selection: Selection) -> str:
        """The family file, if one was given; otherwise the operation's name."""
        return self.op if self.op and is_family_file(self.op) else selection.op or ""

    def no_match(self) -> NoResultError:
        if refusal := self._refusal():
            return NoResultError(f"no stored result matches: {refusal}")
        path = database_path(self.db)
        absent = "" if path.exists() else f" (there is no database at {path})"
        op = self.op or ""
        is_foreign = op and not (is_family_file(op) or op.lower() in built_in_operations())
        hint = ", and its family file as OPERATION lets a winner serve other shapes"
        return NoResultError(
            f"no stored result matches{absent}; `autotune run` tunes a problem"
            + (hint if is_foreign and self.shape else "")
        )

    def _refusal(self) -> AutotuneError | None:
        """Why `run` would not take this epilogue on this shape, whatever was left open."""
        operation, refusal = built_in_operations().get((self.op or "").lower()), None
        if not (operation and self.shape and self.epilogue):
            return None
        dtypes = [self.dtype] if self.dtype else operation.dtypes
        layouts = [self.layout] if self.layout else operation.layouts
        for dtype, layout in product(dtypes, layouts):
            try:
                operation.problem(self.shape, dtype, layout, self.batch or 1, self.epilogue)
            except AutotuneError as error:
                guessed = {dtype, layout} - {self.dtype, self.layout}
                if guessed.isdisjoint(re.findall(r"\w+", str(error))):  # Or it blames our guess.
                    refusal = refusal or error
            else:
                return None
        return refusal


def _match(kind: str, text: str | None, names: set[str]) -> str | None:
    if text is None or text in names:
        return text
    for name in sorted(names):
        if name.lower() == text.lower():
            return name
    raise unknown(kind, text, sorted(names))


def _match_epilogue(text: str | Sequence[str] | None, names: set[str]) -> str | None:
    """Its steps may be given in any order."""
    if text is None:
        return None
    stored = {name: set(name.split("+")) - {""} for name in names}
    built_in = built_in_operations().values()
    numbered = {name: operation for operation in built_in for name in operation.numbered_steps}
    known = set[str]().union(*(operation.step_names for operation in built_in), *stored.values())
    steps = set()
    for step in split_epilogue(text, known):
        if operation := numbered.get(name_and_numbers(step)[0]):
            steps.add(operation.spell_epilogue(step))
        elif step in known:
            steps.add(step)
        else:
            raise unknown("epilogue step", step, sorted(known))
    return next((name for name in names if stored[name] == steps), "+".join(sorted(steps)))
