"""The operation of a kernel that comes with its arguments."""

import hashlib
import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from autotune.codegen.catalog import built_in_operations
from autotune.core.dtypes import DTYPES, DType
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation, Tensor
from autotune.core.tolerance import Tolerance
from autotune.tuner.kernel_call.call import Arrays, KernelCall

_DIMS = ("size_x", "size_y", "size_z")
_BY_ARRAY_NAME = {dtype.array_name: dtype for dtype in DTYPES.values() if not dtype.stored_as}
_MOST_SAMPLED = 2**16


def operation_of_call(
    call: KernelCall, written: Collection[str], expected: Arrays, caveat: str = ""
) -> Operation:
    """Its functions are pickled for the worker, so they refer to the arrays and not to `call`."""
    arrays, verify = call.arrays, call.verify
    inputs = {name: as_elements(array) for name, array in arrays.items()}
    # A kernel may rely on what an output holds at first, as when it adds to zeros.
    tensors = [
        Tensor(name, array.shape, _dtype(array), "inout" if name in written else "in")
        for name, array in inputs.items()
    ]
    wanted = (
        {} if verify else {name: _like(array, arrays[name]) for name, array in expected.items()}
    )
    bounds = {name: call.tolerance or _tolerance_for(array) for name, array in wanted.items()}
    tolerance, *others = {(b.relative, b.absolute): b for b in bounds.values()}.values() or [
        Tolerance()
    ]
    has_nan = any(np.isnan(array).any() for array in wanted.values())

    def verified(outputs: Arrays) -> str:
        assert verify
        own = {
            n: x.ravel().view(arrays[n].dtype).reshape(arrays[n].shape) for n, x in outputs.items()
        }
        return "" if verify(own) else "verify() rejects its output"

    is_plain = wanted.keys() == set(written) and not (others or has_nan)
    compared = None if is_plain else partial(_first_difference, wanted, bounds)
    name = call.name + "_kernel" * (call.name.lower() in built_in_operations())
    return Operation(
        name=name,
        dims=_DIMS[: len(call.shape)],
        dtypes=[tensors[0].dtype.name],
        tensors=lambda problem: tensors,
        inputs=lambda problem, random: inputs,
        reference=lambda problem, /, **_: wanted,
        tolerance=lambda problem: tolerance,
        check_outputs=verified if verify else compared,
        caveat=caveat,
    )


def definition_of_call(call: KernelCall, stand_in: str) -> str:
    """A hash of all that decides whether a result is right."""
    hashed = hashlib.sha256(repr((call.args, call.symbols, call.tolerance, stand_in)).encode())
    hashed.update(cloudpickle.dumps(call.verify))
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


def _like(answer: NDArray[Any], array: NDArray[Any]) -> NDArray[Any]:
    """An answer for floats keeps any further precision that it has."""
    is_wider = array.dtype.kind == "f" and answer.dtype == np.float64
    same = np.ascontiguousarray(answer, None if is_wider else array.dtype)
    return as_elements(same.reshape(array.shape))


def _tolerance_for(output: NDArray[Any]) -> Tolerance:
    """Configs may add in other orders, so the better half of the digits must agree."""
    if not (precision := _dtype(output).precision):
        return Tolerance(relative=2**-53)  # Integers are compared exactly, whatever it says.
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
