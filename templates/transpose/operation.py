"""What a transpose kernel must compute."""

from autotune import DTYPES, Operation, Problem, Tensor, Tolerance
from autotune.core.input_cases import zeros_case

from .copy import COPY, MEMCPY
from .reference import REFERENCE


def tensors(problem: Problem) -> tuple[Tensor, Tensor]:
    rows, cols = problem.shape
    return (
        Tensor("input", (*problem.batch_axis, rows, cols), problem.dtype),
        Tensor("output", (*problem.batch_axis, cols, rows), problem.dtype, "out"),
    )


TRANSPOSE = Operation(
    name="transpose",
    dims=("rows", "cols"),
    dtypes=[name for name, dtype in DTYPES.items() if not dtype.stored_as],
    tensors=tensors,
    reference=lambda problem, input: {"output": input.mT},
    reference_kernel=REFERENCE,
    tolerance=lambda problem: Tolerance(),
    peers=(COPY, MEMCPY),
    takes_batches=True,
    own_edge_cases=lambda problem: [zeros_case(Tolerance())],
)
