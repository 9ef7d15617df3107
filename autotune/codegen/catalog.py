"""Finds operations and families. Each is an object at the top level of a Python module."""

import importlib
import json
import pickle
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from autotune.codegen.built_in import BUILT_IN_PACKAGE, TEMPLATES
from autotune.codegen.family_file import FamilyFile
from autotune.codegen.step_file import StepFile
from autotune.core.errors import AutotuneError, unknown
from autotune.core.family import Family
from autotune.core.operation import LibraryPeer, Operation
from autotune.core.plan import Config
from autotune.core.problem import Problem
from autotune.core.step import Step
from autotune.core.trial import APART, Recipe


@dataclass(frozen=True)
class Tunable:
    """An operation, and the families that compete at it."""

    operation: Operation
    families: tuple[Family, ...]
    origin: str | bytes
    """What `load_operation` takes to find the operation again in another process. One that was
    made for a single problem is pickled."""
    definition: str = ""
    """A hash of a user's operation. Results that were verified against another one are stale."""
    description: str = ""
    """For a user's kernel file, how its parameters were matched to the operation's tensors."""
    steps: StepFile | None = None
    """A user's file that adds epilogue steps to a built-in operation."""

    def for_problem(self, problem: Problem) -> "Tunable":
        """A problem without a user's step has the built-in reference, which is faster."""
        if self.steps is None or self.steps.steps_in(problem.epilogue):
            return self
        return replace(self, operation=built_in_operations()[problem.op], origin=problem.op)


def load_tunable(name: str) -> Tunable:
    """`name` is a built-in operation, or a user's file: of families, which then compete alone, or
    of epilogue steps."""
    if is_family_file(name):
        return _load_from_file(Path(name).resolve())
    operations, families = _collect(_built_in_modules())
    operation = operations.get(name.lower())
    if operation is None:
        raise unknown("operation", name, operations)
    return _tunable(operation, sorted(families, key=lambda family: family.name), name)


def load_operation(origin: str | bytes) -> Operation:
    operation: Operation = (
        pickle.loads(origin) if isinstance(origin, bytes) else load_tunable(origin).operation
    )
    return operation


def is_family_file(name: str) -> bool:
    return name.lower().endswith(".py")


def _load_from_file(path: Path) -> Tunable:
    file = FamilyFile(path)
    module = file.load()
    own, families = _collect([module])
    built_in = built_in_operations()
    if steps := _new_steps(module, [*own.values(), *built_in.values()]):
        if families:
            raise AutotuneError(f"{path} defines both a Step and a Family: give each its own file")
        return _with_steps(file, steps)
    families = [file.adopt_family(family) for family in families]
    new = {name for name, operation in own.items() if operation is not built_in.get(name)}
    names = {family.operation for family in families} or new
    if len(names) != 1:
        raise AutotuneError(
            f"{path} must define a Family, several of one operation, one Operation, or a Step"
        )
    [name] = names
    if name in built_in and own.get(name, built_in[name]) is not built_in[name]:
        raise AutotuneError(f"{path}: the operation {name!r} is built in; give yours another name")
    if name in built_in:
        return _tunable(built_in[name], families, name)
    if name not in own:
        raise unknown("operation", name, [*own, *built_in])
    tunable = _tunable(file.adopt_operation(own[name]), families, str(path))
    return replace(tunable, definition=file.definition_of(own[name]))


def _new_steps(module: ModuleType, operations: Iterable[Operation]) -> list[Step]:
    taken = {step for op in operations for group in op.epilogue_steps for step in group}
    found = (value for value in vars(module).values() if isinstance(value, Step))
    return [step for step in dict.fromkeys(found) if step not in taken]


def _with_steps(file: FamilyFile, steps: Sequence[Step]) -> Tunable:
    [name] = (name for name, operation in built_in_operations().items() if operation.with_steps)
    built_in = load_tunable(name)
    own = StepFile(file, steps, built_in.operation)
    families = tuple(map(own.family, built_in.families))
    return Tunable(own.operation, families, str(file.path), steps=own)


def _tunable(operation: Operation, families: Iterable[Family], origin: str) -> Tunable:
    own = [family for family in families if family.operation == operation.name]
    if len({family.name for family in own}) < len(own):
        raise AutotuneError(f"two families of {operation.name} have the same name")
    return Tunable(operation, tuple(sorted(own, key=lambda family: -family.level)), origin)


def family_of(
    winner: Mapping[Any, Any], families: Sequence[Family]
) -> tuple[Family, Config] | None:
    """The family that a stored result came from, if it is among these, and its config today."""
    recipe = Recipe.from_json(winner["recipe"])
    for family in (family for family in families if family.name == winner["family"]):
        template = Path(family.template).resolve()
        # A built-in template may have been renamed since.
        are_built_in = recipe.is_built_in and template.is_relative_to(TEMPLATES)
        is_its_own = are_built_in or template == Path(recipe.template)
        config = family.completed(json.loads(winner["config"]))
        if is_its_own and config.keys() == family.space.keys():
            return family, config
    return None


def built_in_family(op: str, name: str, recipe: Recipe) -> Family | None:
    """The one that a variant came from, whatever its template is called today.

    With a user's step, the variant is the user's: no soak vouches for it.
    """
    is_ours = recipe.is_built_in and not recipe.step_file
    return _built_in_families().get((op, name)) if is_ours else None


@cache
def _built_in_families() -> dict[tuple[str, str], Family]:
    return {(f.operation, f.name): f for f in _collect(_built_in_modules())[1]}


def built_in_operations() -> dict[str, Operation]:
    return _collect(_built_in_modules())[0]


@cache
def default_timing(op: str, epilogue: str) -> str:
    """For a stored problem, whose operation need not be at hand."""
    operation = built_in_operations().get(op) if epilogue else None
    return operation.default_timing(epilogue) if operation else APART


@cache
def user_steps_of(op: str, epilogue: str) -> tuple[str, ...]:
    """The steps of a stored problem that its built-in operation has only with a user's file."""
    operation = built_in_operations().get(op) if epilogue else None
    return tuple(operation.unknown_steps(epilogue)) if operation else ()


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
    helpers += [peer.then for peer in helpers if isinstance(peer, LibraryPeer)]
    return operations, [v for v in objects if isinstance(v, Family) and v not in helpers]
