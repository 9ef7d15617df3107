"""Checks what a user wants tuned, before any device is opened."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from autotune.catalog import Subject, load_subject
from autotune.errors import AutotuneError
from autotune.model.plan import Scalar
from autotune.model.problem import Problem
from autotune.space import narrow


def make_request(
    op: str,
    shapes: Sequence[str | Sequence[int]],
    dtype: str,
    layout: str,
    families: Sequence[str],
    values: Mapping[str, Iterable[Scalar]],
) -> tuple[Subject, list[Problem]]:
    """The subject, narrowed to the families and values asked for, and its problems."""
    subject = load_subject(op)
    operation = subject.operation
    if not shapes:
        raise AutotuneError(f"give a shape: {operation.name} takes {' x '.join(operation.dims)}")
    problems = [operation.problem(shape, dtype, layout) for shape in shapes]
    plain = {name: list(map(_plain, given)) for name, given in values.items()}
    narrowed = narrow(subject.families, families, plain)
    return replace(subject, families=tuple(narrowed)), list(dict.fromkeys(problems))


def _plain(value: Scalar) -> Scalar:
    """True and NumPy's 1 must be stored as the same config as 1."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value
