"""Whether a stored result still describes the code that would run, and whether it still serves."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from autotune.codegen.catalog import built_in_family
from autotune.codegen.source import hash_built_in, is_stale, make_recipe, render
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family, make_plan
from autotune.core.plan import IllegalConfigError, Plan
from autotune.core.problem import Kind, parse_shape
from autotune.core.trial import Recipe, config_key, hash_code, hash_source, hash_variant

Row = Any
"""A flat record, as a named tuple."""


class Today(NamedTuple):
    """The columns that a built-in family gives a stored config now."""

    config: str
    source_hash: str
    recipe: str
    plan: str
    variant_hash: str


class Freshness(NamedTuple):
    stale: bool
    today: Today | None = None
    """Without it, a stale result cannot serve."""


class Staleness:
    def __init__(
        self,
        devices: Callable[[], Mapping[str, Device]],
        stored_source: Callable[[str], str | None],
        code_hashes: Mapping[str, str],
    ) -> None:
        """`code_hashes` stand in, by source hash, for sources that are not stored."""
        self._devices, self._stored_source = cache(devices), stored_source
        self._code_hashes = code_hashes
        self._recipe = cache(Recipe.from_json)
        self._file_has_changed = cache(self._look_at_file)
        self._compare_code = cache(self._render_and_compare)
        self._by_source: dict[tuple[str, str], bool] = {}

    def check(self, row: Row) -> Freshness:
        """A user's kernel runs with its stored launch, and a built-in one with today's."""
        family = built_in_family(row.op, row.family, self._recipe(row.recipe))
        if family is None:
            return Freshness(self._file_has_changed(row.recipe, row.source_hash))
        return self._check_built_in(family, row)

    def check_source(self, row: Row) -> bool:
        """Quick enough for a million trials, since one of those that share a source stands for all.

        It can miss a launch that has changed, so it must not decide what wins.
        """
        key = (row.recipe, row.source_hash)
        if key not in self._by_source:
            freshness = self.check(row)
            if freshness.today is None and self._recipe(row.recipe).is_built_in:
                return freshness.stale  # The config may be illegal for this shape alone.
            today = freshness.today
            is_same = today and self._compare_code(today.recipe, row.source_hash)[1]
            self._by_source[key] = not is_same if today else freshness.stale
        return self._by_source[key]

    def is_same_code(self, source_hash: str, source: str) -> bool:
        if hash_source(source) == source_hash:
            return True
        stored = self._stored_source(source_hash)
        known = hash_code(stored) if stored else self._code_hashes.get(source_hash)
        return known == hash_code(source)

    def _check_built_in(self, family: Family, row: Row) -> Freshness:
        config = family.completed(json.loads(row.config))
        if config.keys() != family.space.keys():
            return Freshness(stale=True)
        kind = Kind(row.op, row.dtype, row.layout, row.batch > 1, row.epilogue)
        problem = kind.problem(parse_shape(row.shape), row.batch)
        try:
            plan = make_plan(family, problem, config, self._devices()[row.device])
        except (IllegalConfigError, AutotuneError):  # The second: a step of another release.
            return Freshness(stale=True)
        recipe = make_recipe(family, config, plan).to_json()
        key, text = config_key(config), plan.to_json()
        source_hash, same_code = self._compare_code(recipe, row.source_hash)
        same_launch = text == row.plan or plan.launches_like(Plan.from_json(row.plan))
        identity = hash_variant(family.name, key, source_hash, text)
        today = Today(key, source_hash, recipe, text, identity)
        return Freshness(not (same_code and same_launch), today)

    def _render_and_compare(self, recipe: str, source_hash: str) -> tuple[str, bool]:
        if (today := hash_built_in(recipe)) == source_hash:
            return today, True
        return today, self.is_same_code(source_hash, render(Recipe.from_json(recipe)))

    def _look_at_file(self, recipe: str, source_hash: str) -> bool:
        return is_stale(self._recipe(recipe), source_hash, self._stored_source(source_hash))
