"""Test inputs and the outputs that they must give, kept on the device for a whole problem.

They are dense, whatever strides the kernels meet them with.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from autotune.core.input_cases import InputCase, ordinary_cases
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.device.measurement.inspector import Inspector
from autotune.device.measurement.reference import (
    Dataset,
    OutOfRangeError,
    Reference,
    as_tensor,
    in_reference_precision,
)
from autotune.device.program import Program

# The edge cases are kept if they fit in this part of the device's memory.
_KEPT_FRACTION = 1 / 16
# Only a small output has more, and on a GPU each of its buffers would take a whole page.
_MOST_KEPT = 32


def dataset_bytes(operation: Operation, problem: Problem) -> int:
    """What the ordinary cases take. The edge cases can do without more."""
    return sum(
        tensor.is_read * tensor.nbytes
        + tensor.is_written * in_reference_precision(tensor, case).nbytes
        for case in ordinary_cases(operation.tolerance(problem))
        for tensor in operation.tensors(problem)
    )


class Datasets:
    """Expected outputs come from the reference kernel if there is one, and else from NumPy."""

    def __init__(
        self,
        inspector: Inspector,
        operation: Operation,
        problem: Problem,
        reference_kernel: Program | None,
        seed: int,
    ) -> None:
        self._inspector, self._operation, self._problem = inspector, operation, problem
        self._reference_kernel, self._seed = reference_kernel, seed
        self._tensors = operation.tensors(problem)
        self.check_outputs = operation.check_outputs
        self._compared = [t for t in self._tensors if t.is_written and not self.check_outputs]
        self._edge_cases = operation.edge_cases(problem)
        cases = ordinary_cases(operation.tolerance(problem))
        self.ordinary = [self._fill(self._allocate(case)) for case in cases]

    def for_each_edge_case(self, use: Callable[[Dataset], object]) -> None:
        """They are made when first needed. Large ones take turns in an ordinary one's memory."""
        each = dataset_bytes(self._operation, self._problem) / len(self.ordinary)
        room = _KEPT_FRACTION * self._inspector.runner.device.memory_bytes
        if len(self._edge_cases) <= min(room / each, _MOST_KEPT):
            for dataset in self._kept:
                use(dataset)
            return
        try:
            for dataset in self._make_edge_cases(lambda case: replace(self.ordinary[0], case=case)):
                use(dataset)
        finally:
            self._fill(self.ordinary[0])

    @cached_property
    def _kept(self) -> list[Dataset]:
        return list(self._make_edge_cases(self._allocate))

    def _make_edge_cases(self, place: Callable[[InputCase], Dataset]) -> Iterator[Dataset]:
        for case in self._edge_cases:
            try:
                yield self._fill(place(case), is_edge_case=True)
            except OutOfRangeError:
                continue

    def _allocate(self, case: InputCase) -> Dataset:
        allocate = self._inspector.runner.allocate
        outputs = [in_reference_precision(t, case) for t in self._compared]
        return Dataset(
            case,
            {tensor.name: allocate(tensor.nbytes) for tensor in self._tensors if tensor.is_read},
            {tensor.name: allocate(tensor.nbytes) for tensor in outputs},
        )

    def _fill(self, dataset: Dataset, *, is_edge_case: bool = False) -> Dataset:
        inspector, case = self._inspector, dataset.case
        random = np.random.default_rng([self._seed, case.pattern])
        inputs = [tensor for tensor in self._tensors if tensor.is_read]
        outputs = [in_reference_precision(t, case) for t in self._compared]
        given, supplied = self._operation.inputs(self._problem, random), case.supply()
        for tensor in inputs:
            address = dataset.inputs[tensor.name].address
            if tensor.name in supplied:
                inspector.runner.upload(address, as_tensor(supplied, tensor, "supply").tobytes())
            elif tensor.name in given:
                inspector.runner.upload(address, as_tensor(given, tensor, "inputs").tobytes())
            else:
                inspector.fill(address, tensor, case, int(random.integers(2**63)))
            if tensor.strides and self._problem.is_batched and not tensor.strides.batch:
                inspector.repeat_first_item(address, tensor)
        if not is_edge_case and all(tensor.name in given for tensor in inputs):
            dataset = replace(dataset, case=replace(case, description="the given inputs"))
        if not outputs:
            return dataset
        reference = Reference(
            inspector, self._operation, self._problem, dataset, inputs, outputs, given, is_edge_case
        )
        if self._reference_kernel is None:
            reference.compute_with_numpy(perturbed=supplied.keys())
        else:
            reference.compute_on_device(self._reference_kernel)
            reference.check_against_numpy(random)
        return dataset
