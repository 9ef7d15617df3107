"""What a matmul kernel must compute."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from autotune import Operation, Problem
from autotune.core.symbolic import Size

from .cublaslt import CUBLASLT
from .cupy_peer import CUPY
from .edge_cases import edge_cases
from .epilogue import coefficients, epilogue_of
from .operands import is_k_major, is_scaled, result_type, step_tensors, tensors
from .reference import REFERENCE
from .steps import STEPS
from .tolerance import tolerance

_PER_ELEMENT = [t.name for ways in STEPS for s in ways for t in s.tensors if t.per == "element"]


def reference(
    problem: Problem, a: NDArray[Any], b: NDArray[Any], **others: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    a_k_major, b_k_major = is_k_major(problem)
    a, b = a if a_k_major else a.mT, b.mT if b_k_major else b
    if problem.dtype.is_float:
        c = a @ b
    else:  # Integer products wrap around, as the kernels' do; float64 would not be exact for them.
        c = np.einsum("...mk,...kn->...mn", a, b, dtype=result_type(problem).numpy)
    if is_scaled(problem):
        c = c * (others["a_scale"] * others["b_scale"])
    inputs = {**coefficients(problem), **others, "old": others.get("c")}
    inputs |= {t.name: others[t.name][..., None] for t in step_tensors(problem, ["row"])}
    for step in epilogue_of(problem).steps:
        c = step.numpy(c, **{name: inputs[name] for name in step.inputs})
    return {"c": c}


def scales(problem: Problem, random: Generator) -> dict[str, NDArray[Any]]:
    """Short fractions, so that sums of signs stay exact."""
    factors = {
        tensor.name: random.choice([-1, -0.75, -0.5, 0.5, 0.75, 1], tensor.extents)
        for tensor in step_tensors(problem)
        if tensor.name in epilogue_of(problem).factors
    }
    return {"a_scale": np.array([0.625]), "b_scale": np.array([1.5]), **factors}


def count_flops(problem: Problem) -> Size:
    m, n, k = problem.shape
    return 2 * m * n * k * problem.batch


MATMUL = Operation(
    name="matmul",
    dims=("m", "n", "k"),
    dtypes=(
        *("float64", "float32", "float32x3", "tf32", "bfloat16", "float16", "float8_e4m3"),
        *("int32", "int8"),
    ),
    layouts=("nn", "nt", "tn", "tt"),
    tensors=tensors,
    inputs=scales,
    reference=reference,
    reference_kernel=REFERENCE,
    tolerance=tolerance,
    flops=count_flops,
    peers=(CUBLASLT, CUPY),
    takes_batches=True,
    epilogue_steps=STEPS,
    coefficients=coefficients,
    own_edge_cases=edge_cases,
    strided=("a", "b", "c", *_PER_ELEMENT),
)
