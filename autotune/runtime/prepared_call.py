"""From a caller's arrays to a launch. All that can be is worked out on the first such call."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from operator import itemgetter, or_
from typing import Any

from autotune.core.device import ALIGNMENT
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind
from autotune.runtime.arrays import HOST, Arrays, View, library_of
from autotune.runtime.kernel_cache import KernelCache, drop_shared_caches
from autotune.runtime.targets import Launcher, gpu_at, target_at

_MOST_REMEMBERED = 4096
_NO_NUMBERS: Mapping[str, float] = {}


@dataclass(frozen=True)
class Operand:
    """What one of a call's arguments is to the kernel."""

    name: str
    shape: tuple[int, ...]
    """Of the caller's array, or of its copy."""
    dtype: str
    is_written: bool = False
    is_copied: bool = False


@dataclass(frozen=True)
class CallSpec:
    """What a call's arguments ask for."""

    cache: KernelCache
    kind: Kind
    sizes: tuple[int, ...]
    """The dimensions, and then the batch."""
    operands: Sequence[Operand | None]
    """For each argument. One that is written but not given is allocated."""


Describe = Callable[..., CallSpec]
"""Takes a `View` or None for each argument, and then the options."""


class _PreparedCall:
    """For arrays of one library, shape, stride, type and place."""

    def __init__(
        self, spec: CallSpec, library: Arrays, arrays: Sequence[Any], views: Sequence[View | None]
    ) -> None:
        self._spec, self._library = spec, library
        self._first, first = next((i, view) for i, view in enumerate(views) if view)
        self._place = first.place
        used = [(i, operand) for i, operand in enumerate(spec.operands) if operand]
        self._is_used = [operand is not None for operand in spec.operands]
        self._operands = [operand for _, operand in used]
        self._copied = [(at, o.shape) for at, o in enumerate(self._operands) if o.is_copied]
        self._results = itemgetter(*(at for at, o in enumerate(self._operands) if o.is_written))
        self._given = [at for at, (i, o) in enumerate(used) if o.is_written and views[i]]
        # Only a caller's own dtype can stand for one that we merely move, such as uint8.
        like, array = spec.operands[self._first], arrays[self._first]
        self._allocated = [
            (at, library.maker(array, o.shape, None if like and o.dtype == like.dtype else o.dtype))
            for at, (i, o) in enumerate(used)
            if not views[i]
        ]
        self._is_empty = not all(math.prod(o.shape) for o in self._operands if o.is_written)
        self._launchers: dict[Hashable, Launcher] = {}
        self._aligned: Launcher | None = None
        if not (self._is_empty or all(spec.sizes)):
            raise AutotuneError(f"{spec.kind.op} cannot sum over an empty dimension")

    def run(self, given: Sequence[Any], stream: Any, numbers: Mapping[str, float]) -> Any:
        library, like = self._library, given[self._first]
        arrays = [*compress(given, self._is_used)]
        for at, shape in self._copied:
            arrays[at] = library.dense(arrays[at], shape)
        for at, make in self._allocated:
            arrays[at] = make(like)
        if not self._is_empty:
            addresses = [*map(library.address, arrays)]
            for at in self._given:
                self._check_apart(at, addresses)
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
        """Arrays on the host are copied to aligned memory."""
        known = {}
        for operand, offset in zip(self._operands, offsets, strict=True):
            known[operand.name] = 0 if self._place == HOST else offset
            if known[operand.name] % DTYPES[operand.dtype].size:
                raise AutotuneError(f"{operand.name} does not start on a whole element")
        spec = self._spec
        launcher = spec.cache.launcher(target_at(self._place), spec.kind, spec.sizes, known)
        self._launchers[offsets] = launcher
        return launcher

    def _check_apart(self, written: int, addresses: Sequence[int]) -> None:
        sizes = [math.prod(o.shape) * DTYPES[o.dtype].size for o in self._operands]
        start, end = addresses[written], addresses[written] + sizes[written]
        for at, address in enumerate(addresses):
            if at != written and address < end and start < address + sizes[at]:
                names = self._operands[written].name, self._operands[at].name
                raise AutotuneError("the output {} overlaps {}".format(*names))


_libraries: dict[type, Arrays] = {}
_calls: dict[Hashable, _PreparedCall] = {}


def invoke(
    describe: Describe,
    options: tuple[Any, ...],
    arrays: Sequence[Any],
    stream: Any = None,
    numbers: Mapping[str, float] = _NO_NUMBERS,
) -> Any:
    """Gives the arrays that were written: one, or a tuple."""
    try:
        key = (describe, options, *_libraries[type(arrays[0])].key(arrays))
        call = _calls[key]
    except (AttributeError, KeyError, RuntimeError, TypeError):  # Looking closer will say why.
        call = _remember(describe, options, arrays)
    return call.run(arrays, stream, numbers)


def forget_results() -> None:
    """Later calls read the database anew."""
    drop_shared_caches()
    _calls.clear()


def _remember(describe: Describe, options: tuple[Any, ...], arrays: Sequence[Any]) -> _PreparedCall:
    libraries = {library_of(array) for array in arrays if array is not None}
    if len(libraries) != 1:
        raise AutotuneError("give arrays, and all of them from one library")
    [library] = libraries
    views = [None if array is None else library.view(array) for array in arrays]
    if len({view.place for view in views if view}) > 1:
        raise AutotuneError("the arrays are on different devices")
    spec = describe(*views, *options)
    for view, operand in zip(views, spec.operands, strict=True):
        if view and operand and operand.is_written:
            _check_output(view, operand)
    if len(_calls) >= _MOST_REMEMBERED:
        _calls.clear()
    _libraries[type(arrays[0])] = library
    key = (describe, options, *library.key(arrays))
    return _calls.setdefault(key, _PreparedCall(spec, library, arrays, views))


def _check_output(view: View, operand: Operand) -> None:
    if view.shape != operand.shape:
        raise AutotuneError(f"the output must have the shape {operand.shape}, not {view.shape}")
    if not (view.is_dense() and view.is_writable):
        raise AutotuneError("the output must be writable, row-major, without gaps and not negated")
