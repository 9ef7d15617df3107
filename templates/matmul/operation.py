"""What a matmul kernel must compute."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.model.operation import Operation
from autotune.model.problem import Problem
from autotune.model.symbolic import Size
from autotune.model.tolerance import Tolerance

from .cublaslt import CUBLASLT
from .operands import tensors
from .reference import REFERENCE


def reference(problem: Problem, a: NDArray[Any], b: NDArray[Any]) -> dict[str, NDArray[Any]]:
    a = a.T if problem.layout[0] == "t" else a
    b = b.T if problem.layout[1] == "t" else b
    # Integer products wrap around, as the kernels' do; float64 would not be exact for them.
    return {"c": a @ b if problem.dtype.is_float else np.einsum("mk,kn->mn", a, b)}


def flops(problem: Problem) -> Size:
    m, n, k = problem.shape
    return 2 * m * n * k


MATMUL = Operation(
    name="matmul",
    dims=("m", "n", "k"),
    dtypes=("float32", "bfloat16", "float16", "int32"),
    layouts=("nn", "nt", "tn", "tt"),
    tensors=tensors,
    reference=reference,
    reference_kernel=REFERENCE,
    tolerance=lambda problem: Tolerance.of_sum(problem.dtype, terms=problem.shape[2]),
    flops=flops,
    peers=(CUBLASLT,),
)
