"""From a caller's arrays to a launch. All that can be is worked out on the first such call."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import reduce
from operator import itemgetter, or_
from typing import Any

from autotune.core.device import ALIGNMENT
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.runtime.arrays import HOST, Arrays, Place, View, library_of
from autotune.runtime.call_spec import CallSpec, Describe, Operand
from autotune.runtime.in_place import with_fewest_copies
from autotune.runtime.kernel_cache import drop_shared_caches
from autotune.runtime.linear_arguments import GROUPED
from autotune.runtime.overlap import OverlapCheck
from autotune.runtime.targets import Launcher, gpu_at, target_at

_MOST_REMEMBERED = 4096


class _PreparedCall:
    """For arrays of one library, shape, stride, type and place."""

    def __init__(
        self, spec: CallSpec, library: Arrays, arrays: Sequence[Any], views: Sequence[View | None]
    ) -> None:
        self._spec, self._library = spec, library
        self._first, first = next((i, view) for i, view in enumerate(views) if view)
        self._place = first.place
        self._operands = operands = spec.operands
        self._further_outputs = [None] * (len(operands) - len(arrays))
        self._copied = [
            (at, o) for at, o in enumerate(operands) if o.is_copied and not o.is_written
        ]
        self._check_apart = OverlapCheck(
            operands, [None if o.is_copied else views[at] for at, o in enumerate(operands)]
        )
        self._results = itemgetter(*(at for at, o in enumerate(operands) if o.is_written))
        self._given = [at for at, o in enumerate(operands) if o.is_written and views[at]]
        # Only a caller's own dtype can stand for one that we merely move, such as uint8.
        like, array = operands[self._first], arrays[self._first]
        self._allocated = [
            (at, library.maker(array, o.shape, None if o.dtype == like.dtype else o.dtype))
            for at, o in enumerate(operands)
            if not views[at]
        ]
        self._is_empty = not all(math.prod(o.shape) for o in self._operands if o.is_written)
        self._launchers: dict[Hashable, Launcher] = {}
        self._aligned: Launcher | None = None
        if not (self._is_empty or all(spec.sizes)):
            raise AutotuneError(f"{spec.kind.op} cannot sum over an empty dimension")

    def run(self, given: Sequence[Any], stream: Any, numbers: Mapping[str, float]) -> Any:
        library, like = self._library, given[self._first]
        arrays = [*given, *self._further_outputs]
        for at, operand in self._copied:
            if operand.is_last_axis_first:
                arrays[at] = library.move_axis(arrays[at], -1, 0)
            arrays[at] = library.dense(arrays[at], operand.shape)
        for at, make in self._allocated:
            arrays[at] = make(like)
        if not self._is_empty:
            addresses = [*map(library.address, arrays)]
            if self._given:
                self._check_apart(addresses)
                for at in self._given:
                    library.mark_written(arrays[at])
            is_aligned = not reduce(or_, addresses) % ALIGNMENT
            launcher = (is_aligned and self._aligned) or self._launcher(addresses)
            handle, others = library.streams(arrays, stream)
            if others:
                self._order(first=others, then={handle})
            scratch = launcher.scratch and library.allocate_workspace(
                like, launcher.scratch, handle
            )
            try:
                launcher(addresses, scratch, handle, numbers)
            finally:
                if scratch:
                    library.free_workspace(scratch)
            if others:  # Inputs' streams too: they must not overwrite what is still being read.
                self._order(first={handle}, then=others)
        return self._results(arrays)

    def _order(self, first: Collection[int], then: Collection[int]) -> None:
        assert isinstance(self._place, tuple), "only arrays on a GPU name streams"
        gpu_at(self._place).context.order_streams(first, then)

    def _launcher(self, addresses: Sequence[int]) -> Launcher:
        offsets = tuple([address % ALIGNMENT for address in addresses])
        launcher = self._launchers.get(offsets) or self._prepare(offsets)
        if not any(offsets):
            self._aligned = launcher
        return launcher

    def _prepare(self, offsets: tuple[int, ...]) -> Launcher:
        known = _known_offsets(self._place, self._operands, offsets)
        for operand in self._operands:
            if known[operand.name] % DTYPES[operand.dtype].size:
                raise AutotuneError(f"{operand.name} does not start on a whole element")
        spec, target = self._spec, target_at(self._place)
        kind = spec.kind_to_launch(copies_all=target.copies_arrays)
        launcher = spec.cache.launcher(target, kind, spec.sizes, known, spec.strides)
        self._launchers[offsets] = launcher
        return launcher


class _StridedCall:
    """The same, if some are not dense. What must be copied depends on their alignment too."""

    def __init__(
        self, spec: CallSpec, library: Arrays, arrays: Sequence[Any], views: Sequence[View | None]
    ) -> None:
        self._spec, self._library, self._views = spec, library, views
        self._place = next(view.place for view in views if view)
        self._operands = spec.operands
        self._further_outputs = [None] * (len(spec.operands) - len(arrays))
        used = zip(spec.operands, views, strict=True)
        # Whether a call is refused must not depend on which kernel it gets.
        self._check_apart = OverlapCheck(
            self._operands,
            [view if _is_strided(o) or not o.is_copied else None for o, view in used],
        )
        self._copyable = {
            at
            for at, o in enumerate(self._operands)
            if library.can_copy and o.is_copied and not o.is_written
        }
        self._calls: dict[Hashable, tuple[_PreparedCall, dict[int, Operand]]] = {}

    def run(self, given: Sequence[Any], stream: Any, numbers: Mapping[str, float]) -> Any:
        library = self._library
        addresses = [
            0 if x is None else library.address(x) for x in (*given, *self._further_outputs)
        ]
        must_copy = self._check_apart(addresses, self._copyable)
        offsets = None if must_copy else tuple([address % ALIGNMENT for address in addresses])
        call, copied_outputs = self._calls.get(offsets) or self._prepare(given, offsets)
        if not copied_outputs:
            return call.run(given, stream, numbers)
        arrays = list(given)
        for at, operand in copied_outputs.items():
            if operand.is_read or self._spec.kind.op == GROUPED:  # That may leave rows as they are.
                arrays[at] = library.dense(given[at], operand.shape)
            else:
                arrays[at] = library.dense_like(given[at])
        results = call.run(arrays, stream, numbers)
        for at in copied_outputs:
            library.assign(given[at], arrays[at])
        originals = {id(arrays[at]): given[at] for at in copied_outputs}
        if isinstance(results, tuple):
            return tuple(originals.get(id(result), result) for result in results)
        return originals[id(results)]

    def _prepare(
        self, given: Sequence[Any], offsets: tuple[int, ...] | None
    ) -> tuple[_PreparedCall, dict[int, Operand]]:
        """Without `offsets`, it copies all that are not dense."""
        spec, target = self._spec, target_at(self._place)
        if not self._library.can_copy:
            spec = spec.in_place([operand.name for operand in self._operands if operand.strides])
        elif offsets and not target.copies_arrays:
            known = _known_offsets(self._place, self._operands, offsets)
            spec = with_fewest_copies(spec, target.device, known)
        outputs = {at: o for at, o in enumerate(spec.operands) if o.is_copied and o.is_written}
        call = _PreparedCall(spec, self._library, given, self._views)
        return self._calls.setdefault(offsets, (call, outputs))


def _known_offsets(
    place: Place, operands: Sequence[Operand], offsets: Sequence[int]
) -> dict[str, int]:
    """Arrays on the host are copied to aligned memory."""
    pairs = zip(operands, offsets, strict=True)
    return {operand.name: 0 if place == HOST else offset for operand, offset in pairs}


Call = _PreparedCall | _StridedCall
_libraries: dict[type, Arrays] = {}
_calls: dict[Hashable, Call] = {}
calls_by_site: dict[str, Call] = {}
"""Kept by callers who know that a call's arrays never change their shapes or strides."""


def prepare(describe: Describe, options: tuple[Any, ...], arrays: Sequence[Any]) -> Call:
    """Its `run` gives the arrays that were written: one, or a tuple."""
    try:
        return _calls[(describe, options, *_libraries[type(arrays[0])].key(arrays))]
    except (AttributeError, KeyError, RuntimeError, TypeError):  # Looking closer will say why.
        pass
    return _remember(describe, options, arrays)


def forget_results() -> None:
    """Later calls read the database anew."""
    drop_shared_caches()
    _calls.clear()
    calls_by_site.clear()


def _remember(describe: Describe, options: tuple[Any, ...], arrays: Sequence[Any]) -> Call:
    libraries = {library_of(array) for array in arrays if array is not None}
    if len(libraries) != 1:
        raise AutotuneError("give arrays, and all of them from one library")
    [library] = libraries
    views = [None if array is None else library.view(array) for array in arrays]
    if len({view.place for view in views if view}) > 1:
        raise AutotuneError("the arrays are on different devices")
    spec = describe(*views, *options)
    views += [None] * (len(spec.operands) - len(views))
    for view, operand in zip(views, spec.operands, strict=True):
        if view and operand.is_written:
            _check_output(view, operand)
    if len(_calls) >= _MOST_REMEMBERED:
        _calls.clear()
    _libraries[type(arrays[0])] = library
    key = (describe, options, *library.key(arrays))
    has_strides = all(spec.sizes) and any(map(_is_strided, spec.operands))
    kind = _StridedCall if has_strides else _PreparedCall
    return _calls.setdefault(key, kind(spec, library, arrays, views))


def _is_strided(operand: Operand) -> bool:
    """Not for an input that is copied whatever the kernel."""
    return bool(operand.is_copied and (operand.strides or operand.is_written))


def _check_output(view: View, operand: Operand) -> None:
    if view.shape != operand.shape:
        raise AutotuneError(f"the output must have the shape {operand.shape}, not {view.shape}")
    if view.is_negated or not (view.is_writable and (view.is_row_major() or 0 in view.shape)):
        raise AutotuneError("the output must be writable, row-major, not broadcast and not negated")
