"""Whether a call's outputs share memory with its other arrays."""

from collections.abc import Container, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.runtime.arrays import View
from autotune.runtime.call_spec import Operand

# Of NumPy's search, whose stubs know only 0 and -1. Slices of one tensor take a few steps.
_MOST_WORK: Any = 10**6


class _Footprint(NamedTuple):
    """An array's memory, in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element: int

    @staticmethod
    def of(view: View, element: int) -> "_Footprint":
        """The stride of an axis with one index means nothing, so it becomes 0."""
        steps = zip(view.shape, view.strides, strict=True)
        strides = tuple(round(step * element) * (size > 1) for size, step in steps)
        return _Footprint(view.shape, strides, element)

    @property
    def span(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.element + sum((size - 1) * stride for size, stride in steps)

    def at(self, address: int) -> Any:
        """A NumPy array that must never be read."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.element}"}
        return np.asarray(SimpleNamespace(__array_interface__={"data": (address, True), **layout}))


class OverlapCheck:
    def __init__(self, operands: Sequence[Operand], views: Sequence[View | None]) -> None:
        """An operand without a view is left out."""
        self._operands = operands
        self._footprints = {
            at: _Footprint.of(view, DTYPES[operand.dtype].size)
            for at, (operand, view) in enumerate(zip(operands, views, strict=True))
            if view
        }
        spans = {at: footprint.span for at, footprint in self._footprints.items()}
        self._pairs = [
            (written, other, -spans[other], spans[written])
            for written in spans
            for other in spans
            if operands[written].is_written and other != written
        ]
        self._may_coincide = {
            (written, other)
            for written, other, *_ in self._pairs
            if operands[other].may_be == operands[written].name
            and self._footprints[other] == self._footprints[written]
        }

    def __call__(self, addresses: Sequence[int], copyable: Container[int] = ()) -> bool:
        """Whether one of the `copyable` inputs overlaps an output. Any other overlap is refused."""
        must_copy = False
        for written, other, before, after in self._pairs:
            apart = addresses[other] - addresses[written]
            if not apart and (written, other) in self._may_coincide:
                continue
            if before < apart < after and _share_memory(
                self._footprints[written], self._footprints[other], apart
            ):
                if other not in copyable:
                    raise _overlap(self._operands[written], self._operands[other])
                must_copy = True
        return must_copy


def _overlap(written: Operand, other: Operand) -> AutotuneError:
    output = written.argument or f"the output {written.name}"
    return AutotuneError(f"{output} overlaps {other.argument or other.name}")


@lru_cache(maxsize=4096)
def _share_memory(first: _Footprint, second: _Footprint, apart: int) -> bool:
    """The rows of one may lie in the gaps between those of the other."""
    start = 1 + second.span
    try:
        return np.shares_memory(first.at(start), second.at(start + apart), _MOST_WORK)
    except np.exceptions.TooHardError:
        return True
