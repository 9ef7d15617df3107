"""Turns a template and its constants into one self-contained CUDA source."""

import re
from collections.abc import Sequence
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
from autotune.model.trial import Recipe, Variant, hash_source

TEMPLATES = Path(str(files(BUILT_IN_PACKAGE))).resolve()
_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once[ \t]*$", re.MULTILINE)


def make_variant(family: Family, problem: Problem, config: Config, device: Device) -> Variant:
    plan = make_plan(family, problem, config, device)
    path = family.template.resolve()
    template = path.relative_to(TEMPLATES) if path.is_relative_to(TEMPLATES) else path
    recipe = Recipe(str(template), {**config, **plan.constants})
    return Variant(family.name, config, recipe, render(recipe), plan)


def render(recipe: Recipe) -> str:
    path = TEMPLATES / recipe.template
    try:
        text = _environment(path.parent).get_template(path.name).render(recipe.constants)
        return _inline_headers(text, path, [TEMPLATES / "include"], once=set())
    except jinja2.TemplateSyntaxError as error:
        raise AutotuneError(f"{error.filename}:{error.lineno}: {error.message}") from error
    except (jinja2.TemplateError, OSError) as error:
        raise AutotuneError(f"cannot render {path}: {error}") from error


def is_stale(recipe: Recipe, source_hash: str) -> bool:
    """Whether today's files would generate another source than the one that was measured."""
    try:
        return hash_source(render(recipe)) != source_hash
    except AutotuneError:
        return True


def without_line_markers(source: str) -> str:
    """The source for people to read; the markers only serve the compiler's messages."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^#line .*\n", "", source)).lstrip("\n")


@cache
def _environment(directory: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([directory, TEMPLATES / "include"]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _inline_headers(text: str, path: Path, directories: Sequence[Path], once: set[Path]) -> str:
    """Replaces each `#include "header"` by its text, so that one hash covers them all."""
    lines = [_line_marker(1, path)]
    for number, line in enumerate(_PRAGMA_ONCE.sub("", text).splitlines(), start=1):
        include = _INCLUDE.match(line)
        candidates = [d / include[1] for d in (path.parent, *directories)] if include else []
        header = next((file.resolve() for file in candidates if file.is_file()), None)
        if header is None:
            lines.append(line)
            continue
        if header not in once:
            once.add(header)
            lines.append(_inline_headers(header.read_text(), header, directories, once))
        lines.append(_line_marker(number + 1, path))
    return "\n".join(lines) + "\n"


def _line_marker(number: int, path: Path) -> str:
    name = re.sub(r'["\\\n]', "_", path.name)
    return f'#line {number} "{name}"'
