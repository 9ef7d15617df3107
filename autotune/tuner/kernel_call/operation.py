"""The operation of a kernel that comes with its arguments."""

import hashlib
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from autotune.codegen.catalog import built_in_operations
from autotune.core.dtypes import DTYPES, DType
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation, Tensor
from autotune.core.tolerance import Tolerance
from autotune.core.trial import Variant
from autotune.tuner.kernel_call.call import DIMS, Arrays, KernelCall

_BY_ARRAY_NAME = {dtype.array_name: dtype for dtype in DTYPES.values() if not dtype.stored_as}
_MOST_SAMPLED = 2**16


def operation_of_call(
    call: KernelCall, written: Collection[str], expected: Arrays, caveat: str = ""
) -> Operation:
    """Its functions are pickled for the worker, so they refer to the arrays and not to `call`."""
    inputs = {name: as_elements(array) for name, array in call.arrays.items()}
    # A kernel may rely on what an output holds at first, as when it adds to zeros.
    tensors = [
        Tensor(name, array.shape, _dtype(array), "inout" if name in written else "in")
        for name, array in inputs.items()
    ]
    wanted = {} if call.verify else {n: _like(n, x, call.arrays[n]) for n, x in expected.items()}
    bounds = {name: call.tolerance or _tolerance_for(array) for name, array in wanted.items()}
    tolerance, on_host = next(iter(bounds.values()), Tolerance()), None
    if call.verify:
        on_host = partial(_verdict_of, call.verify, call.arrays)
    elif not _device_can_compare(written, wanted, bounds):
        on_host = partial(_first_difference, wanted, bounds)
    return Operation(
        name=call.name + "_kernel" * (call.name.lower() in built_in_operations()),
        dims=DIMS[: len(call.shape)],
        dtypes=[tensors[0].dtype.name],
        tensors=lambda problem: tensors,
        inputs=lambda problem, random: inputs,
        reference=lambda problem, /, **_: wanted,
        tolerance=lambda problem: tolerance,
        check_outputs=on_host,
        caveat=caveat,
    )


def definition_of_call(call: KernelCall, default: Variant) -> str:
    """A hash of all that decides whether a result is right."""
    if call.verify:  # Nothing tells whether it still judges as it did.
        return uuid4().hex
    # A file's edits are seen when it is read again. A text's would not be.
    text = "" if isinstance(call.source, Path) else default.recipe.template
    stand_in = "" if call.answers else default.identity
    hashed = hashlib.sha256(
        repr((call.args, call.symbols, call.tolerance, text, stand_in)).encode()
    )
    for name, array in (*call.arrays.items(), *call.answers.items()):
        hashed.update(repr((name, array.dtype, array.shape)).encode())
        hashed.update(array.ravel().view(np.uint8).data)
    return hashed.hexdigest()[:32]


def as_elements(array: NDArray[Any]) -> NDArray[Any]:
    """The same memory, in a type that tensors have."""
    dtype = array.dtype
    if dtype.hasobject or not dtype.isnative:
        raise AutotuneError(f"a kernel cannot take an array of {dtype}")
    if dtype.name in _BY_ARRAY_NAME:
        return array
    members = {dtype[name].base for name in dtype.names or ()} or {array.real.dtype}
    member = members.pop()
    if members or member.name not in _BY_ARRAY_NAME:
        member = np.dtype(f"int{8 * math.gcd(dtype.itemsize, 8)}")
    return array.view(member)


def _dtype(elements: NDArray[Any]) -> DType:
    return _BY_ARRAY_NAME[elements.dtype.name]


def _like(name: str, answer: NDArray[Any], array: NDArray[Any]) -> NDArray[Any]:
    """An answer for floats keeps any further precision that it has."""
    is_wider = array.dtype.kind == "f" and answer.dtype == np.float64
    with np.errstate(all="ignore"):
        same = np.ascontiguousarray(answer, None if is_wider else array.dtype)
    if array.dtype.kind in "iub" and not np.array_equal(same.ravel(), answer.ravel()):
        raise AutotuneError(f"the answer for {name} has values that {array.dtype} cannot hold")
    return as_elements(same.reshape(array.shape))


def _device_can_compare(
    written: Collection[str], wanted: Arrays, bounds: Mapping[str, Tolerance]
) -> bool:
    """It compares every output, within one bound, and NaN never passes."""
    has_nan = any(np.isnan(array).any() for array in wanted.values())
    return wanted.keys() == set(written) and len(set(bounds.values())) <= 1 and not has_nan


def _verdict_of(verify: Callable[[Arrays], bool], arrays: Arrays, outputs: Arrays) -> str:
    own = {n: np.ndarray(arrays[n].shape, arrays[n].dtype, x) for n, x in outputs.items()}
    return "" if verify(own) else "verify() rejects its output"


def _tolerance_for(output: NDArray[Any]) -> Tolerance:
    """Configs may add in other orders, so the better half of the digits must agree."""
    if not (precision := _dtype(output).precision):
        return Tolerance()
    sizes = np.abs(output[np.isfinite(output) & (output != 0)])
    sample = sizes[:: 1 + sizes.size // _MOST_SAMPLED].astype(np.float64)
    bound = 2.0 ** -(precision // 2 + 1)
    return Tolerance(bound, bound * float(np.median(sample)) if sample.size else 0.0)


def _first_difference(wanted: Arrays, bounds: Mapping[str, Tolerance], outputs: Arrays) -> str:
    for name, want in wanted.items():
        got, bound = outputs[name], bounds[name]
        if _dtype(got).is_float:
            got, want = got.astype(np.float64), want.astype(np.float64)
            wrong = ~np.isclose(got, want, bound.relative, bound.absolute, equal_nan=True)
        else:
            wrong = got != want
        if count := np.count_nonzero(wrong):
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            place = f"{name}[{', '.join(map(str, index))}]"
            return f"{place} is {got[index]}, expected {want[index]}; {count} elements differ"
    return ""
