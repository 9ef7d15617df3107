"""Random problems, weighted to the extremes: shorter than a tile, or hundreds of tiles long."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from autotune.core.device import Device
from autotune.core.distance import axes_of
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation, Tensor
from autotune.core.problem import Kind, Problem
from autotune.core.strides import Strides
from autotune.core.symbolic import symbols_in

# Arithmetic operations and bytes. They keep hundreds of launches of a naive kernel short.
_GPU_WORK, _CPU_WORK = (2**32, 160 * 2**20), (2**19, 2**16)
# One thread may have to go through all of a dimension that is summed over.
_LONGEST, _LONGEST_SUMMED, _LARGEST_BATCH = 2**21, 2**15, 2**11
_UNITS = (1, 1, 2, 4, 8, 16)
# The share of the problems that have strides, and of their matrices.
_STRIDED_PROBLEMS, _STRIDED_MATRICES = 0.5, 0.7
# A numbered step has a few small numbers, and this size divides into as many units as they make.
_COUNTS, _LARGEST_NUMBER = (2, 2, 3, 4), 4
_DIVISIBLE = 8 * math.lcm(*range(1, max(_COUNTS) * _LARGEST_NUMBER + 1))
# Some steps go with only one type and layout.
_TRIES_FOR_STEPS = 16


def draw_problem(
    operation: Operation, dtypes: Sequence[str], device: Device, random: Random
) -> Problem:
    shape = [_DIVISIBLE] * len(operation.dims)
    # A batch that only some inputs have, as experts have their weights, is the usual case.
    batched = 0.9 if _shares_outputs(operation) else 0.25
    while True:
        names = [random.choice(ways) for ways in operation.step_groups if random.random() < 0.25]
        for _ in range(_TRIES_FOR_STEPS):
            dtype, layout = random.choice(dtypes), random.choice(operation.layouts)
            batch = 2 if operation.takes_batches and random.random() < batched else 1
            steps = [_numbered(n, random) if n in operation.numbered_steps else n for n in names]
            try:
                problem = operation.problem(shape, dtype, layout, batch, steps)
            except AutotuneError:  # As for GELU on integers, or a gate with three weights.
                continue
            return draw_shape(operation, problem, device, random)


def _shares_outputs(operation: Operation) -> bool:
    kind = Kind(operation.name, operation.dtypes[0], operation.layouts[0], True, "")
    problem = operation.symbolic(kind.problem([1] * len(operation.dims), 2))
    return not any(
        "batch" in symbols_in(*t.shape) for t in operation.tensors(problem) if t.is_written
    )


def _numbered(step: str, random: Random) -> str:
    """Often the numbers are equal, as those of gates and ups must be."""
    largest = random.choice((1, _LARGEST_NUMBER))
    numbers = [random.randint(1, largest) for _ in range(random.choice(_COUNTS))]
    return "_".join(map(str, [step, *numbers]))


def draw_shape(operation: Operation, like: Problem, device: Device, random: Random) -> Problem:
    """A problem of the same kind, so that the same compiled kernels may serve it."""
    axes = axes_of(operation.signature(operation.symbolic(like)))[:-1]
    most_flops, most_bytes = _CPU_WORK if device.is_cpu else _GPU_WORK
    multiples = operation.multiples(like)
    while True:
        unit = random.choice(_UNITS) if random.random() < 0.5 else 16
        shape = tuple(
            multiples.get(axis.name, 1)
            * _size(
                unit if axis.aligned_every > 1 else 1,
                _LONGEST if axis.shapes_output else _LONGEST_SUMMED,
                random,
            )
            for axis in axes
        )
        batch = _between(2, _LARGEST_BATCH, random) if like.is_batched else 1
        problem = replace(like, shape=shape, batch=batch, strides={})
        flops, moved = operation.work(problem)
        if flops <= most_flops and moved <= most_bytes:
            return _with_strides(operation, problem, unit, 4 * most_bytes, random)


def _with_strides(
    operation: Operation, dense: Problem, unit: int, most_bytes: int, random: Random
) -> Problem:
    """Mostly they are as well aligned as the rows are, so that the same kernels stay legal."""
    if not operation.strided or random.random() >= _STRIDED_PROBLEMS:
        return dense
    strides = {
        tensor.name: _strides(tensor, unit if random.random() < 0.9 else 1, random)
        for tensor in operation.tensors(dense)
        if tensor.name in operation.strided and random.random() < _STRIDED_MATRICES
    }
    for tensor in operation.tensors(dense):  # Only with the same strides can one be the other.
        if tensor.may_be in strides and random.random() < 0.5:
            strides[tensor.name] = strides[tensor.may_be]
    problem = replace(dense, strides=strides)
    return problem if sum(t.span for t in operation.tensors(problem)) <= most_bytes else dense


def _strides(tensor: Tensor, unit: int, random: Random) -> Strides:
    *batch, rows, cols = tensor.extents
    pitch = cols + random.choice((unit, unit * random.randint(2, 8), 2 * cols))
    if not batch:
        return Strides(0, pitch)
    one_after_another = Strides(rows * pitch + unit * random.randint(0, 3), pitch)
    side_by_side = Strides(pitch, batch[0] * pitch + unit * random.randint(0, 1))  # As heads lie.
    broadcast = [] if tensor.is_written else [Strides(0, pitch), Strides(0, cols)]
    return random.choice([one_after_another, side_by_side, *broadcast])


def _size(unit: int, longest: int, random: Random) -> int:
    near_tiles = random.choice((32, 64, 128, 256)) * random.randint(1, 4)
    sizes = (
        _between(1, 64, random),
        near_tiles + unit * random.randint(-1, 1),
        _between(64, 4096, random),
        _between(longest // 128, longest, random),
    )
    [size] = random.choices(sizes, weights=(3, 2, 1, 3))
    return math.ceil(size / unit) * unit


def _between(least: int, most: int, random: Random) -> int:
    """Each doubling is as likely as the next."""
    return round(least * math.pow(most / least, random.random()))
