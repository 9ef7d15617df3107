"""Lists the combinations that a family's restrictions leave, without visiting all the others.

It joins one restriction at a time to a table of what is left so far. Each is evaluated once for
each distinct combination of the parameters that it reads.
"""

import itertools
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from autotune.core.errors import AutotuneError
from autotune.core.family import Family, Restriction
from autotune.core.plan import IllegalConfigError, Scalar
from autotune.core.problem import Problem

_Axes: TypeAlias = Mapping[str, Sequence[Scalar]]
_Table: TypeAlias = dict[str, NDArray[Any]]
"""For each parameter, a column of places in its list of values."""

_MOST_ROWS = 20_000_000
_MOST_SECONDS = 60.0
_CHUNK = 256
_DRAWS, _SURE_HITS = 2000, 40
_ADVICE = "give some parameters fewer values"


def allowed_values(family: Family, problem: Problem, most: float) -> dict[str, list[Scalar]]:
    """A column for each restricted parameter, with a row for each combination that is left.

    Raises `IllegalConfigError` if none is. The whole space may have `most` combinations left.
    """
    read = {name for restriction in family.restrictions for name in restriction.names}
    axes = {name: tuple(values) for name, values in family.space.items() if name in read}
    others = math.prod(len(values) for name, values in family.space.items() if name not in read)
    table = _listed(tuple(family.restrictions), tuple(axes.items()), problem, others, most)
    return {name: [axes[name][place] for place in table[name].tolist()] for name in axes}


@lru_cache(maxsize=8)  # A run checks a space, and then lists it.
def _listed(
    restrictions: tuple[Restriction, ...],
    items: tuple[tuple[str, Sequence[Scalar]], ...],
    problem: Problem,
    others: int,
    most: float,
) -> _Table:
    axes, table, waiting = dict(items), _Table(), list(restrictions)
    if (total := others * math.prod(map(len, axes.values()))) > most:
        _refuse_by_sample(restrictions, axes, problem, total, most)

    def growth(restriction: Restriction) -> int:
        return math.prod(len(axes[name]) for name in restriction.names - table.keys())

    while waiting:
        waiting.remove(restriction := min(waiting, key=growth))
        table = _joined(table, restriction, axes, problem)
    if (left := others * _count_rows(table)) > most:
        raise _too_many(f"{left:,}", most)
    if not table:
        return table
    order = np.lexsort([table[name] for name in reversed(axes)])
    return {name: column[order] for name, column in table.items()}


def _refuse_by_sample(
    restrictions: Sequence[Restriction], axes: _Axes, problem: Problem, total: int, most: float
) -> None:
    """Where far too much is left, a few draws show it."""
    choose = random.Random(0).choice
    draws = ({name: choose(values) for name, values in axes.items()} for _ in range(_DRAWS))
    hits = sum(all(r.allows(problem, config) for r in restrictions) for config in draws)
    if hits >= _SURE_HITS and (left := total * hits // _DRAWS) > 2 * most:
        raise _too_many(f"about {round(left, 2 - len(str(left))):,}", most)


def _too_many(left: str, most: float) -> AutotuneError:
    return AutotuneError(
        f"the restrictions leave {left} combinations, and at most {most:,} can be enumerated; "
        + _ADVICE
    )


def _joined(table: _Table, restriction: Restriction, axes: _Axes, problem: Problem) -> _Table:
    """Each row goes on with every choice of the restriction's new parameters that it allows."""
    old = {name: column for name, column in table.items() if name in restriction.names}
    new = [name for name in axes if name in restriction.names and name not in table]
    first_rows, groups = _distinct(old, _count_rows(table))
    known = [[axes[name][place] for place in old[name][first_rows].tolist()] for name in old]
    names, shape = [*old, *new], [len(axes[name]) for name in new]
    verdicts = (
        restriction.allows(problem, dict(zip(names, start + rest, strict=True)))
        for start in (zip(*known, strict=True) if old else [()])
        for rest in itertools.product(*(axes[name] for name in new))
    )
    allowed = _collected(verdicts, len(first_rows) * math.prod(shape), restriction)
    allowed = allowed.reshape(len(first_rows), -1)

    in_group = allowed.sum(axis=1)
    copies = in_group[groups]
    if not (count := int(copies.sum())):
        together = " together with the other restrictions" if old else ""
        raise IllegalConfigError(f"no values satisfy {restriction.text!r}{together}")
    if count > _MOST_ROWS:
        raise AutotuneError(f"{restriction.text!r} leaves too many combinations to list; {_ADVICE}")
    # A row's copies take its group's choices in turn.
    shifts = (in_group.cumsum() - in_group)[groups] - (copies.cumsum() - copies)
    choices = allowed.nonzero()[1][shifts.repeat(copies) + np.arange(count)]
    joined = {name: column.repeat(copies) for name, column in table.items()}
    for name in reversed(new):
        choices, places = np.divmod(choices, len(axes[name]))
        joined[name] = places.astype(np.min_scalar_type(len(axes[name])))
    return joined


def _count_rows(table: _Table) -> int:
    return max(map(len, table.values()), default=1)


def _distinct(table: _Table, rows: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The first row of each group of equal ones, and each row's group."""
    keys = np.zeros(rows, np.intp)
    for column in table.values():
        if keys.max() >= 2**32:  # Numbered anew, they cannot overflow.
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (int(column.max()) + 1) + column
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _collected(verdicts: Iterator[bool], count: int, restriction: Restriction) -> NDArray[np.bool_]:
    """Gives up after a second if the rest would take too long."""
    done, start = bytearray(), time.thread_time()
    while len(done) < count:
        done.extend(itertools.islice(verdicts, _CHUNK))
        spent = time.thread_time() - start
        if spent > 1 and count > len(done) * _MOST_SECONDS / spent:
            raise AutotuneError(
                f"{restriction.text!r} would take too long on its {count:,} combinations; "
                f"split it into restrictions of fewer parameters, or {_ADVICE}"
            )
    return np.frombuffer(done, np.bool_)
