"""Finds operations and families. Each is an object at the top level of a Python module."""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType

from autotune.core.errors import AutotuneError, unknown
from autotune.core.family import Family
from autotune.core.operation import Operation
from autotune.core.trial import Recipe
from autotune.family_file import FamilyFile

BUILT_IN_PACKAGE = "autotune.templates"


@dataclass(frozen=True)
class Subject:
    """An operation, and the families that compete at it."""

    operation: Operation
    families: tuple[Family, ...]
    origin: str
    """What `load_subject` takes to find the operation again in another process."""
    definition: str = ""
    """A hash of a user's operation. Results that were verified against another one are stale."""


def load_subject(name: str) -> Subject:
    """`name` is a built-in operation, or a family file: then only its own families compete."""
    if is_family_file(name):
        return _load_from_file(Path(name).resolve())
    operations, families = _collect(_built_in_modules())
    operation = operations.get(name.lower())
    if operation is None:
        raise unknown("operation", name, operations)
    return _subject(operation, families, name)


def is_family_file(name: str) -> bool:
    return name.lower().endswith(".py")


def _load_from_file(path: Path) -> Subject:
    file = FamilyFile(path)
    own, families = _collect([file.load()])
    built_in = built_in_operations()
    families = [file.adopt_family(family) for family in families]
    names = {family.operation for family in families}
    if len(names) != 1:
        raise AutotuneError(f"{path} must define a Family, or several that name one operation")
    [name] = names
    if name in built_in and own.get(name, built_in[name]) is not built_in[name]:
        raise AutotuneError(f"{path}: the operation {name!r} is built in; give yours another name")
    if name in built_in:
        return _subject(built_in[name], families, name)
    if name not in own:
        raise unknown("operation", name, [*own, *built_in])
    subject = _subject(file.adopt_operation(own[name]), families, str(path))
    return replace(subject, definition=file.definition_of(own[name]))


def _subject(operation: Operation, families: Iterable[Family], origin: str) -> Subject:
    rivals = [family for family in families if family.operation == operation.name]
    if len({family.name for family in rivals}) < len(rivals):
        raise AutotuneError(f"two families of {operation.name} have the same name")
    return Subject(operation, tuple(sorted(rivals, key=lambda family: -family.level)), origin)


def built_in_family(op: str, name: str, recipe: Recipe) -> Family | None:
    """The one that a variant came from, whatever its template is called today."""
    return _built_in_families().get((op, name)) if recipe.is_built_in else None


@cache
def _built_in_families() -> dict[tuple[str, str], Family]:
    return {(f.operation, f.name): f for f in _collect(_built_in_modules())[1]}


def built_in_operations() -> dict[str, Operation]:
    return _collect(_built_in_modules())[0]


@cache
def _built_in_modules() -> list[ModuleType]:
    package = importlib.import_module(BUILT_IN_PACKAGE)
    found = pkgutil.walk_packages(package.__path__, f"{BUILT_IN_PACKAGE}.")
    return [importlib.import_module(module.name) for module in found]


def _collect(modules: Iterable[ModuleType]) -> tuple[dict[str, Operation], list[Family]]:
    objects = {id(value): value for module in modules for value in vars(module).values()}.values()
    operations = {value.name: value for value in objects if isinstance(value, Operation)}
    # An operation's own reference and peers do not compete.
    helpers = [kernel for op in operations.values() for kernel in (op.reference_kernel, *op.peers)]
    return operations, [v for v in objects if isinstance(v, Family) and v not in helpers]
