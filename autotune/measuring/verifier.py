"""Decides whether a variant is right."""

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.backends.launching import Program
from autotune.measuring.arena import Buffer
from autotune.measuring.datasets import Dataset, in_reference_precision
from autotune.measuring.inspector import Comparison, Inspector, Pattern, Report
from autotune.model.device import ALIGNMENT
from autotune.model.operation import Addresses, Tensor
from autotune.model.tolerance import Tolerance
from autotune.model.trial import Status, VariantError

# NaN, then a huge number. No element equals both, and a maximum that ignores NaN keeps the other.
POISONS = (0xFF, 0x7F)
# Stray reads near an input find NaN. Outputs get another byte, so that copying one band to another
# shows too.
_INPUT_GUARD, _OUTPUT_GUARD = 0xFF, 0xA5

_INPUTS = {
    Pattern.BITS: "random bits",
    Pattern.SIGNS: "inputs of +1 and -1",
    Pattern.NORMAL: "normal random inputs",
}


class Verifier:
    def __init__(
        self,
        inspector: Inspector,
        tensors: Sequence[Tensor],
        tolerance: Tolerance,
        datasets: Sequence[Dataset],
    ) -> None:
        self.tensors = tensors
        self.datasets = datasets
        self._inspector = inspector
        self._runner = inspector.runner
        self._tolerance = tolerance

    def verify(
        self, program: Program, buffers: Mapping[str, Buffer], runs: int, alignment: int
    ) -> tuple[float, float]:
        """Gives the worst error and a rough time in microseconds, or raises `VariantError`.

        Runs alternate between the start and the end of the buffers' regions, so that any access
        beyond either side faults. The start comes first: the commoner overrun then lands in a guard
        band, which tells more than a fault and spares the worker.
        """
        sizes = {name: buffer.nbytes for name, buffer in buffers.items()}
        ends = {
            name: buffer.flush_with_end(max(alignment, program.plan.alignment(name, ALIGNMENT)))
            for name, buffer in buffers.items()
        }
        starts = {name: buffer.flush_with_start() for name, buffer in buffers.items()}
        worst_error, times = 0.0, []
        for run in range(runs):
            addresses = ends if run % 2 else starts
            # Each round through the datasets starts one later, so that each meets both placements.
            dataset = self.datasets[(run + run // len(self.datasets)) % len(self.datasets)]
            action = program.bind(addresses, sizes)
            for name, buffer in buffers.items():
                for band, nbytes in buffer.guard_bands(addresses[name]):
                    self._runner.set_bytes(band, self._guard_byte(name), nbytes)
            self.stage(dataset, buffers, addresses, POISONS[run % 2])
            self._runner.order_threads(backwards=bool(run % 2))
            times += self._runner.time([action])
            self._check_guard_bands(buffers, addresses)
            worst_error = max(worst_error, self.check(dataset, addresses))
        return worst_error, min(times)

    def stage(
        self, dataset: Dataset, buffers: Mapping[str, Buffer], addresses: Addresses, poison: int
    ) -> None:
        """Copies the inputs in, and poisons everything else."""
        for name, buffer in buffers.items():
            if name in dataset.inputs:
                self._runner.copy(addresses[name], dataset.inputs[name].address, buffer.nbytes)
            else:
                self._runner.set_bytes(addresses[name], poison, buffer.nbytes)

    def check(self, dataset: Dataset, addresses: Addresses) -> float:
        """Inputs must be unchanged and outputs right. Gives the worst error."""
        worst_error = 0.0
        for tensor in sorted(self.tensors, key=lambda tensor: tensor.is_written):
            if tensor.is_written:
                want, comparison = dataset.expected[tensor.name], dataset.comparison(tensor)
            else:
                want, comparison = dataset.inputs[tensor.name], Comparison.SAME_BITS
            got = addresses[tensor.name]
            report = self._inspector.compare(got, want.address, tensor, comparison, self._tolerance)
            if report.wrong:
                message = self._describe(report, tensor, dataset.pattern, got, want.address)
                raise VariantError(Status.WRONG_RESULT, message)
            worst_error = max(worst_error, report.worst_error)
        return worst_error

    def _describe(
        self, report: Report, tensor: Tensor, pattern: Pattern, got: int, want: int
    ) -> str:
        def element(address: int, stored: Tensor) -> str:
            at = address + report.first_wrong * stored.dtype.size
            (value,) = self._inspector.read(at, stored.dtype, 1)
            return f"{float(value):.9g}" if stored.dtype.is_float else str(value)

        index = ", ".join(map(str, np.unravel_index(report.first_wrong, tensor.extents)))
        wanted = in_reference_precision(tensor, pattern) if tensor.is_written else tensor
        hint = " (outputs start as NaN: never written, or read first?)"
        found = element(got, tensor)
        is_poison = found == "nan" and not tensor.is_read
        return (
            f"{'' if tensor.is_written else 'changed its input: '}{tensor.name}[{index}] is "
            f"{found}{hint if is_poison else ''}, expected "
            f"{element(want, wanted)}; {report.wrong} of {tensor.count} elements differ "
            f"on {_INPUTS[pattern]}"
        )

    def _guard_byte(self, name: str) -> int:
        read_only = any(tensor.name == name and not tensor.is_written for tensor in self.tensors)
        return _INPUT_GUARD if read_only else _OUTPUT_GUARD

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
