"""Computes the outputs that test inputs must give, and checks the device's reference."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.dtypes import DTYPES, DType
from autotune.core.errors import AutotuneError
from autotune.core.input_cases import InputCase, Pattern, usable_exponent
from autotune.core.operation import Operation, Tensor
from autotune.core.problem import Problem
from autotune.core.symbolic import Expr, symbols_in
from autotune.device.measurement.inspector import Comparison, Inspector
from autotune.device.program import Program
from autotune.device.protocols import Region

# How much of the device's reference NumPy recomputes.
_SAMPLE_SIDES, _SAMPLE_BYTES = (256, 64, 16, 4, 2), 2**21
_NEED_NUMBERS = (Comparison.SAME_WHEN_ROUNDED, Comparison.WITHIN_BOUND)


@dataclass(frozen=True)
class Dataset:
    case: InputCase
    inputs: Mapping[str, Region]
    expected: Mapping[str, Region]

    def comparison(self, output: Tensor) -> Comparison:
        if self.case.tolerance.is_bitwise or not output.dtype.is_float:
            return Comparison.SAME_BITS
        if self.case.perturbation:
            return Comparison.WITHIN_BOUND_UNLESS_NAN
        signs = self.case.pattern is Pattern.SIGNS
        return Comparison.SAME_WHEN_ROUNDED if signs else Comparison.WITHIN_BOUND


class OutOfRangeError(Exception):
    """An edge case takes an output beyond its type's range or its bound's, so it judges nothing."""


def in_reference_precision(tensor: Tensor, case: InputCase) -> Tensor:
    widened = tensor.dtype.is_float and not case.tolerance.is_bitwise
    return replace(tensor, dtype=DTYPES["float64"]) if widened else tensor


def _largest_judged(dtype: DType) -> float:
    """A type with the accumulator's range leaves room for larger values on the way to a result."""
    if dtype.max_exponent < DTYPES["float32"].max_exponent:
        return math.ldexp(15 / 16, dtype.max_exponent)
    return math.ldexp(1, usable_exponent(dtype))


def as_tensor(arrays: Mapping[str, Any], tensor: Tensor, function: str) -> NDArray[Any]:
    """Checks what one of an operation's functions returned."""
    if not isinstance(arrays, Mapping) or tensor.name not in arrays:
        raise AutotuneError(f"the operation's {function}() must return a dict with {tensor.name!r}")
    array = np.asarray(arrays[tensor.name])
    if np.squeeze(array).shape != tuple(extent for extent in tensor.extents if extent != 1):
        raise AutotuneError(
            f"the operation's {function}() gives {tensor.name} the shape {array.shape}, "
            f"not {tensor.extents}"
        )
    return array.astype(tensor.dtype.numpy).reshape(tensor.extents)


@dataclass(frozen=True)
class Reference:
    """Fills in one dataset's expected outputs."""

    inspector: Inspector
    operation: Operation
    problem: Problem
    dataset: Dataset
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    given: Collection[str]
    """The inputs that the operation has supplied, which no case changes."""
    is_edge_case: bool

    def compute_with_numpy(self, perturbed: Collection[str]) -> None:
        arrays = {tensor.name: self._read(tensor.name) for tensor in self.inputs}
        if self.dataset.case.perturbation:
            results = self._well_conditioned(arrays, perturbed)
        else:
            results = self._numpy(self.problem, arrays)
        for tensor in self.outputs:
            if (
                self.dataset.comparison(tensor) in _NEED_NUMBERS
                and np.isnan(results[tensor.name]).any()
            ):
                raise AutotuneError(
                    f"the operation's reference() puts NaN in {tensor.name}, which nothing can "
                    "match; its inputs() can supply test data that it is defined on"
                )
            address = self.dataset.expected[tensor.name].address
            self.inspector.runner.upload(address, results[tensor.name].tobytes())

    def compute_on_device(self, kernel: Program) -> None:
        old = {f"old_{name}": region for name, region in self.dataset.inputs.items()}
        regions = {**old, **self.dataset.inputs, **self.dataset.expected}
        kernel.bind({name: region.address for name, region in regions.items()}, {})()

    def check_against_numpy(self, random: np.random.Generator) -> None:
        """Recomputes the outputs where a few indices of each dimension cross; all, if few."""
        picks = self._pick_indices(random)
        sample = self._sample({dim: len(indices) for dim, indices in picks.items()})
        indices = {dim: self._along(dim, size, picks) for dim, size in self._sizes.items()}
        arrays = dict(self.operation.resample(self.problem, indices, self._read))
        for tensor in (tensor for tensor in self.inputs if tensor.name not in arrays):
            arrays[tensor.name] = self._gather(self.dataset.inputs, tensor, picks)
        results = self._numpy(sample, arrays)
        for tensor in self.outputs:
            got, want = self._gather(self.dataset.expected, tensor, picks), results[tensor.name]
            if self.dataset.comparison(tensor) is Comparison.SAME_BITS:
                agree = got.tobytes() == want.tobytes()
            else:
                agree = bool(np.all(np.abs(got - want) <= self._margin(want)))
            if not agree:
                raise AutotuneError(
                    f"the device's reference for {self.problem} disagrees with NumPy, "
                    "so nothing can be verified"
                )

    def _read(self, name: str) -> NDArray[Any]:
        [tensor], region = (t for t in self.inputs if t.name == name), self.dataset.inputs[name]
        array = self.inspector.read(region.address, tensor.dtype, tensor.count)
        return array.reshape(tensor.extents)

    def _margin(self, want: NDArray[Any]) -> NDArray[Any] | float:
        """A sliver of the tolerance, unless kernels are held to the reference's own precision."""
        tolerance = self.dataset.case.tolerance
        if self.dataset.case.pattern is Pattern.SIGNS:
            return tolerance.slack_on_signs / 16
        if self.problem.dtype == DTYPES["float64"]:
            return np.asarray(tolerance.absolute + tolerance.relative * np.abs(want))
        return tolerance.absolute / 1024

    def _numpy(self, problem: Problem, arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        widened = self._widened(arrays)
        results = self._results(problem, widened)
        if self.is_edge_case:
            self._check_range(problem, widened, results)
        return results

    def _well_conditioned(
        self, arrays: Mapping[str, Any], perturbed: Collection[str]
    ) -> dict[str, NDArray[Any]]:
        """The results, with NaN for those that a right kernel may miss, such as sin(1e9)."""
        case, inputs = self.dataset.case, self._widened(arrays)
        results = self._results(self.problem, inputs)
        floats = [t.name for t in self.inputs if t.name in perturbed and t.dtype.is_float]
        # They differ in size, so that both do not land a whole period away.
        for factor in (1 - case.perturbation, 1 + case.perturbation * 2**0.5):
            changed = {name: inputs[name] * factor for name in floats}
            for name, moved in self._results(self.problem, inputs | changed).items():
                want = results[name]
                bound = case.tolerance.absolute + case.tolerance.relative * np.abs(want)
                with np.errstate(all="ignore"):
                    want[~(np.abs(moved - want) <= bound / 4)] = np.nan
        for tensor in self.operation.tensors(self.problem):
            if tensor.is_written:
                want = results[tensor.name]
                want[np.abs(want) > _largest_judged(tensor.dtype)] = np.nan
        return results

    def _widened(self, arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        case = self.dataset.case
        return {
            t.name: arrays[t.name].astype(in_reference_precision(t, case).dtype.numpy)
            for t in self.inputs
        }

    def _results(self, problem: Problem, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        with np.errstate(all="ignore"):
            results = self.operation.reference(problem, **inputs)
        outputs = [t for t in self.operation.tensors(problem) if t.is_written]
        wanted = [in_reference_precision(tensor, self.dataset.case) for tensor in outputs]
        return {tensor.name: as_tensor(results, tensor, "reference") for tensor in wanted}

    def _check_range(
        self, problem: Problem, inputs: Mapping[str, Any], results: Mapping[str, NDArray[Any]]
    ) -> None:
        case = self.dataset.case
        limits = {
            tensor.name: math.ldexp(1, tensor.dtype.max_exponent - 1)
            for tensor in self.operation.tensors(problem)
            if tensor.is_written and self.dataset.comparison(tensor) is not Comparison.SAME_BITS
        }
        if case.most_growth < math.inf:
            scaled = case.exponents.keys() & inputs.keys() - set(self.given)
            unscaled = {name: np.ldexp(inputs[name], -case.exponents[name]) for name in scaled}
            for name, usual in self._results(problem, {**inputs, **unscaled}).items():
                limits[name] = min(limits[name], case.most_growth * float(np.abs(usual).max()))
        if not all(np.all(np.abs(results[name]) <= limit) for name, limit in limits.items()):
            raise OutOfRangeError

    @cached_property
    def _units(self) -> Mapping[str, int]:
        """A sample takes the same indices from each of a dimension's equal units."""
        return defaultdict(lambda: 1, self.operation.multiples(self.problem))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return self.operation.sizes(self.problem)

    @cached_property
    def _unit_sizes(self) -> dict[str, int]:
        return {dim: size // self._units[dim] for dim, size in self._sizes.items()}

    def _sample(self, counts: Mapping[str, int]) -> Problem:
        sizes = {dim: count * self._units[dim] for dim, count in counts.items()}
        return self.operation.resized(self.problem, sizes)

    def _axes(self, tensor: Tensor) -> list[str | None]:
        """The dimension that each axis of a tensor runs along, or along some units of."""
        symbolic = self.operation.tensors(self.operation.symbolic(self.problem))
        shape = next(twin.shape for twin in symbolic if twin.name == tensor.name)
        divided = self.operation.multiples(self.problem).keys()
        return [
            size.op
            if isinstance(size, Expr) and not size.operands
            else next(iter(symbols_in(size) & divided), None)
            for size in shape
        ]

    def _pick_indices(self, random: np.random.Generator) -> dict[str, NDArray[np.int64]]:
        free = {dim for tensor in self.outputs for dim in self._axes(tensor)}
        sizes = self._unit_sizes
        for side in _SAMPLE_SIDES:
            counts = {dim: min(size, side) if dim in free else size for dim, size in sizes.items()}
            if self.operation.work(self._sample(counts))[1] <= _SAMPLE_BYTES:
                break
        picks = {}
        for dim, size in sizes.items():
            whole = counts[dim] == size
            picks[dim] = (
                np.arange(size) if whole else np.sort(random.choice(size, side, replace=False))
            )
            picks[dim][[0, -1]] = 0, size - 1  # Edges are where indexing goes wrong.
        return picks

    def _along(
        self, dim: str | None, extent: int, picks: Mapping[str, NDArray[np.int64]]
    ) -> NDArray[np.int64]:
        if dim is None or len(picks[dim]) == self._unit_sizes[dim]:
            return np.arange(extent)
        return np.add.outer(np.arange(0, extent, self._unit_sizes[dim]), picks[dim]).ravel()

    def _gather(
        self, regions: Mapping[str, Region], tensor: Tensor, picks: Mapping[str, NDArray[np.int64]]
    ) -> NDArray[Any]:
        axes = zip(self._axes(tensor), tensor.extents, strict=True)
        grid = np.ix_(*(self._along(dim, extent, picks) for dim, extent in axes))
        indices = np.asarray(np.ravel_multi_index(grid, tensor.extents), np.int64)
        return self.inspector.gather(regions[tensor.name].address, tensor.dtype, indices)
