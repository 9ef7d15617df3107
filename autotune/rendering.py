"""Turns a template and its constants into one self-contained CUDA source."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from autotune.catalog import BUILT_IN_PACKAGE
from autotune.errors import AutotuneError, place_of
from autotune.includes import ENCODING, inline_headers, line_marker, read_source
from autotune.model.device import Device
from autotune.model.family import Family, make_plan
from autotune.model.plan import Config
from autotune.model.problem import Problem
from autotune.model.trial import Recipe, Variant, hash_source

TEMPLATES = Path(str(files(BUILT_IN_PACKAGE))).resolve()
_TAG_LINE = re.compile(r"\s*\{%(?:(?!%\}).)*%\}")
# With any of these, a marker might land in the middle of a line or of a C macro.
_INLINE_OUTPUT = re.compile(r"\{%-|-%\}|\{%\s*(macro|call|filter|raw|endset)\b|\\\n\s*\{%")


def make_variant(family: Family, problem: Problem, config: Config, device: Device) -> Variant:
    plan = make_plan(family, problem, config, device)
    recipe = family._recipe(config, plan)
    path = Path(recipe.template).resolve()
    template = path.relative_to(TEMPLATES) if path.is_relative_to(TEMPLATES) else path
    recipe = replace(recipe, template=str(template))
    return Variant(family.name, config, recipe, render(recipe), plan)


def render(recipe: Recipe) -> str:
    text = expand(recipe)
    if not recipe.extract:
        return text
    from autotune.kernel_files.extraction import extract_kernel

    return extract_kernel(text, recipe.extract, recipe.constants)


def expand(recipe: Recipe) -> str:
    """The whole file with its headers inlined; rendered, unless it is a user's plain CUDA."""
    path = TEMPLATES / recipe.template
    directories = [*map(Path, recipe.include_dirs), TEMPLATES / "include"]
    try:
        if recipe.extract and path.suffix.lower() != ".j2":
            text = read_source(path)
        else:
            text = _environment(path.parent).get_template(path.name).render(recipe.constants)
        return inline_headers(text, path, directories)
    except jinja2.TemplateSyntaxError as error:
        raise AutotuneError(f"{error.filename}:{error.lineno}: {error.message}") from error
    except (jinja2.TemplateError, OSError, ArithmeticError, TypeError, ValueError) as error:
        raise AutotuneError(
            f"cannot generate a source from {place_of(error, path)}: {error}"
        ) from error


def is_stale(recipe: Recipe, source_hash: str) -> bool:
    """Whether today's files would generate another source than the one that was measured.

    A user's file that has moved away says nothing against its results.
    """
    try:
        return hash_source(render(recipe)) != source_hash
    except AutotuneError:
        return not Path(recipe.template).is_absolute() or os.access(recipe.template, os.R_OK)


@cache
def _environment(directory: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=_LineKeepingLoader([directory, TEMPLATES / "include"], encoding=ENCODING),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


class _LineKeepingLoader(jinja2.FileSystemLoader):
    """Puts a marker after each line of control flow, so the compiler cites the template's lines."""

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        text, filename, is_current = super().get_source(environment, template)
        lines = text.split("\n")
        if not _INLINE_OUTPUT.search(text):
            is_tag = [bool(_TAG_LINE.fullmatch(line)) for line in lines]
            for index in range(1, len(lines)):
                if is_tag[index - 1] and not is_tag[index]:
                    marker = json.dumps(line_marker(index + 1, Path(filename)) + "\n")
                    lines[index] = f"{{{{ {marker} }}}}{lines[index]}"
        return "\n".join(lines), filename, is_current
