"""Checks what a user wants tuned, before any device is opened."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from autotune.codegen.catalog import Tunable, is_family_file, load_tunable
from autotune.codegen.restrict_option import parameters_in, restricted
from autotune.codegen.space import MAX_COMBINATIONS, combinations_of, narrow
from autotune.codegen.space_sample import check_legal
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, errors_at
from autotune.core.operation import Operation
from autotune.core.plan import Scalar, illegal_as_error
from autotune.core.problem import Problem
from autotune.device.backends import resolve_device, upper_bound
from autotune.device.limits import check_size
from autotune.device.session import DeviceSession
from autotune.tuner.chain import Chain
from autotune.tuner.user_kernel.options import KernelOptions
from autotune.tuner.workloads.size_lists import check_expansion, read_argument


@dataclass(frozen=True)
class Job:
    tunable: Tunable
    problem: Problem
    place: str = ""
    """The file and line that asked for it, if one did."""
    request: "Request | None" = None
    """What narrowed the tunable, so that a worker can do so again."""
    count: int = 1
    """How often the problem runs, which weighs its share of a workload's seconds."""
    chain: Chain | None = None
    complete: Callable[["Job", DeviceSession], Tunable] | None = None
    """Gives the tunable, where a device is needed to find what the outputs are compared with."""
    trials: int | None = None
    seconds: float | None = None
    """With `trials`, the budget of its own file, for a run that is given none."""


@dataclass(frozen=True)
class Request:
    """As the user spelled it."""

    op: str
    shapes: Sequence[str | Sequence[int | Sequence[int]]]
    dtype: str
    layout: str
    batch: int
    epilogue: str | Sequence[str]
    families: Sequence[str]
    values: Mapping[str, Iterable[Scalar]]
    kernel: KernelOptions
    restrictions: Sequence[str] = ()

    def resolve(self, device: str | None = None) -> tuple[Tunable, list[Problem]]:
        """The tunable, narrowed to the families and values asked for, and its problems."""
        tunable = load_tunable(self.op)
        operation = tunable.operation
        if not self.shapes:
            raise AutotuneError(
                f"give a shape: {operation.name} takes {' x '.join(operation.dims)}"
            )
        manner = (self.dtype, self.layout, self.batch, self.epilogue)
        texts: dict[str, None] = {}
        for listed in map(read_argument, self.shapes):
            texts |= dict.fromkeys(listed)
            if len(listed) > 1:
                check_expansion(len(texts))
        problems = [operation.problem(text, *manner) for text in texts]
        if tunable.steps:
            tunable.steps.require_use(problems)
        tunable = self.narrowed(tunable, problems[0])
        check_sizes([Job(tunable, problem) for problem in problems], device)
        return tunable, list(dict.fromkeys(problems))

    def narrowed(self, tunable: Tunable, problem: Problem) -> Tunable:
        """With the families and values asked for. A kernel file is bound to `problem`'s tensors."""
        if self.kernel.file is None:
            tunable = self._with_own_families(tunable)
        else:
            tunable = self._with_user_kernel(tunable, problem)
        for family in tunable.families:
            combinations_of(family, problem)  # It refuses too large a space.
        return tunable

    def parameters(self, operation: Operation) -> set[str]:
        """Those that `--set` and `--restrict` name."""
        return {*self.values, *parameters_in(self.restrictions, operation)}

    def portable(self) -> "Request":
        """As plain data, which means the same in any working directory."""
        op = str(Path(self.op).resolve()) if is_family_file(self.op) else self.op
        file = self.kernel.file and Path(self.kernel.file).resolve()
        kernel = self.kernel.with_all_folders()
        folders = [Path(folder).resolve() for folder in kernel.include_dirs]
        kernel = replace(kernel, file=file, include_dirs=folders)
        families, values = list(self.families), self.listed_values
        return replace(self, op=op, shapes=(), families=families, values=values, kernel=kernel)

    @cached_property
    def listed_values(self) -> dict[str, list[Scalar]]:
        return {
            name: list(
                dict.fromkeys(map(plain_value, itertools.islice(given, MAX_COMBINATIONS + 1)))
            )
            for name, given in self.values.items()
        }

    def _with_own_families(self, tunable: Tunable) -> Tunable:
        if any(vars(self.kernel).values()):
            raise AutotuneError(
                "--symbol, --flags, --partial, "
                "--args, --block, --grid, --shared, --entry and -I go with --kernel"
            )
        chosen = restricted(tunable.families, self.restrictions, tunable.operation, self.families)
        return replace(tunable, families=tuple(narrow(chosen, self.families, self.listed_values)))

    def _with_user_kernel(self, tunable: Tunable, problem: Problem) -> Tunable:
        from autotune.tuner.user_kernel.family import KernelFile

        if self.families:
            raise AutotuneError("give --kernel or --family, not both")
        if tunable.steps:
            raise AutotuneError("a file of steps is for the built-in families, not for --kernel")
        for name, listed in self.listed_values.items():
            if not (name.isascii() and name.isidentifier() and listed):
                raise AutotuneError(f"a parameter needs a C++ name and a value, unlike {name!r}")
        with illegal_as_error():
            kernel = KernelFile(
                self.kernel, tunable.operation, self.listed_values, problem, self.restrictions
            )
            description = kernel.describe()
        families = narrow([kernel.family()], (), {})
        return replace(tunable, families=tuple(families), description=description)


def check_job(job: Job, device: Device) -> None:
    """Refuses what is too large for the device, or has no legal config on it."""
    with errors_at(job.place):
        check_size(job.tunable.operation, job.problem, device)
        check_legal(job.tunable.families, job.problem, device)


def check_sizes(jobs: Sequence[Job], device: str | None) -> None:
    """Refuses what is surely too large for the device, without opening it."""
    if device and (bound := upper_bound(resolve_device(device))):
        for job in jobs:
            with errors_at(job.place):
                check_size(job.tunable.operation, job.problem, bound)


def plain_value(value: Scalar) -> Scalar:
    """True and NumPy's 1 must be stored as the same config as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value
