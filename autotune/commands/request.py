"""Checks what a user wants tuned, before any device is opened."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from autotune.backends.selection import resolve_device, upper_bound
from autotune.catalog import Subject, is_family_file, load_subject
from autotune.commands.observer import Observer
from autotune.core.errors import AutotuneError
from autotune.core.family import Family
from autotune.core.plan import IllegalConfigError, Scalar
from autotune.core.problem import Problem, format_shape
from autotune.kernel_files.options import KernelOptions
from autotune.space import MAX_COMBINATIONS, narrow
from autotune.tuning.limits import check_size
from autotune.workloads.numbers import without_zero_fractions
from autotune.workloads.rows import blaming


@dataclass(frozen=True)
class Job:
    subject: Subject
    problem: Problem
    place: str = ""
    """The file and line that asked for it, if one did."""
    request: "Request | None" = None
    """What narrowed the subject, so that a worker can do so again."""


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
        texts = [shape if isinstance(shape, str) else format_shape(shape) for shape in self.shapes]
        problems = [operation.problem(without_zero_fractions(text), *manner) for text in texts]
        subject = self.narrowed(subject, problems[0], observer)
        check_sizes([Job(subject, problem) for problem in problems], device)
        return subject, list(dict.fromkeys(problems))

    def narrowed(self, subject: Subject, problem: Problem, observer: Observer) -> Subject:
        """With the families and values asked for. A kernel file is bound to `problem`'s tensors."""
        if self.kernel.file is not None:
            families = narrow(
                [self._kernel_family(subject, self.listed_values, problem, observer)], (), {}
            )
        elif any(vars(self.kernel).values()):
            raise AutotuneError(
                "--args, --block, --grid, --shared, --entry and -I go with --kernel"
            )
        else:
            families = narrow(subject.families, self.families, self.listed_values)
        return replace(subject, families=tuple(families))

    def portable(self) -> "Request":
        """As plain data, which means the same in any working directory."""
        op = str(Path(self.op).resolve()) if is_family_file(self.op) else self.op
        file = self.kernel.file and Path(self.kernel.file).resolve()
        folders = [Path(folder).resolve() for folder in self.kernel.include_dirs]
        kernel = replace(self.kernel, file=file, include_dirs=folders)
        families, values = list(self.families), self.listed_values
        return replace(self, op=op, shapes=(), families=families, values=values, kernel=kernel)

    @cached_property
    def listed_values(self) -> dict[str, list[Scalar]]:
        return {
            name: list(dict.fromkeys(map(_plain, itertools.islice(given, MAX_COMBINATIONS + 1))))
            for name, given in self.values.items()
        }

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
            observer.explain(kernel.describe())
        except IllegalConfigError as reason:
            raise AutotuneError(str(reason)) from None
        return kernel.family()


def check_sizes(jobs: Sequence[Job], device: str | None) -> None:
    """Refuses what is surely too large for the device, without opening it."""
    if device and (bound := upper_bound(resolve_device(device))):
        for job in jobs:
            with blaming(job.place):
                check_size(job.subject.operation, job.problem, bound)


def _plain(value: Scalar) -> Scalar:
    """True and NumPy's 1 must be stored as the same config as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value
