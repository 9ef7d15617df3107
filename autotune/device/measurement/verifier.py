"""Decides whether a variant is right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.device import ALIGNMENT
from autotune.core.input_cases import InputCase
from autotune.core.operation import Addresses, Tensor
from autotune.core.trial import Status, VariantError
from autotune.device.measurement.arena import Buffer
from autotune.device.measurement.datasets import Datasets
from autotune.device.measurement.inspector import Comparison, Inspector, Report
from autotune.device.measurement.reference import Dataset, in_reference_precision
from autotune.device.program import Program

# NaN, then a huge number. No element equals both, and a maximum that ignores NaN keeps the other.
POISONS = (0xFF, 0x7F)
# Stray reads near an input find NaN. Outputs get another byte, so that copying one band to another
# shows too.
_INPUT_GUARD, _OUTPUT_GUARD = 0xFF, 0xA5


class Verifier:
    def __init__(self, inspector: Inspector, tensors: Sequence[Tensor], datasets: Datasets) -> None:
        self.tensors = tensors
        self.datasets = datasets
        self._inspector = inspector
        self._runner = inspector.runner
        self._strided = {tensor.name: tensor for tensor in tensors if tensor.strides}
        self._dense_copies = {
            name: self._runner.allocate(tensor.nbytes) for name, tensor in self._strided.items()
        }

    def verify(
        self, program: Program, buffers: Mapping[str, Buffer], runs: int, alignment: int
    ) -> tuple[float, float]:
        """Gives the worst error and a rough time in microseconds, or raises `VariantError`.

        Runs alternate between the start and the end of the buffers' regions, so that any access
        beyond either side faults. The start comes first: the commoner overrun then lands in a guard
        band, which tells more than a fault and spares the worker.
        """
        ends = {
            name: buffer.flush_with_end(max(alignment, program.plan.alignment(name, ALIGNMENT)))
            for name, buffer in buffers.items()
        }
        starts = {name: buffer.flush_with_start() for name, buffer in buffers.items()}
        datasets, results = self.datasets.ordinary, []
        for run in range(runs):
            # Each round through the datasets starts one later, so that each meets both placements.
            dataset = datasets[(run + run // len(datasets)) % len(datasets)]
            results.append(self._run(program, buffers, ends if run % 2 else starts, dataset, run))
        errors, times = zip(*results, strict=True)
        return max(errors), min(times)

    def verify_edge_cases(self, program: Program, buffers: Mapping[str, Buffer]) -> None:
        starts = {name: buffer.flush_with_start() for name, buffer in buffers.items()}
        self.datasets.for_each_edge_case(lambda data: self._run(program, buffers, starts, data, 0))
        for tensor in (tensor for tensor in self.tensors if tensor.may_be):
            self._verify_in_place(program, buffers, starts, tensor)

    def _verify_in_place(
        self, program: Program, buffers: Mapping[str, Buffer], addresses: Addresses, tensor: Tensor
    ) -> None:
        """With this input in the output's own memory."""
        if tensor.strides != next(t.strides for t in self.tensors if t.name == tensor.may_be):
            return
        shared = {**addresses, tensor.name: addresses[tensor.may_be]}
        action = program.bind(shared, {name: buffer.nbytes for name, buffer in buffers.items()})
        for run, dataset in enumerate(self.datasets.ordinary):
            self.stage(dataset, buffers, addresses, POISONS[0])
            self.restore(dataset, tensor, shared[tensor.name])
            self._runner.order_threads(backwards=bool(run % 2))
            self._runner.time([action])
            where = f"{dataset.case.description}, with {tensor.may_be} given as {tensor.name} too"
            self.check(replace(dataset, case=replace(dataset.case, description=where)), addresses)

    def _run(
        self,
        program: Program,
        buffers: Mapping[str, Buffer],
        addresses: Addresses,
        dataset: Dataset,
        run: int,
    ) -> tuple[float, float]:
        action = program.bind(addresses, {name: buffer.nbytes for name, buffer in buffers.items()})
        for name, buffer in buffers.items():
            for band, nbytes in buffer.guard_bands(addresses[name]):
                self._runner.set_bytes(band, self._guard_byte(name), nbytes)
        self.stage(dataset, buffers, addresses, POISONS[run % 2])
        self._runner.order_threads(backwards=bool(run % 2))
        [time_us] = self._runner.time([action])
        self._check_guard_bands(buffers, addresses)
        return self.check(dataset, addresses), time_us

    def stage(
        self, dataset: Dataset, buffers: Mapping[str, Buffer], addresses: Addresses, poison: int
    ) -> None:
        """Copies the inputs in, and poisons everything else."""
        for name, buffer in buffers.items():
            address = addresses[name]
            if tensor := self._strided.get(name):
                self._runner.set_bytes(address, self._guard_byte(name), buffer.nbytes)
                if tensor.is_read:
                    self.restore(dataset, tensor, address)
                else:
                    self._inspector.set_elements(address, tensor, poison)
            elif name in dataset.inputs:
                self._runner.copy(address, dataset.inputs[name].address, buffer.nbytes)
            else:
                self._runner.set_bytes(address, poison, buffer.nbytes)

    def restore(self, dataset: Dataset, tensor: Tensor, address: int) -> None:
        """Copies one input in."""
        self._inspector.copy_from_dense(address, dataset.inputs[tensor.name].address, tensor)

    def check(self, dataset: Dataset, addresses: Addresses) -> float:
        """Inputs must be unchanged and outputs right. Gives the worst error.

        A tensor with strides must be staged again afterwards.
        """
        case, worst_error, on_host = dataset.case, 0.0, self.datasets.check_outputs
        for tensor in sorted(self.tensors, key=lambda tensor: tensor.is_written):
            if tensor.is_written and on_host:
                break
            if tensor.is_written:
                want, comparison = dataset.expected[tensor.name], dataset.comparison(tensor)
            else:
                want, comparison = dataset.inputs[tensor.name], Comparison.SAME_BITS
            got = addresses[tensor.name]
            if tensor.strides:
                self._inspector.copy_to_dense(self._dense_copies[tensor.name].address, got, tensor)
                self._check_padding(tensor, got)
                got = self._dense_copies[tensor.name].address
            report = self._inspector.compare(got, want.address, tensor, comparison, case.tolerance)
            if report.wrong:
                message = self._describe(report, tensor, case, got, want.address)
                raise VariantError(Status.WRONG_RESULT, message)
            worst_error = max(worst_error, report.worst_error)
        if on_host and (complaint := on_host(self._read_outputs(addresses))):
            raise VariantError(Status.WRONG_RESULT, complaint)
        return worst_error

    def _read_outputs(self, addresses: Addresses) -> dict[str, NDArray[Any]]:
        return {
            t.name: self._inspector.read(addresses[t.name], t.dtype, t.count).reshape(t.extents)
            for t in self.tensors
            if t.is_written
        }

    def _describe(
        self, report: Report, tensor: Tensor, case: InputCase, got: int, want: int
    ) -> str:
        def element(address: int, stored: Tensor) -> str:
            at = address + report.first_wrong * stored.dtype.size
            (value,) = self._inspector.read(at, stored.dtype, 1)
            digits = 17 if tensor.dtype.size == 8 else 9
            return f"{float(value):.{digits}g}" if stored.dtype.is_float else str(value)

        index = ", ".join(map(str, np.unravel_index(report.first_wrong, tensor.extents)))
        wanted = in_reference_precision(tensor, case) if tensor.is_written else tensor
        hint = " (outputs start as NaN: never written, or read first?)"
        found = element(got, tensor)
        is_poison = found == "nan" and not (tensor.is_read or case.exponents)
        return (
            f"{'' if tensor.is_written else 'changed its input: '}{tensor.name}[{index}] is "
            f"{found}{hint if is_poison else ''}, expected "
            f"{element(want, wanted)}; {report.wrong} of {tensor.count} elements differ "
            f"on {case.description}"
        )

    def _guard_byte(self, name: str) -> int:
        read_only = any(tensor.name == name and not tensor.is_written for tensor in self.tensors)
        return _INPUT_GUARD if read_only else _OUTPUT_GUARD

    def _check_padding(self, tensor: Tensor, address: int) -> None:
        """It overwrites the elements, so that any other byte is one that the kernel left."""
        byte = self._guard_byte(tensor.name)
        self._inspector.set_elements(address, tensor, byte)
        report = self._inspector.find_other_bytes(address, tensor.span, byte)
        if report.wrong:
            raise VariantError(
                Status.OUT_OF_BOUNDS,
                f"wrote {report.wrong} bytes of the padding of {tensor.name}, first at byte "
                f"{report.first_wrong}",
            )

    def _check_guard_bands(self, buffers: Mapping[str, Buffer], addresses: Addresses) -> None:
        for name, buffer in buffers.items():
            for band, nbytes in buffer.guard_bands(addresses[name]):
                report = self._inspector.find_other_bytes(band, nbytes, self._guard_byte(name))
                if report.wrong:
                    offset = band + report.first_wrong - addresses[name]
                    side = "before the start" if offset < 0 else "past the end"
                    raise VariantError(
                        Status.OUT_OF_BOUNDS,
                        f"wrote {report.wrong} bytes {side} of {name}, first at byte {offset} "
                        f"of its {buffer.nbytes}",
                    )
