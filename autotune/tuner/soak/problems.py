"""Random problems, weighted to the extremes: shorter than a tile, or hundreds of tiles long."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from autotune.core.device import Device
from autotune.core.distance import axes_of
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation
from autotune.core.problem import Problem

# Arithmetic operations and bytes. They keep hundreds of launches of a naive kernel short.
_GPU_WORK, _CPU_WORK = (2**32, 160 * 2**20), (2**19, 2**16)
# One thread may have to go through all of a dimension that is summed over.
_LONGEST, _LONGEST_SUMMED, _LARGEST_BATCH = 2**21, 2**15, 2**11
_UNITS = (1, 1, 2, 4, 8, 16)


def draw_problem(
    operation: Operation, dtypes: Sequence[str], device: Device, random: Random
) -> Problem:
    while True:
        dtype, layout = random.choice(dtypes), random.choice(operation.layouts)
        batch = 2 if operation.takes_batches and random.random() < 0.25 else 1
        steps = [random.choice(ways) for ways in operation.step_groups if random.random() < 0.25]
        try:
            problem = operation.problem([1] * len(operation.dims), dtype, layout, batch, steps)
        except AutotuneError:  # As for GELU on integers.
            continue
        return draw_shape(operation, problem, device, random)


def draw_shape(operation: Operation, like: Problem, device: Device, random: Random) -> Problem:
    """A problem of the same kind, so that the same compiled kernels may serve it."""
    axes = axes_of(operation.signature(operation.symbolic(like)))[:-1]
    most_flops, most_bytes = _CPU_WORK if device.is_cpu else _GPU_WORK
    while True:
        unit = random.choice(_UNITS) if random.random() < 0.5 else 16
        shape = tuple(
            _size(
                unit if axis.aligned_every > 1 else 1,
                _LONGEST if axis.shapes_output else _LONGEST_SUMMED,
                random,
            )
            for axis in axes
        )
        batch = _between(2, _LARGEST_BATCH, random) if like.is_batched else 1
        problem = replace(like, shape=shape, batch=batch)
        flops, moved = operation.work(problem)
        if flops <= most_flops and moved <= most_bytes:
            return problem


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
