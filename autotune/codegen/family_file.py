"""A user's Python file of families and perhaps an operation, or of epilogue steps.

Whatever its code raises becomes one line with the place in that file, and whatever it prints goes
to stderr, where it cannot spoil `--json`.
"""

import contextlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from autotune.core.device import Device
from autotune.core.dtypes import DType
from autotune.core.errors import AutotuneError, place_of
from autotune.core.family import Family, Restriction
from autotune.core.operation import Operation, Tensor
from autotune.core.plan import Config, IllegalConfigError, Launch, Plan, Scalar
from autotune.core.problem import Problem
from autotune.core.symbolic import Expr, Size
from autotune.core.tolerance import Tolerance
from autotune.core.trial import digest

_OPERATION_FUNCTIONS = ("tensors", "reference", "tolerance", "inputs", "flops")


class FamilyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors_at_line():
            self.source = path.read_bytes()

    def load(self) -> ModuleType:
        """Runs the file. As for a script, the modules beside it can be imported."""
        module = ModuleType(f"autotune_family_{digest(str(self.path))}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))
        with self._errors_at_line():
            exec(compile(self.source, self.path, "exec"), vars(module))
        return module

    def adopt_family(self, family: Family) -> Family:
        def plan(problem: Problem, config: Config, device: Device) -> Plan:
            made = family.plan(problem, dict(config), device)
            expect(
                isinstance(made, Plan) and made.kernels, "plan() must return a Plan with a Launch"
            )
            for step in (step for step in made.steps if isinstance(step, Launch)):
                expect(_are_sizes(step.grid), "a Launch's grid is a tuple of integers")
                expect(_are_sizes(step.block), "a Launch's block is a tuple of integers")
                expect(_are_sizes([step.shared]), "a Launch's shared is an integer")
            expect(_are_sizes(list(made.workspaces.values())), "a workspace's size is an integer")
            return Plan.from_json(made.to_json())  # Whatever cannot be stored fails here.

        with self._errors_at_line():
            expect(isinstance(family.operation, str), "a Family takes its operation's name")
            expect(isinstance(family.space, Mapping), "a space is a dict of lists")
            expect(all(isinstance(s, Mapping) for s in family.starts), "starts is a list of dicts")
            expect(
                isinstance(family.defaults, Mapping)
                and family.defaults.keys() <= family.space.keys(),
                "defaults is a dict, with a value for some of the parameters of the space",
            )
            expect(
                family.candidates is None or (callable(family.candidates) and family.estimate),
                "candidates is a function of the problem, and needs an estimate",
            )
            space = {name: _listed(name, values) for name, values in family.space.items()}
            template = self.path.parent / family.template
            expect(
                isinstance(family.restrictions, list | tuple)
                and all(isinstance(given, Restriction) for given in family.restrictions),
                "restrictions is a list of Restriction objects",
            )
            restrictions = [self._adopt_restriction(given, space) for given in family.restrictions]

        def least_us(problem: Problem, config: Config, device: Device) -> float:
            bound = family.least_us(problem, config, device) if family.least_us else 0.0
            expect(math.isfinite(bound), "least_us() must return a finite number")
            return bound

        def estimate(problem: Problem, config: Config, device: Device) -> Size | None:
            time = family.estimate(problem, config, device) if family.estimate else None
            if time is None or isinstance(time, Expr):
                return time
            is_time = isinstance(time, Real) and 0 <= time < 2**63
            expect(is_time, "estimate() must return picoseconds, from 0 to 2^63, or None")
            return int(time)

        def candidates(problem: Problem) -> list[Config]:
            configs = family.candidates(problem) if family.candidates else []
            expect(
                isinstance(configs, list | tuple)
                and all(isinstance(config, Mapping) for config in configs)
                and all(family.completed(config).keys() == space.keys() for config in configs),
                "candidates() must return a list of dicts, each with a value for every parameter",
            )
            return list(configs)

        functions = {"plan": self.wrap(plan), "least_us": self.wrap(least_us)}
        functions["estimate"] = family.estimate and self.wrap(estimate)
        functions["candidates"] = family.candidates and self.wrap(candidates)
        return replace(
            family, template=template, space=space, restrictions=restrictions, **functions
        )

    def _adopt_restriction(self, given: Restriction, space: Mapping[str, object]) -> Restriction:
        names = frozenset(given.names)
        expect(names <= space.keys(), f"the names of {given.text!r} must be in the space")
        return Restriction(str(given.text), names, self.wrap(given.allows))

    def adopt_operation(self, operation: Operation) -> Operation:
        def tensors(problem: Problem) -> list[Tensor]:
            declared = list(operation.tensors(problem))
            for tensor in declared:
                expect(_are_sizes(tensor.shape), "a Tensor's shape is a tuple of integers")
                expect(
                    isinstance(tensor.dtype, DType), "a Tensor's dtype is p.dtype or from DTYPES"
                )
                expect(tensor.role in ("in", "out", "inout"), 'a role is "in", "out" or "inout"')
            outputs = [tensor for tensor in declared if tensor.is_written]
            expect(outputs, 'no tensor has the role "out" or "inout", so nothing can be verified')
            return declared

        def tolerance(problem: Problem) -> Tolerance:
            allowed = operation.tolerance(problem)
            expect(isinstance(allowed, Tolerance), "tolerance() must return a Tolerance")
            return allowed

        functions = {name: getattr(operation, name) for name in _OPERATION_FUNCTIONS}
        functions |= {
            "coefficients": operation.coefficients,
            "tensors": tensors,
            "tolerance": tolerance,
        }
        return replace(operation, **{name: self.wrap(f) for name, f in functions.items()})

    def definition_of(self, operation: Operation) -> str:
        """A hash of the functions that decide whether a result is right, and of what they use."""
        return self.hash_uses([getattr(operation, name) for name in _OPERATION_FUNCTIONS])

    def hash_uses(self, values: Sequence[object], *, with_own_text: bool = True) -> str:
        """Of these, and of the functions and data of the user's that they refer to."""
        waiting: list[Any] = list(values)
        texts, seen = [], set()
        while waiting:
            if id(value := waiting.pop()) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, int | float | str | tuple | list | dict | np.ndarray | Tolerance):
                with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
                    texts.append(re.sub(r" at 0x\w+", "", repr(value)))
            elif self._is_users(value):
                text = inspect.getsource(value)
                if with_own_text or inspect.getfile(value) != str(self.path):
                    texts.append(text)
                if isinstance(value, FunctionType):
                    scope = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
                    names = sorted(set(re.findall(r"\w+", text)) & scope.keys())
                    waiting += [scope[name] for name in names]
        return digest("\n".join(texts))

    def _is_users(self, value: object) -> bool:
        """Whether it is a function of the file, or comes from a module beside it."""
        if not isinstance(value, FunctionType | ModuleType):
            return False
        file = (
            value.__code__.co_filename
            if isinstance(value, FunctionType)
            else vars(value).get("__file__")
        )
        return file is not None and Path(file).parent == self.path.parent

    def wrap(self, function: Callable[..., Any]) -> Any:
        return self._errors_at_line()(function)

    @contextlib.contextmanager
    def _errors_at_line(self) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        except IllegalConfigError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise AutotuneError(f"{place_of(error, self.path)}: {cause}") from error


def expect(condition: object, rule: str) -> None:
    if not condition:
        raise TypeError(rule)


def _are_sizes(sizes: object) -> bool:
    listed = sizes if isinstance(sizes, tuple | list) else [None]
    return all(isinstance(size, int | np.integer | Expr) for size in listed)


def _listed(parameter: str, values: Any) -> Sequence[Scalar]:
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    is_list = isinstance(listed, list | tuple | range) and listed
    expect(is_list, f"the space of {parameter} must list its values")
    scalars = isinstance(listed, range) or all(isinstance(value, Scalar) for value in listed)
    expect(scalars, f"the values of {parameter} must be Python numbers or strings")
    return listed if isinstance(listed, range) else list(dict.fromkeys(listed))
