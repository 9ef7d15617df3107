"""The scales and zero points that vary along K, and what `scales.j2` needs to know of them."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from autotune import DTYPES, Problem, Tensor, cdiv
from autotune.core.plan import Argument, Scalar

from .input_steps import (
    SCALE_BLOCK,
    has_zero_points,
    int4_group,
    is_blockwise,
    part_names,
    widths_of,
)

A_SCALE, B_SCALE, B_ZERO = "a_scale", "b_scale", "b_zero"
NIBBLES, PACKED_RUN = 8, 32
"""The int4 weights in a word, and in a run of four words, within which they are shuffled."""
SYMMETRIC_ZERO = 8
# GPTQ stores a zero point less one, in four bits.
_LARGEST_ZERO = 16


def b_scales(problem: Problem) -> list[Tensor]:
    """One for each weight, if its scales vary along K."""
    k, batch = problem.shape[2], problem.batch_axis
    parts = zip(part_names(B_SCALE, len(widths := widths_of(problem))), widths, strict=True)
    if group := int4_group(problem):
        return [Tensor(name, (k // group, width), problem.dtype) for name, width in parts]
    return [
        Tensor(name, (*batch, cdiv(width, SCALE_BLOCK), cdiv(k, SCALE_BLOCK)), DTYPES["float32"])
        for name, width in parts
        if is_blockwise(problem)
    ]


def zero_points(problem: Problem) -> list[Tensor]:
    scales = b_scales(problem) if has_zero_points(problem) else []
    return [Tensor(t.name.replace(B_SCALE, B_ZERO), t.shape, DTYPES["int8"]) for t in scales]


def scale_tensors(problem: Problem) -> list[Tensor]:
    """A's are stored transposed, so that a tile's are neighbours."""
    m, _, k = problem.shape
    of_a = [Tensor(A_SCALE, (cdiv(k, SCALE_BLOCK), m), DTYPES["float32"])]
    return [*(of_a if is_blockwise(problem) else ()), *b_scales(problem), *zero_points(problem)]


def scale_arguments(problem: Problem) -> list[Argument]:
    """The members of `Scales`, if the problem has any."""
    if not (tensors := scale_tensors(problem)):
        return []
    m, _, k = problem.shape
    sizes = (m, cdiv(k, SCALE_BLOCK)) if is_blockwise(problem) else ()
    return [(*(tensor.name for tensor in tensors), *accumulate(widths_of(problem)), *sizes)]


def scale_constants(problem: Problem) -> dict[str, Scalar]:
    """Only those that apply, since the recipes of earlier winners have none of them."""
    constants: dict[str, Scalar] = {
        "blockwise": is_blockwise(problem),
        "int4_group": int4_group(problem),
        "zero_points": has_zero_points(problem),
    }
    return {name: value for name, value in constants.items() if value}


def dequantized_a(problem: Problem, given: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    a = given["a"]
    if not is_blockwise(problem):
        return a
    return np.asarray(a * given[A_SCALE].T[:, np.arange(a.shape[1]) // SCALE_BLOCK])


def dequantized_b(problem: Problem, given: Mapping[str, NDArray[Any]], name: str) -> NDArray[Any]:
    """A sample comes with a row of block scales for each of its rows."""
    b, part = given[name], name.removeprefix("b")
    if group := int4_group(problem):
        k = np.arange(b.shape[1] * NIBBLES)
        words, nibbles = k // PACKED_RUN * 4 + k % 8 // 2, k % PACKED_RUN // 8 + k % 2 * 4
        zero = given[B_ZERO + part].T[:, k // group] if has_zero_points(problem) else SYMMETRIC_ZERO
        exact = ((b[:, words] >> 4 * nibbles & 15) - zero) * given[B_SCALE + part].T[:, k // group]
        return np.asarray(exact.astype(problem.dtype.numpy), np.float64)
    if not is_blockwise(problem):
        return b
    scale = given[B_SCALE + part]
    rows = np.arange(len(b)) // (1 if len(scale) == len(b) else SCALE_BLOCK)
    return np.asarray(b * scale[np.ix_(rows, np.arange(b.shape[1]) // SCALE_BLOCK)])


def random_scales(
    problem: Problem, random: Generator, exponent: int = 0, *, are_short: bool = True
) -> dict[str, NDArray[Any]]:
    """No weight grows by them. Short ones keep sums of signs exact.

    The `exponent` scales int4 weights, which cannot be scaled themselves.
    """

    def draw(tensor: Tensor) -> NDArray[Any]:
        if not tensor.dtype.is_float:
            return random.integers(0, _LARGEST_ZERO + 1, tensor.extents)
        shape = tensor.extents
        sizes = random.integers(4, 9, shape) / 8 if are_short else random.uniform(0.5, 1, shape)
        factor = 2.0**exponent / _LARGEST_ZERO if int4_group(problem) else 1
        return np.asarray(sizes * random.choice([-factor, factor], shape))

    return {tensor.name: draw(tensor) for tensor in scale_tensors(problem)}
