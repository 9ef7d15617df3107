"""Is the GPU worth it? A kernel with its transfers, beside NumPy on the CPU."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.errors import AutotuneError
from autotune.core.operation import Addresses, Operation, Tensor
from autotune.core.problem import Problem
from autotune.device.protocols import Action, Runner

MEMORIES = ("pinned", "managed")

_TRIPS = 6
_NUMPY_RUNS, _NUMPY_SECONDS = 5, 1.0


@dataclass(frozen=True)
class RoundTrip:
    memory: str
    round_trip_us: float
    numpy_us: float
    max_difference: float


def time_round_trip(
    runner: Runner,
    operation: Operation,
    problem: Problem,
    bind: Callable[[Addresses], Action],
    memory: str,
) -> RoundTrip:
    from autotune.device.gpu import transfers

    tensors = operation.tensors(problem)
    if memory == "managed":
        check_managed(problem, sum(tensor.nbytes for tensor in tensors), transfers.free_bytes())
    route = (transfers.Managed if memory == "managed" else transfers.Pinned)(runner, tensors, bind)

    inputs, times = make_inputs(operation, problem), []
    for _ in range(_TRIPS):
        for name, values in inputs.items():
            route.host[name][...] = values  # This also brings managed pages home.
        times += runner.time([route.trip])
    numpy_us, results = time_numpy(operation, problem, inputs)
    differences = (
        np.abs(np.subtract(route.host[name], result, dtype=np.float64)).max()
        for name, result in results.items()
    )
    return RoundTrip(memory, statistics.median(times[1:]), numpy_us, float(max(differences)))


def check_managed(problem: Problem, nbytes: int, free_bytes: int) -> None:
    """Managed memory that the card cannot hold can hang it."""
    if nbytes > free_bytes // 2:
        raise AutotuneError(
            f"{problem} needs {nbytes / 2**30:.1f} GiB of managed memory, which is over half of "
            f"the {free_bytes / 2**30:.1f} GiB that are free; use --memory pinned"
        )


def make_inputs(operation: Operation, problem: Problem) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(0)
    given = operation.inputs(problem, random)

    def values(tensor: Tensor) -> NDArray[Any]:
        if tensor.name in given:
            return np.asarray(given[tensor.name]).reshape(tensor.extents)
        if tensor.dtype.is_float:
            return random.standard_normal(tensor.extents)
        return np.frombuffer(random.bytes(tensor.nbytes), tensor.dtype.numpy).reshape(
            tensor.extents
        )

    return {
        t.name: values(t).astype(t.dtype.numpy) for t in operation.tensors(problem) if t.is_read
    }


def time_numpy(
    operation: Operation, problem: Problem, inputs: Mapping[str, NDArray[Any]]
) -> tuple[float, dict[str, NDArray[Any]]]:
    """Its best time, and its results. It computes on narrow floats as float32, converted before."""
    computes = not operation.tolerance(problem).is_bitwise
    narrow = {t.name for t in operation.tensors(problem) if t.dtype.is_float and t.dtype.size < 4}
    arrays = {n: x.astype(np.float32) if computes and n in narrow else x for n, x in inputs.items()}
    seconds: list[float] = []
    while len(seconds) < _NUMPY_RUNS and sum(seconds) < _NUMPY_SECONDS:
        start = time.perf_counter()
        returned = operation.reference(problem, **arrays)
        results = {name: np.ascontiguousarray(result) for name, result in returned.items()}
        seconds.append(time.perf_counter() - start)
    return min(seconds) * 1e6, results
