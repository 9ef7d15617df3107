"""Fills, compares and samples device memory, with the kernels in `inspector.cu`."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.dtypes import DType
from autotune.core.input_cases import InputCase
from autotune.core.operation import Tensor, strides_of
from autotune.core.plan import Argument, Launch
from autotune.core.strides import Strides, dense_strides
from autotune.core.symbolic import cdiv
from autotune.core.tolerance import Tolerance
from autotune.device.program import bind_launch
from autotune.device.protocols import Action, Runner

SOURCE = Path(__file__).with_suffix(".cu")
ENTRIES = (
    "fill",
    "compare",
    "find_other_bytes",
    "gather",
    "copy_elements",
    "set_elements",
    "spacer",
)
_SPACER_BLOCKS, _SPACER_THREADS = 4, 128
_REPORT = struct.Struct("Qqd")


class Comparison(IntEnum):
    SAME_BITS = 0
    SAME_WHEN_ROUNDED = 1
    WITHIN_BOUND = 2
    WITHIN_BOUND_UNLESS_NAN = 3
    """A NaN in the reference leaves that element out."""


@dataclass(frozen=True)
class Report:
    wrong: int
    first_wrong: int
    worst_error: float
    """As a fraction of the tolerance."""


class Inspector:
    def __init__(self, runner: Runner, binary: bytes) -> None:
        self.runner = runner
        self._kernels = runner.load(binary, ENTRIES)
        self._report = runner.allocate(_REPORT.size)

    def fill(self, address: int, tensor: Tensor, case: InputCase, seed: int) -> None:
        name, count, stride, extent = tensor.name, tensor.count, 1, 1
        if name in case.varies_along:
            extent, *inner = tensor.extents[case.varies_along[name] :]
            stride = math.prod(inner)
        exponent = case.exponents.get(name, 0)
        style = (case.pattern, int(name in case.negated), int(case.has_zeros), exponent)
        self._launch(
            "fill", count, address, count, _format(tensor.dtype), style, seed, stride, extent
        )

    def compare(
        self, got: int, want: int, tensor: Tensor, comparison: Comparison, tolerance: Tolerance
    ) -> Report:
        count, format = tensor.count, _format(tensor.dtype)
        bounds = map(float, (tolerance.relative, tolerance.absolute, tolerance.slack_on_signs))
        return self._reporting("compare", count, got, want, count, format, comparison, *bounds)

    def find_other_bytes(self, address: int, nbytes: int, byte: int) -> Report:
        return self._reporting("find_other_bytes", nbytes, address, nbytes, byte)

    def read(self, address: int, dtype: DType, count: int) -> NDArray[Any]:
        return np.frombuffer(self.runner.download(address, count * dtype.size), dtype.numpy)

    def gather(self, address: int, dtype: DType, indices: NDArray[np.int64]) -> NDArray[Any]:
        """The elements at these flat indices, in the indices' shape."""
        count = indices.size
        scratch = self.runner.allocate(indices.nbytes + count * dtype.size)
        picked = scratch.address + indices.nbytes
        self.runner.upload(scratch.address, indices.tobytes())
        self._launch("gather", count, picked, address, scratch.address, count, dtype.size)
        return self.read(picked, dtype, count).reshape(indices.shape)

    def copy_from_dense(self, target: int, source: int, tensor: Tensor) -> None:
        """The target has the tensor's strides. Its padding stays as it is."""
        if tensor.strides:
            self._copy(tensor, target, tensor.strides, source, dense_strides(tensor.shape))
        else:
            self.runner.copy(target, source, tensor.nbytes)

    def copy_to_dense(self, target: int, source: int, tensor: Tensor) -> None:
        self._copy(tensor, target, dense_strides(tensor.shape), source, strides_of(tensor))

    def repeat_first_item(self, address: int, tensor: Tensor) -> None:
        """In a dense batch."""
        dense = dense_strides(tensor.shape)
        self._copy(tensor, address, dense, address, dense._replace(batch=0))

    def set_elements(self, address: int, tensor: Tensor, byte: int) -> None:
        """Every byte but those of the padding."""
        matrices, count = (address, *tensor.shape[-2:], *strides_of(tensor)), tensor.count
        self._launch("set_elements", count, matrices, count, tensor.dtype.size, byte)

    def _copy(self, tensor: Tensor, target: int, to: Strides, source: int, of: Strides) -> None:
        shape, count = tensor.shape[-2:], tensor.count
        ends = (target, *shape, *to), (source, *shape, *of)
        self._launch("copy_elements", count, *ends, count, tensor.dtype.size)

    def bind_spacer(self) -> Action:
        """The kernel that runs between calls that are timed apart."""
        nbytes = 32 * _SPACER_BLOCKS * _SPACER_THREADS
        self._spacer_values = values = self.runner.allocate(nbytes)
        self.runner.set_bytes(values.address, 0, nbytes)
        launch = Launch("spacer", (_SPACER_BLOCKS,), (_SPACER_THREADS,), (values.address,))
        return bind_launch(self.runner, self._kernels["spacer"], launch, {})

    def _reporting(self, entry: str, count: int, *args: Argument) -> Report:
        self.runner.set_bytes(self._report.address, 0, _REPORT.size)
        self._launch(entry, count, self._report.address, *args)
        data = self.runner.download(self._report.address, _REPORT.size)
        wrong, first_inverted, worst_error = _REPORT.unpack(data)
        return Report(wrong, ~first_inverted, worst_error)

    def _launch(self, entry: str, count: int, *args: Argument) -> None:
        device = self.runner.device
        # The CPU runs threads one after another, so one thread in order suits its caches best.
        blocks, threads = (1, 1) if device.is_cpu else (8 * device.sm_count, 256)
        launch = Launch(entry, (min(blocks, cdiv(count, threads)),), (threads,), args)
        bind_launch(self.runner, self._kernels[entry], launch, {})()


def _format(dtype: DType) -> tuple[int, int]:
    return dtype.size, dtype.precision
