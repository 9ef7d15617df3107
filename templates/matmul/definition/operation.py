"""What a matmul kernel must compute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from autotune import AutotuneError, Operation, Problem, Step
from autotune.core.symbolic import Size, evaluate

from .cublaslt import CUBLASLT
from .cupy_peer import CUPY
from .edge_cases import edge_cases
from .epilogue import coefficients, epilogue_of
from .input_steps import (
    BLOCKWISE,
    CONSTANT_WEIGHT,
    EPS,
    INPUT_STEPS,
    INT4_GROUPS,
    MOST_WEIGHTS,
    NORM_WEIGHT,
    SCALE_BLOCK,
    WEIGHTS,
    has_norm,
    in_lowest_terms,
    int4_group,
    is_blockwise,
    is_grouped,
    part_names,
    widths_of,
)
from .operands import SCALES, is_k_major, is_scaled, result_type, tensors, units_of_n, weights
from .reference import REFERENCE
from .scales import B_ZERO, b_scales, dequantized_a, dequantized_b, random_scales
from .steps import STEPS, step_groups
from .tolerance import tolerance

_ARGUMENTS = ("a", "b", "c", "m", "n", "k", "batch", "stream", NORM_WEIGHT, EPS, *SCALES, B_ZERO)
_GIVEN_TO_STEPS = ("x", "up", "old")


def reference(problem: Problem, **given: NDArray[Any]) -> dict[str, NDArray[Any]]:
    epilogue, c, outputs = epilogue_of(problem), _product(problem, given), dict[str, Any]()
    inputs = {**coefficients(problem), "old": given.get("c")}
    for tensor in (tensor for tensor in epilogue.tensors if not tensor.is_output):
        whole = np.concatenate([given[name] for name in epilogue.parts(tensor)], axis=-1)
        inputs[tensor.name] = whole[..., None] if tensor.per == "row" else whole
    for step in epilogue.steps:
        outputs |= {tensor.name: c for tensor in step.tensors if tensor.is_output}
        if step.is_gated:
            c, inputs["up"] = np.split(c, 2, axis=-1)
        c = step.numpy(c, **{name: inputs[name] for name in step.inputs})
    return {"c": c, **outputs}


def _product(problem: Problem, given: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    a_k_major, b_k_major = is_k_major(problem)
    a = dequantized_a(problem, given) if a_k_major else given["a"].mT
    parts = (dequantized_b(problem, given, weight.name) for weight in weights(problem))
    b = np.concatenate([part.mT if b_k_major else part for part in parts], axis=-1)
    if has_norm(problem):
        mean_square = np.mean(a * a, axis=-1, keepdims=True)
        a = a / np.sqrt(mean_square + coefficients(problem)[EPS]) * given[NORM_WEIGHT]
    if problem.dtype.is_float:
        c = a @ b
    else:  # Integer products wrap around, as the kernels' do; float64 would not be exact for them.
        c = np.einsum("...mk,...kn->...mn", a, b, dtype=result_type(problem).numpy)
    return np.asarray(c * (given["a_scale"] * given["b_scale"]) if is_scaled(problem) else c)


def scales(problem: Problem, random: Generator) -> dict[str, NDArray[Any]]:
    """Short fractions, so that sums of signs stay exact."""
    factors = {
        tensor.name: random.choice([-1, -0.75, -0.5, 0.5, 0.75, 1], tensor.extents)
        for tensor in tensors(problem)
        if tensor.name in (NORM_WEIGHT, *epilogue_of(problem).factors)
    }
    if int4_group(problem):
        return factors | random_scales(problem, random, tolerance(problem).exponents.get("b", 0))
    whole = {"a_scale": np.array([0.625]), "b_scale": np.array([1.5])}
    return whole | factors | random_scales(problem, random)


def resample_scales(
    problem: Problem, indices: Mapping[str, NDArray[Any]], read: Callable[[str], NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """A row of block scales for each sampled row of B."""
    found, columns = {}, indices["n"]
    for scale, width in zip(b_scales(problem), widths_of(problem), strict=False):
        if is_blockwise(problem):
            own = columns[(columns >= 0) & (columns < width)]
            found[scale.name] = read(scale.name)[..., own // SCALE_BLOCK, :]
        columns = columns - evaluate(width, {})
    return found


def multiples(problem: Problem) -> dict[str, int]:
    group = int4_group(problem)
    return {"n": units_of_n(problem), **({"k": group} if group else {})}


def count_flops(problem: Problem) -> Size:
    m, n, k = problem.shape
    return 2 * m * n * k * (1 if is_grouped(problem) else problem.batch)


def strided(user_steps: Sequence[Step] = ()) -> tuple[str, ...]:
    tensors = (t for group in step_groups(user_steps) for step in group for t in step.tensors)
    per_element = (tensor.name for tensor in tensors if tensor.per == "element")
    return ("a", *part_names("b", MOST_WEIGHTS), "c", *per_element)


def with_steps(steps: Sequence[Step]) -> Operation:
    built_in = (name for group in step_groups(()) for step in group for name in step.declared)
    taken = {part for name in (*_ARGUMENTS, *built_in) for part in part_names(name, MOST_WEIGHTS)}
    vectors = (tensor.name for step in steps for tensor in step.tensors if tensor.per == "column")
    taken |= {part for name in vectors for part in part_names(name, MOST_WEIGHTS)[1:]}
    for step in steps:
        if step.reads_output_if:
            raise AutotuneError(f"the step {step.name} cannot read C: give it a tensor per element")
        if clashes := {*taken, *_GIVEN_TO_STEPS}.intersection(step.declared):
            raise AutotuneError(f"the step {step.name} needs another name than {min(clashes)!r}")
    return replace(
        MATMUL, epilogue_steps=(*INPUT_STEPS, *step_groups(steps)), strided=strided(steps)
    )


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
    epilogue_steps=(*INPUT_STEPS, *STEPS),
    coefficients=coefficients,
    own_edge_cases=edge_cases,
    strided=strided(),
    numbered_steps={WEIGHTS: in_lowest_terms},
    multiples=multiples,
    resample=resample_scales,
    chained_steps=(CONSTANT_WEIGHT,),
    with_steps=with_steps,
    quantizing_steps=(BLOCKWISE, *INT4_GROUPS),
)
