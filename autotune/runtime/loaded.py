"""One problem's kernel as a Python callable."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate
from autotune.core.trial import format_kernel
from autotune.runtime.arrays import View
from autotune.runtime.invocation import Operand, Request, invoke
from autotune.runtime.shelf import Shelves
from autotune.runtime.torch_routes import is_watched_by_torch


class Loaded:
    def __init__(
        self, origin: str, problem: Problem, device: str, db: str | os.PathLike[str] | None
    ) -> None:
        self._problem, self._shelves = problem, Shelves(origin, db)
        self._db = None if db is None else os.fspath(db)
        self._sizes = tuple(evaluate(size, {}) for size in (*problem.shape, problem.batch))
        shelf = self._shelves.at_default(device)
        self._choice = shelf.decide(problem.kind, self._sizes, {}).choice
        shelf.compile([self._choice])
        tensors = shelf.tensors(problem.kind, self._sizes)
        self._tensors = sorted(tensors, key=lambda tensor: not tensor.is_read)
        self._names = [tensor.name for tensor in self._tensors]
        self._coefficients = shelf.stock(problem.kind).signature.coefficients

    def __repr__(self) -> str:
        kernel = format_kernel(self._choice.family, self._choice.config)
        return f"<{self._problem} ({', '.join([*self._names, *self._coefficients])}): {kernel}>"

    def __call__(self, /, *arrays: Any, stream: Any = None, **named: Any) -> Any:
        """Takes the tensors that are read and then, if given, those that are only written."""
        ordered = [*arrays, *[named.pop(name, None) for name in self._names[len(arrays) :]]]
        if len(ordered) > len(self._names) or named.keys() != self._coefficients.keys():
            raise AutotuneError(
                f"{self._problem} takes {', '.join([*self._names, *self._coefficients])}"
            )
        numbers = named and self._numbers(named)
        if is_watched_by_torch(*ordered):
            return self._call_watched(ordered, stream, numbers)
        return invoke(self._describe, (), ordered, stream, numbers)

    def _call_watched(self, arrays: list[Any], stream: Any, numbers: Mapping[str, float]) -> Any:
        from autotune.pytorch import loaded

        call = loaded.LoadedCall(
            self._problem,
            lambda given: invoke(self._describe, (), given, stream, numbers),
            [tensor.extents for tensor in self._tensors if not tensor.is_written],
            any(tensor.is_written and tensor.dtype.is_float for tensor in self._tensors),
            numbers.get("alpha", 1),
            self._db,
        )
        return loaded.run(call, arrays)

    def _numbers(self, given: Mapping[str, Any]) -> dict[str, float]:
        numbers = {}
        for name, value in given.items():
            kind = type(self._coefficients[name])
            is_whole = isinstance(value, Integral) and -(2**31) <= int(value) < 2**31
            if not (is_whole if kind is int else isinstance(value, Real)):
                wanted = "a 32-bit integer" if kind is int else "a number"
                raise AutotuneError(f"{name} must be {wanted}, not {value!r}")
            numbers[name] = kind(value)
        return numbers

    def _describe(self, *views: View | None) -> Request:
        return Request(self._shelves, self._problem.kind, self._sizes, self._operands(views))

    def _operands(self, views: Sequence[View | None]) -> list[Operand]:
        operands = []
        for tensor, view in zip(self._tensors, views, strict=True):
            dtype, shape = tensor.dtype.stored_as or tensor.dtype.name, tensor.extents
            # A single number may come without an axis.
            found = view and (
                view.dtype,
                shape if not view.shape and tensor.count == 1 else view.shape,
            )
            if (view or tensor.is_read) and found != (dtype, shape):
                given = f"not {view.dtype} of {view.shape}" if view else "and is missing"
                raise AutotuneError(f"{tensor.name} must be {dtype} of shape {shape}, {given}")
            is_copied = bool(view and not tensor.is_written and not view.is_dense())
            own_shape = view.shape if view else shape
            operands.append(Operand(tensor.name, own_shape, dtype, tensor.is_written, is_copied))
        return operands
