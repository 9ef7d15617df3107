"""Finds operations and families. Each is an object at the top level of a Python module."""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from types import ModuleType

from autotune.errors import unknown
from autotune.model.family import Family
from autotune.model.operation import Operation

BUILT_IN_PACKAGE = "autotune.templates"


@dataclass(frozen=True)
class Subject:
    """An operation, and the families that compete at it."""

    operation: Operation
    families: tuple[Family, ...]
    origin: str
    """What `load_subject` takes to find the operation again in another process."""


def load_subject(name: str) -> Subject:
    operations, families = _collect(_built_in_modules())
    operation = operations.get(name.lower())
    if operation is None:
        raise unknown("operation", name, operations)
    rivals = [family for family in families if family.operation == operation.name]
    return Subject(operation, tuple(sorted(rivals, key=lambda f: -f.level)), name)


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
