"""What a kernel that quantises activations must compute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from autotune import DTYPES, Operation, Problem, Tensor, Tolerance, cdiv
from autotune.core.symbolic import evaluate

from .edge_cases import edge_cases
from .groups import BLOCKWISE, group_length, groups_in_a_row, is_blockwise

if TYPE_CHECKING:
    from numpy.typing import NDArray

FLOAT8 = DTYPES["float8_e4m3"]
LARGEST_FLOAT8 = 448
LEAST_AMAX = 2.0**-100
"""It keeps a group of zeros from dividing by zero, and every scale a normal number."""
EXACT = Tolerance(relative=2.0**-40)
"""Far below float32's last bit. With no tolerance at all, the inputs would be random bits."""
_CACHED_ELEMENTS = 2**16


def tensors(problem: Problem) -> tuple[Tensor, ...]:
    m, k = problem.shape
    scales = (groups_in_a_row(problem), m) if is_blockwise(problem) else (m,)
    return (
        Tensor("input", (m, k), problem.dtype),
        Tensor("output", (m, k), FLOAT8, "out"),
        Tensor("scale", scales, DTYPES["float32"], "out"),
    )


def reference(problem: Problem, input: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """A few rows at a time, so that the intermediate arrays stay in the cache."""
    import numpy as np

    m, k = input.shape
    length = evaluate(group_length(problem), {})
    starts, step = np.arange(0, k, length), cdiv(_CACHED_ELEMENTS, k)
    output, amax = np.empty((m, k), FLOAT8.numpy), np.empty((m, len(starts)), np.float32)
    for first in range(0, m, step):
        rows = slice(first, first + step)
        values = input[rows].astype(np.float32)
        amax[rows] = np.fmax(np.fmax.reduceat(np.abs(values), starts, axis=1), LEAST_AMAX)
        # No product is more than a rounding error past the largest, so none needs to saturate.
        output[rows] = values * np.repeat(LARGEST_FLOAT8 / amax[rows], length, axis=1)[:, :k]
    scale = amax / LARGEST_FLOAT8
    return {"output": output, "scale": scale.T if is_blockwise(problem) else scale[:, 0]}


QUANTIZE = Operation(
    name="quantize",
    dims=("m", "k"),
    dtypes=("bfloat16", "float16"),
    tensors=tensors,
    reference=reference,
    tolerance=lambda problem: EXACT,
    epilogue_steps=[[BLOCKWISE]],
    own_edge_cases=edge_cases,
)
