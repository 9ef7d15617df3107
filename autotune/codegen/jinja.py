"""Jinja2, set up for CUDA."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from autotune.codegen.includes import ENCODING, line_marker
from autotune.core.errors import AutotuneError, place_of

_TAG_LINE = re.compile(r"\s*\{%(?:(?!%\}).)*%\}")
# With any of these, a marker might land in the middle of a line or of a C macro.
_INLINE_OUTPUT = re.compile(r"\{%-|-%\}|\{%\s*(macro|call|filter|raw|endset)\b|\\\n\s*\{%")


def fill_template(path: Path, shared: Path, constants: Mapping[str, object]) -> str:
    """Templates that it includes are looked for beside it, in `shared`, then in its parent."""
    try:
        return _environment(path.parent, shared).get_template(path.name).render(constants)
    except jinja2.TemplateSyntaxError as error:
        raise AutotuneError(f"{error.filename}:{error.lineno}: {error.message}") from error
    except (jinja2.TemplateError, OSError, ArithmeticError, TypeError, ValueError) as error:
        raise AutotuneError(
            f"cannot generate a source from {place_of(error, path)}: {error}"
        ) from error


@cache
def _environment(directory: Path, shared: Path) -> jinja2.Environment:
    # An imported result may name any file as its template, and a query renders it.
    return SandboxedEnvironment(
        loader=_LineKeepingLoader([directory, shared, shared.parent], encoding=ENCODING),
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
