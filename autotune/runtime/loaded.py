"""`load`: one problem's kernel, compiled, and the arguments that it takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.codegen.catalog import built_in_operations, is_family_file, load_tunable
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind, Problem, parse_shape
from autotune.core.symbolic import evaluate
from autotune.core.trial import format_kernel
from autotune.runtime.arrays import View
from autotune.runtime.call_spec import CallSpec, Operand
from autotune.runtime.kernel_cache import KernelCache
from autotune.runtime.linear_arguments import RMS_NORM, as_coefficient, as_eps
from autotune.runtime.prepared_call import prepare
from autotune.runtime.targets import default_place, target_at
from autotune.store.database import Database, database_path
from autotune.store.query import Query
from autotune.store.results import Results
from autotune.store.user_steps import naming_step_files


class LoadedKernel:
    def __init__(
        self, origin: str, problem: Problem, device: str, db: str | os.PathLike[str] | None
    ) -> None:
        self.problem, self._cache = problem, KernelCache(origin, db)
        self.db = None if db is None else os.fspath(db)
        self._sizes = tuple(evaluate(size, {}) for size in (*problem.shape, problem.batch))
        target = target_at(default_place(device))
        kernels = self._cache.kernels(target.device, problem.kind)
        self._choice = kernels.decide(self._sizes, {}).choice
        self._cache.compile(target.device, [self._choice])
        self.tensors = sorted(kernels.tensors(self._sizes), key=lambda tensor: not tensor.is_read)
        self._names = [tensor.name for tensor in self.tensors]
        self._coefficients = kernels.dispatcher.signature.coefficients
        self._has_norm = problem.op == "matmul" and RMS_NORM in problem.steps
        self._strided = {t.name for t in kernels.dispatcher.signature.tensors if t.strides}

    def __repr__(self) -> str:
        kernel = format_kernel(self._choice.family, self._choice.config)
        return f"<{self.problem} ({', '.join([*self._names, *self._coefficients])}): {kernel}>"

    def arguments(
        self, arrays: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Any], Mapping[str, float]]:
        """An array or None for each tensor, and the coefficients."""
        ordered = [*arrays, *[named.pop(name, None) for name in self._names[len(arrays) :]]]
        if len(ordered) > len(self._names) or named.keys() != self._coefficients.keys():
            raise AutotuneError(
                f"{self.problem} takes {', '.join([*self._names, *self._coefficients])}"
            )
        return ordered, named and self._numbers(named)

    def launch(self, arrays: Sequence[Any], stream: Any, numbers: Mapping[str, float]) -> Any:
        return prepare(self._describe, (), arrays).run(arrays, stream, numbers)

    def _numbers(self, given: Mapping[str, Any]) -> dict[str, float]:
        tested = self._coefficients
        if self._has_norm:
            as_eps(given["eps"])
        return {name: as_coefficient(name, it, type(tested[name])) for name, it in given.items()}

    def _describe(self, *views: View | None) -> CallSpec:
        return CallSpec(self._cache, self.problem.kind, self._sizes, self._operands(views))

    def _operands(self, views: Sequence[View | None]) -> list[Operand]:
        operands = []
        for tensor, view in zip(self.tensors, views, strict=True):
            dtype, shape = tensor.dtype.stored_as or tensor.dtype.name, tensor.extents
            # A single number may come without an axis.
            found = view and (
                view.dtype,
                shape if not view.shape and tensor.count == 1 else view.shape,
            )
            if (view or tensor.is_read) and found != (dtype, shape):
                given = f"not {view.dtype} of {view.shape}" if view else "and is missing"
                raise AutotuneError(f"{tensor.name} must be {dtype} of shape {shape}, {given}")
            own_shape = view.shape if view else shape
            access = tensor.is_read, tensor.is_written
            operand = Operand(tensor.name, own_shape, dtype, *access, may_be=tensor.may_be)
            if view and not view.is_dense():
                strides = view.as_matrices(shape[:-2]) if tensor.name in self._strided else None
                operand = replace(operand, is_copied=True, strides=strides)
            operands.append(operand)
        return operands


def load_kernel(
    op: str,
    shape: str | Sequence[int],
    dtype: str,
    layout: str,
    batch: int,
    epilogue: str | Sequence[str],
    device: str,
    db: str | os.PathLike[str] | None,
) -> LoadedKernel:
    if is_family_file(op) or op.lower() in built_in_operations():
        tunable = load_tunable(op)
        operation = tunable.operation
        origin = op if is_family_file(op) else operation.name
        with naming_step_files(operation, epilogue, db):
            problem = operation.problem(shape, dtype, layout, batch, epilogue)
        if tunable.steps:
            tunable.steps.require_use([problem])
        return LoadedKernel(origin, problem, device, db)
    with Database(database_path(db), create=False) as database:
        query = Query(op, shape, dtype, layout, batch, epilogue)
        stored = query.selection(Results(database, with_shipped=False))
    kind = Kind(
        stored.op or "", stored.dtype or "", stored.layout or "", False, stored.epilogue or ""
    )
    return LoadedKernel(kind.op, kind.problem(parse_shape(shape), batch), device, db)
