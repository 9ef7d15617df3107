"""Turns a template and its constants into one self-contained CUDA source."""

import os
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from autotune.codegen.built_in import TEMPLATES
from autotune.codegen.cuda_file.finishers import BUILT_IN, with_finishers
from autotune.codegen.flags import folders_apart, macro_lines, normalise_flags, with_pragma
from autotune.codegen.includes import inline_headers, read_source
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family, make_plan
from autotune.core.plan import Config, Plan
from autotune.core.problem import Problem
from autotune.core.trial import Recipe, Variant, digest, hash_code, hash_python, hash_source

SHARED_HEADERS = TEMPLATES / "include"


def make_variant(family: Family, problem: Problem, config: Config, device: Device) -> Variant:
    plan = make_plan(family, problem, config, device)
    recipe = make_recipe(family, config, plan)
    return Variant(family.name, config, recipe, render(recipe), plan)


def make_recipe(family: Family, config: Config, plan: Plan) -> Recipe:
    recipe = family._recipe(config, plan)
    path = Path(recipe.template).resolve()
    template = path.relative_to(TEMPLATES) if path.is_relative_to(TEMPLATES) else path
    if recipe.flags:
        flags, folders = folders_apart(recipe.flags)
        folders = [*recipe.include_dirs, *folders]
        recipe = replace(recipe, flags=normalise_flags(flags), include_dirs=folders)
    return replace(recipe, template=str(template), symbols=plan.symbols if recipe.extract else ())


def render(recipe: Recipe) -> str:
    text = expand(recipe)
    if recipe.extract:
        from autotune.codegen.cuda_file.extraction import extract_kernel

        kept = [*recipe.symbols, *(name for _, name in recipe.finishers if name not in BUILT_IN)]
        text = extract_kernel(text, recipe.extract, recipe.constants, kept)
        text = with_finishers(text, recipe.finishers) if recipe.finishers else text
    return with_pragma(text, recipe.flags) if recipe.flags else text


def expand(recipe: Recipe) -> str:
    """The whole file with its headers inlined; rendered, unless it is a user's plain CUDA."""
    path = TEMPLATES / recipe.template
    try:
        is_plain = recipe.extract and path.suffix.lower() != ".j2"
        text = read_source(path) if is_plain else fill(recipe)
        text = inline_headers(text, path, [*map(Path, recipe.include_dirs), SHARED_HEADERS])
        return macro_lines(recipe.flags) + text if recipe.flags else text
    except OSError as error:
        raise AutotuneError(f"cannot generate a source from {path}: {error}") from error


def fill(recipe: Recipe) -> str:
    """The rendered template, with its `#include`s left as they are."""
    from autotune.codegen.jinja import fill_template  # Many queries get by without Jinja2.

    return fill_template(TEMPLATES / recipe.template, SHARED_HEADERS, recipe.constants)


def is_stale(recipe: Recipe, source_hash: str, stored: str | None = None) -> bool:
    """Whether today's files would generate other code than the source that was measured.

    A user's file that has moved away says nothing against its results.
    """
    if _step_file_has_changed(recipe):
        return True
    try:
        today = render(recipe)
    except AutotuneError:
        return recipe.is_built_in or os.access(recipe.template, os.R_OK)
    return hash_source(today) != source_hash and not (
        stored and is_same_code(stored, today, recipe)
    )


def _step_file_has_changed(recipe: Recipe) -> bool:
    """The file is read, and never run: an imported result may name any file."""
    path = Path(recipe.step_file)
    try:
        is_there = path.suffix.lower() == ".py" and path.is_file()
        return is_there and hash_python(path.read_bytes()) != recipe.step_file_hash
    except OSError:
        return False


def is_same_code(stored: str, today: str, recipe: Recipe) -> bool:
    if stored == today or hash_code(stored) == hash_code(today):
        return True
    if not recipe.extract or recipe.flags or recipe.finishers:
        return False
    from autotune.codegen.cuda_file.older_sources import is_same_kernel

    return is_same_kernel(stored, today, recipe)


def runs_alike(stored: Variant, today: Variant) -> bool:
    """Whether a measurement of one holds for the other."""
    same_launch = today.plan.launches_like(stored.plan)
    return same_launch and is_same_code(stored.source, today.source, today.recipe)


@lru_cache(maxsize=2**16)
def hash_built_in(recipe: str) -> str:
    """The hash of the source that a built-in template generates today."""
    return hash_source(render(Recipe.from_json(recipe)))


@lru_cache(maxsize=1024)
def generated_source(recipe: str, source_hash: str) -> str | None:
    """A recipe's source, if it is still the very one that was measured."""
    try:
        source = render(Recipe.from_json(recipe))
    except AutotuneError:
        return None
    return source if hash_source(source) == source_hash else None


@cache
def hash_templates() -> str:
    """Of every built-in template, header and plan."""
    paths = sorted(path for path in TEMPLATES.rglob("*") if path.suffix in (".j2", ".cuh", ".py"))
    return digest("".join(path.name + read_source(path) for path in paths))
