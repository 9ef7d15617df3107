"""Checks what a user wants tuned, before any device is opened."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autotune.backends.selection import resolve_device, upper_bound
from autotune.catalog import Subject, load_subject
from autotune.commands.observer import Observer
from autotune.errors import AutotuneError
from autotune.kernel_files.options import KernelOptions
from autotune.model.family import Family
from autotune.model.plan import IllegalConfigError, Scalar
from autotune.model.problem import Problem
from autotune.space import MAX_COMBINATIONS, narrow
from autotune.tuning.limits import check_size


@dataclass(frozen=True)
class Request:
    """As the user spelled it."""

    op: str
    shapes: Sequence[str | Sequence[int]]
    dtype: str
    layout: str
    batch: int
    epilogue: str | Sequence[str]
    families: Sequence[str]
    values: Mapping[str, Iterable[Scalar]]
    kernel: KernelOptions

    def resolve(
        self, observer: Observer, device: str | None = None
    ) -> tuple[Subject, list[Problem]]:
        """The subject, narrowed to the families and values asked for, and its problems."""
        subject = load_subject(self.op)
        operation = subject.operation
        if not self.shapes:
            raise AutotuneError(
                f"give a shape: {operation.name} takes {' x '.join(operation.dims)}"
            )
        manner = (self.dtype, self.layout, self.batch, self.epilogue)
        problems = [operation.problem(shape, *manner) for shape in self.shapes]
        values = {
            name: list(dict.fromkeys(map(_plain, itertools.islice(given, MAX_COMBINATIONS + 1))))
            for name, given in self.values.items()
        }
        if self.kernel.file is not None:
            families = narrow([self._kernel_family(subject, values, problems[0], observer)], (), {})
        elif any(vars(self.kernel).values()):
            raise AutotuneError(
                "--args, --block, --grid, --shared, --entry and -I go with --kernel"
            )
        else:
            families = narrow(subject.families, self.families, values)
        if device and (bound := upper_bound(resolve_device(device))):
            for problem in problems:
                check_size(operation, problem, bound)
        return replace(subject, families=tuple(families)), list(dict.fromkeys(problems))

    def _kernel_family(
        self,
        subject: Subject,
        values: Mapping[str, Sequence[Scalar]],
        problem: Problem,
        observer: Observer,
    ) -> Family:
        from autotune.kernel_files.family import KernelFile

        if self.families:
            raise AutotuneError("give --kernel or --family, not both")
        for name, listed in values.items():
            if not (name.isascii() and name.isidentifier() and listed):
                raise AutotuneError(f"a parameter needs a C++ name and a value, unlike {name!r}")
        try:
            kernel = KernelFile(self.kernel, subject.operation, values, problem)
            observer.explain(kernel.describe(problem))
        except IllegalConfigError as reason:
            raise AutotuneError(str(reason)) from None
        return kernel.family()


def _plain(value: Scalar) -> Scalar:
    """True and NumPy's 1 must be stored as the same config as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value
