"""What a transpose kernel must compute."""

from autotune.model.dtypes import DTYPES
from autotune.model.operation import Operation, Tensor
from autotune.model.problem import Problem
from autotune.model.tolerance import Tolerance

from .copy import COPY, MEMCPY
from .reference import REFERENCE


def tensors(problem: Problem) -> tuple[Tensor, Tensor]:
    rows, cols = problem.shape
    return (
        Tensor("input", (rows, cols), problem.dtype),
        Tensor("output", (cols, rows), problem.dtype, "out"),
    )


TRANSPOSE = Operation(
    name="transpose",
    dims=("rows", "cols"),
    dtypes=tuple(DTYPES),
    tensors=tensors,
    reference=lambda problem, input: {"output": input.T},
    reference_kernel=REFERENCE,
    tolerance=lambda problem: Tolerance(),
    peers=(COPY, MEMCPY),
)
