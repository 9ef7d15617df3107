"""Whether a later trial of a built-in config, with today's code, has replaced a stored result."""

import itertools
import json
from collections import namedtuple
from collections.abc import Iterable

from autotune.codegen.catalog import built_in_family
from autotune.core.trial import Recipe, config_key
from autotune.store.database import Database
from autotune.store.ranking import PROBLEM_KEY
from autotune.store.staleness import Row, Staleness

_VARIANT = ("variant_hash", "family", "config", "source_hash", "recipe", "plan", "timing")
_Stored = namedtuple("_Stored", [*PROBLEM_KEY, *_VARIANT, "status", "measured_at", "is_final"])  # type: ignore[misc]
_OF_CONFIG = f"""SELECT {", ".join([*PROBLEM_KEY, *_VARIANT])}, status, t.measured_at, f.id
    FROM problems p CROSS JOIN trials t ON t.problem = p.id LEFT JOIN finalists f ON f.trial = t.id
    WHERE {" AND ".join(f"{column} = ?" for column in PROBLEM_KEY)} AND family = ?
    AND config IN (SELECT value FROM json_each(?))"""


class Successors:
    """An edit to a comment gives the same code another identity, so they are found by config."""

    def __init__(self, database: Database, staleness: Staleness) -> None:
        self._database, self._staleness = database, staleness

    def replace_shipped(self, row: Row, *, is_stale: bool) -> bool:
        return self._any_fresh(
            it
            for it in self._of(row)
            if it.status != "ok" or (it.timing == row.timing and (is_stale or it.is_final))
        )

    def replace_stored(self, row: Row, *, is_stale: bool) -> bool:
        """A stale finalist stays until the next finals, where today's code competes for it."""
        timed_alike = (it for it in self._of(row) if it.timing == row.timing)
        others = [it for it in timed_alike if it.variant_hash != row.variant_hash]
        if is_stale:
            return self._any_fresh(
                it for it in others if row.provisional or it.is_final or it.status != "ok"
            )
        return self._any_fresh(
            it for it in others if it.status != "ok" and it.measured_at >= row.measured_at
        )

    def _of(self, row: Row) -> Iterable[Row]:
        key = (*row[: len(PROBLEM_KEY)], row.family, json.dumps(_spellings(row)))
        return map(_Stored._make, self._database.select(_OF_CONFIG, key)[1])

    def _any_fresh(self, stored: Iterable[Row]) -> bool:
        """Each takes a plan to check, so this test comes last."""
        return any(not self._staleness.check(it).stale for it in stored)


def _spellings(row: Row) -> list[str]:
    """The config as it was stored before and after each parameter was added."""
    family = built_in_family(row.op, row.family, Recipe.from_json(row.recipe))
    if not (family and family.defaults):
        return [row.config]
    config = family.completed(json.loads(row.config))
    optional = [name for name, value in family.defaults.items() if config[name] == value]
    omissions = (itertools.combinations(optional, count) for count in range(len(optional) + 1))
    return [
        config_key({name: value for name, value in config.items() if name not in omitted})
        for omitted in itertools.chain(*omissions)
    ]
