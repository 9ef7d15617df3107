"""Turns a template and its constants into one self-contained CUDA source."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from autotune.catalog import BUILT_IN_PACKAGE
from autotune.errors import AutotuneError
from autotune.model.device import Device
from autotune.model.family import Family, make_plan
from autotune.model.plan import Config
from autotune.model.problem import Problem
from autotune.model.trial import Recipe, Variant, digest

TEMPLATES = Path(str(files(BUILT_IN_PACKAGE))).resolve()
_ENCODING = "utf-8-sig"
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once[ \t]*$", re.MULTILINE)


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
            text = _read(path)
        else:
            text = _environment(path.parent).get_template(path.name).render(recipe.constants)
        return _inline_headers(text, path, directories, once={path})
    except jinja2.TemplateSyntaxError as error:
        raise AutotuneError(f"{error.filename}:{error.lineno}: {error.message}") from error
    except (jinja2.TemplateError, OSError, ArithmeticError, TypeError, ValueError) as error:
        raise AutotuneError(f"cannot generate a source from {path}: {error}") from error


def is_stale(recipe: Recipe, source_hash: str) -> bool:
    """Whether today's files would generate another source than the one that was measured.

    A user's file that has moved away says nothing against its results.
    """
    try:
        return digest(render(recipe)) != source_hash
    except AutotuneError:
        return not Path(recipe.template).is_absolute() or os.access(recipe.template, os.R_OK)


def without_line_markers(source: str) -> str:
    """The source for people to read; the markers only serve the compiler's messages."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^#line .*\n", "", source)).lstrip("\n")


@cache
def _environment(directory: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([directory, TEMPLATES / "include"], encoding=_ENCODING),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _inline_headers(text: str, path: Path, directories: Sequence[Path], once: set[Path]) -> str:
    """Replaces each `#include "header"` by its text, so that one hash covers them all."""
    lines = [_line_marker(1, path)]
    for number, line in enumerate(
        _PRAGMA_ONCE.sub("", text).removesuffix("\n").split("\n"), start=1
    ):
        include = _INCLUDE.match(line)
        candidates = [d / include[1] for d in (path.parent, *directories)] if include else []
        header = next((file.resolve() for file in candidates if file.is_file()), None)
        if header is None:
            lines.append(line)
            continue
        if header not in once:
            once.add(header)
            lines.append(_inline_headers(_read(header), header, directories, once))
        lines.append(_line_marker(number + 1, path))
    return "\n".join(lines) + "\n"


def _read(path: Path) -> str:
    return path.read_text(_ENCODING, errors="replace")


def _line_marker(number: int, path: Path) -> str:
    name = re.sub(r'["\\\n]', "_", path.name)
    return f'#line {number} "{name}"'
