"""The baseline: cuBLASLt's first choice of algorithm, given a 32 MiB workspace."""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import replace
from functools import cache, partial
from typing import Any

from autotune import Problem, Tensor
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError

from .epilogue import coefficients
from .operands import matrices, tensors
from .steps import BETA, BIAS, GELU, RELU, RESIDUAL
from .unfused import REST, divide_steps

WORKSPACE_BYTES = 32 * 2**20
CANDIDATES = 8

# Values from library_types.h, cublas_api.h and cublasLt.h.
_DATA_TYPES = {
    **{"float32": 0, "float64": 1, "float16": 2, "int8": 3},
    **{"int32": 10, "bfloat16": 14, "float8_e4m3": 28},
}
# The compute type, and the type of alpha and beta; every other dtype is added in float32.
_ARITHMETIC: dict[str, tuple[int, str, Any]] = {
    "tf32": (77, "float32", c_float),
    "float64": (70, "float64", c_double),
    "int8": (72, "int32", c_int),
}
_FLOAT32_ARITHMETIC = (68, "float32", c_float)
_LAYOUT_BATCH_COUNT, _LAYOUT_BATCH_STRIDE = 5, 6
_DESC_TRANSA, _DESC_TRANSB, _DESC_EPILOGUE = 3, 4, 7
_DESC_POINTERS = {"bias": 8, "b_scale": 17, "a_scale": 18}
_EPILOGUE_DEFAULT = 1
# It always takes an alpha and a beta, so those need no flag.
_EPILOGUE_FLAGS = {RELU.name: 2, BIAS.name: 4, GELU.name: 32}
_PREF_MAX_WORKSPACE_BYTES = 1
_NOT_SUPPORTED = 15
# The choice of algorithm depends on which pointers are set, and on their alignment.
_SOME_ALIGNED_ADDRESS = 256


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError as error:
        raise PeerUnavailableError("libcublasLt was not found; see `autotune doctor`") from error


def _call(function: str, *args: object) -> None:
    status = getattr(_library(), f"cublasLt{function}")(*args)
    if status == _NOT_SUPPORTED:
        raise PeerUnavailableError("it does not take this problem")
    if status:
        raise PeerUnavailableError(f"cublasLt{function} returned status {status}")


def _create(kind: str, *args: object) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", byref(handle), *args)
    return handle


@cache
def _handle() -> c_void_p:
    return _create("")


def _set(kind: str, handle: c_void_p, attribute: int, value: Any) -> None:
    _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


def _column_major(tensor: Tensor) -> c_void_p:
    *batch, rows, cols = tensor.extents
    data_type = _DATA_TYPES[tensor.dtype.stored_as or tensor.dtype.name]
    layout = _create("MatrixLayout", data_type, c_uint64(cols), c_uint64(rows), c_int64(cols))
    if batch:
        _set("MatrixLayout", layout, _LAYOUT_BATCH_COUNT, c_int(batch[0]))
        _set("MatrixLayout", layout, _LAYOUT_BATCH_STRIDE, c_int64(rows * cols))
    return layout


def _prepare(problem: Problem) -> list[Enqueue]:
    """float8 is added into float32 as it goes, because fast accumulation is off by default."""
    if problem.dtype.name == "int32":
        return []
    steps, rest = divide_steps(problem)
    if BETA.name in rest:  # The product would have overwritten C by then.
        raise PeerUnavailableError(f"it cannot fuse {rest[0]} before {BETA.name}")
    problem, adds_residual = replace(problem, epilogue="+".join(steps)), RESIDUAL.name in steps
    # To a column-major library our matrices are their transposes, so it computes C' = B' A'.
    a, b, c = map(_column_major, matrices(problem))
    compute_type, scale_type, number = _ARITHMETIC.get(problem.dtype.name, _FLOAT32_ARITHMETIC)
    product = _create("MatmulDesc", compute_type, _DATA_TYPES[scale_type])
    describe = partial(_set, "MatmulDesc", product)
    describe(_DESC_TRANSA, c_int(problem.layout[1] == "t"))
    describe(_DESC_TRANSB, c_int(problem.layout[0] == "t"))
    fused = sum(_EPILOGUE_FLAGS.get(step, 0) for step in steps)
    describe(_DESC_EPILOGUE, c_int(fused or _EPILOGUE_DEFAULT))
    pointers = [tensor.name for tensor in tensors(problem) if tensor.name in _DESC_POINTERS]
    for name in pointers:
        describe(_DESC_POINTERS[name], c_void_p(_SOME_ALIGNED_ADDRESS))

    preference, limit = _create("MatmulPreference"), c_size_t(WORKSPACE_BYTES)
    _set("MatmulPreference", preference, _PREF_MAX_WORKSPACE_BYTES, limit)
    choices, found = (_Heuristic * CANDIDATES)(), c_int()
    _call(
        "MatmulAlgoGetHeuristic",
        *(_handle(), product, b, a, c, c, preference, CANDIDATES, choices, byref(found)),
    )
    if not found.value:
        raise PeerUnavailableError("it has no algorithm for this shape")
    alpha = number(coefficients(problem).get("alpha", 1))
    beta = number(coefficients(problem).get("beta", int(adds_residual)))

    def enqueue(choice: _Heuristic, addresses: Addresses, stream: int) -> None:
        at = {name: c_void_p(address) for name, address in addresses.items()}
        for name in pointers:
            describe(_DESC_POINTERS[name], at[name])
        _call(
            "Matmul",
            *(_handle(), product, byref(alpha), at["b"], b, at["a"], a, byref(beta)),
            *(at["residual" if adds_residual else "c"], c, at["c"], c),
            *(byref(choice), at["workspace"], limit, c_void_p(stream)),
        )

    return [partial(enqueue, choice) for choice in choices[: found.value]]


CUBLASLT = LibraryPeer("cublas", _prepare, WORKSPACE_BYTES, REST)
