"""Finds the files of a user's that tuning reads, so that workers need no shared file system."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.codegen.built_in import TEMPLATES
from autotune.codegen.catalog import is_family_file
from autotune.codegen.includes import read_source
from autotune.codegen.source import SHARED_HEADERS
from autotune.core.errors import AutotuneError
from autotune.core.family import Family
from autotune.tuner.request import Job, Request

MAX_BYTES = 2**26

_HEADER = re.compile(r'#\s*include\s*["<]([^">\n]+)[">]')
_TEMPLATE = re.compile(r"""\{%[-+]?\s*(?:include|import|from|extends)\s+["']([^"'\n]+)["']""")
_COMPUTED_NAME = re.compile(
    r"""\#\s*include.*\{[{%]
      | \{%[-+]?\s*(?:include|import|from|extends)\s+
        (?![\s]|["'][^"']+["']\s*(?:[-+]?%\}|as\b|import\b|ignore\b|with))""",
    re.VERBOSE,
)
_SOURCE_SUFFIXES = (".j2", ".cu", ".cuh", ".h", ".hpp", ".inc", ".inl")
_RELATIVE_NAME = re.compile(r"[\w.][\w./ +-]{0,200}")


@dataclass
class UserFiles:
    """Everything is named by its absolute path on the user's machine."""

    contents: dict[Path, bytes] = field(default_factory=dict)
    links: dict[Path, Path] = field(default_factory=dict)
    """Where a file was reached through a symbolic link."""
    import_path: list[Path] = field(default_factory=list)

    def add(self, path: Path) -> None:
        real, spelled = path.resolve(), Path(os.path.normpath(path.absolute()))
        if spelled != real:
            self.links[spelled] = real
        if real not in self.contents:
            if real.stat().st_size + sum(map(len, self.contents.values())) > MAX_BYTES:
                raise AutotuneError(
                    f"with {path}, the files to send to the workers exceed {MAX_BYTES >> 20} MiB"
                )
            self.contents[real] = real.read_bytes()


def find_user_files(tunables: Iterable[tuple[Request, Job]]) -> UserFiles:
    files = UserFiles()
    for request, job in tunables:
        if is_family_file(request.op):
            _add_program(files, Path(request.op))
        if request.kernel.file:
            files.add(Path(request.kernel.file))
        operation = job.tunable.operation
        for family in (*job.tunable.families, operation.reference_kernel, *operation.peers):
            if isinstance(family, Family):
                template = (TEMPLATES / family.template).resolve()
                if request.kernel.file or not template.is_relative_to(TEMPLATES):
                    folders = map(Path, request.kernel.include_dirs)
                    _add_source(files, TEMPLATES / family.template, [template.parent, *folders])
    return files


def _add_source(files: UserFiles, template: Path, folders: Sequence[Path]) -> None:
    """With what it may include under any config, even by way of a built-in template."""
    waiting, seen = [template], set()
    while waiting:
        if not (path := waiting.pop()).is_file():
            continue
        if not (real := path.resolve()).is_relative_to(SHARED_HEADERS):
            files.add(path)
        if real in seen:
            continue
        seen.add(real)
        text, places = read_source(real), [real.parent, *folders]
        names = _HEADER.findall(text) + _TEMPLATE.findall(text)
        waiting += [place / name for place in (*places, SHARED_HEADERS) for name in names]
        if real in files.contents and _COMPUTED_NAME.search(text):
            nearby = (file for p in places for depth in ("*", "*/*") for file in p.glob(depth))
            waiting += [file for file in nearby if file.suffix in _SOURCE_SUFFIXES]


def _add_program(files: UserFiles, family_file: Path) -> None:
    """With the modules near it that it imports, however late, and the files that they name."""
    files.import_path = [family_file.parent, *_folders_near(family_file)]
    waiting, seen = [family_file], set()
    while waiting:
        if (path := waiting.pop()) in seen or not path.is_file():
            continue
        seen.add(path)
        files.add(path)
        if path.suffix.lower() == ".py":
            try:
                nodes = list(ast.walk(ast.parse(path.read_bytes())))
            except SyntaxError:  # Then nothing imports it.
                continue
            found = [*_imported(nodes, path, files.import_path), *_named(nodes, path.parent)]
            waiting += [Path(os.path.normpath(file)) for file in found]


def _folders_near(family_file: Path) -> list[Path]:
    """Those that it may have put on the import path. Installed packages do not travel."""
    return [
        folder
        for folder in (Path(entry).resolve() for entry in sys.path)
        if folder.is_relative_to(family_file.parent.parent)
        and not folder.is_relative_to(Path(os.__file__).resolve().parent)
        and not {"site-packages", "dist-packages"} & set(folder.parts)
    ]


def _imported(nodes: Iterable[ast.AST], module: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package, places = "", roots
        if isinstance(node, ast.ImportFrom):
            package = node.module or ""
            places = module.parents[node.level - 1 : node.level] if node.level else roots
        for alias in node.names:
            parts = f"{package}.{alias.name}".lstrip(".").split(".")
            if parts[0] != "autotune":
                for stem in (
                    p.joinpath(*parts[: n + 1]) for p in places for n in range(len(parts))
                ):
                    yield from (stem.with_suffix(".py"), stem / "__init__.py")


def _named(nodes: Iterable[ast.AST], folder: Path) -> list[Path]:
    """Data files, as in `HERE / "tables" / "sizes.json"`."""
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    names = list(filter(_RELATIVE_NAME.fullmatch, texts))
    folders = [folder, *(folder / name for name in names if (folder / name).is_dir())]
    return [place / name for place in folders for name in names]
