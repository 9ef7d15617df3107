"""A user's Python file of families, and perhaps an operation.

Whatever its code raises becomes one line with the place in that file, and whatever it prints goes
to stderr, where it cannot spoil `--json`.
"""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from autotune.errors import AutotuneError
from autotune.model.device import Device
from autotune.model.family import Family
from autotune.model.operation import Operation, Tensor
from autotune.model.plan import Config, IllegalConfigError, Launch, Plan
from autotune.model.problem import Problem
from autotune.model.trial import digest

_OPERATION_FUNCTIONS = ("tensors", "reference", "tolerance", "inputs", "flops")


class FamilyFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self) -> ModuleType:
        """Runs the file. As for a script, the modules beside it can be imported."""
        module = ModuleType(f"autotune_family_{digest(str(self._path))}")
        module.__file__ = str(self._path)
        sys.modules[module.__name__] = module
        if str(self._path.parent) not in sys.path:
            sys.path.append(str(self._path.parent))
        with self._blaming():
            exec(compile(self._path.read_bytes(), self._path, "exec"), vars(module))
        return module

    def adopt_family(self, family: Family) -> Family:
        def plan(problem: Problem, config: Config, device: Device) -> Plan:
            made = family.plan(problem, config, device)
            if not isinstance(made, Plan) or not made.entries:
                raise TypeError("plan() must return a Plan with at least one Launch")
            for step in made.steps:
                if isinstance(step, Launch) and not isinstance(step.grid, tuple | list):
                    raise TypeError("a Launch's grid is a tuple, as (blocks,)")
                if isinstance(step, Launch) and not isinstance(step.block, tuple | list):
                    raise TypeError("a Launch's block is a tuple, as (threads,)")
            return Plan.from_json(made.to_json())  # Whatever cannot be stored fails here.

        for parameter, values in family.space.items():
            if not hasattr(values, "__len__") or isinstance(values, str) or not len(values):
                raise AutotuneError(f"{self._path}: the space of {parameter} must list its values")
        return replace(family, template=self._path.parent / family.template, plan=self._wrap(plan))

    def adopt_operation(self, operation: Operation) -> Operation:
        def tensors(problem: Problem) -> list[Tensor]:
            declared = list(operation.tensors(problem))
            if not any(tensor.is_written for tensor in declared):
                raise TypeError(
                    'no tensor has the role "out" or "inout", so nothing can be verified'
                )
            return declared

        functions = {name: getattr(operation, name) for name in _OPERATION_FUNCTIONS}
        wrapped = {name: self._wrap(f) for name, f in (functions | {"tensors": tensors}).items()}
        return replace(operation, **wrapped)

    def _wrap(self, function: Callable[..., Any]) -> Any:
        return self._blaming()(function)

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        except IllegalConfigError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(self._path)]
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise AutotuneError(f"{self._path}{''.join(lines[-1:])}: {cause}") from error


def definition_of(operation: Operation) -> str:
    """A hash of the text of the functions that decide whether a result is right."""
    texts = []
    for name in _OPERATION_FUNCTIONS:
        function = getattr(operation, name)
        if function is not getattr(Operation, name, None):
            with contextlib.suppress(OSError, TypeError):  # Not every callable has a source.
                texts.append(inspect.getsource(function))
    return digest("".join(texts))
