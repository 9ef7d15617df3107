"""The baseline: cuBLASLt's first choice of algorithm, given a 32 MiB workspace."""

import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial

from autotune.model.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError, Tensor
from autotune.model.problem import Problem

from .operands import tensors

WORKSPACE_BYTES = 32 * 2**20
CANDIDATES = 8

# Values from library_types.h, cublas_api.h and cublasLt.h.
_DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_COMPUTE_32F = 68
_DESC_TRANSA, _DESC_TRANSB = 3, 4
_PREF_MAX_WORKSPACE_BYTES = 1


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
    if status := getattr(_library(), f"cublasLt{function}")(*args):
        raise PeerUnavailableError(f"cublasLt{function} returned status {status}")


def _create(kind: str, *args: object) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", byref(handle), *args)
    return handle


@cache
def _handle() -> c_void_p:
    return _create("")


def _column_major(tensor: Tensor) -> c_void_p:
    rows, cols = tensor.extents
    data_type = _DATA_TYPES[tensor.dtype.name]
    return _create("MatrixLayout", data_type, c_uint64(cols), c_uint64(rows), c_int64(cols))


def _prepare(problem: Problem) -> list[Enqueue]:
    if problem.dtype.name not in _DATA_TYPES:
        raise PeerUnavailableError(f"it has no {problem.dtype.name} matmul")
    # To a column-major library our matrices are their transposes, so it computes C' = B' A'.
    a, b, c = map(_column_major, tensors(problem))
    product = _create("MatmulDesc", _COMPUTE_32F, _DATA_TYPES["float32"])
    for attribute, letter in ((_DESC_TRANSA, problem.layout[1]), (_DESC_TRANSB, problem.layout[0])):
        transposed = c_int(letter == "t")
        _call("MatmulDescSetAttribute", product, attribute, byref(transposed), c_size_t(4))
    preference, limit = _create("MatmulPreference"), c_size_t(WORKSPACE_BYTES)
    _call(
        "MatmulPreferenceSetAttribute",
        *(preference, _PREF_MAX_WORKSPACE_BYTES, byref(limit), c_size_t(8)),
    )
    choices, found = (_Heuristic * CANDIDATES)(), c_int()
    _call(
        "MatmulAlgoGetHeuristic",
        *(_handle(), product, b, a, c, c, preference, CANDIDATES, choices, byref(found)),
    )
    if not found.value:
        raise PeerUnavailableError("it has no algorithm for this shape")
    alpha, beta = c_float(1), c_float(0)

    def enqueue(choice: _Heuristic, addresses: Addresses, stream: int) -> None:
        at = {name: c_void_p(address) for name, address in addresses.items()}
        _call(
            "Matmul",
            *(_handle(), product, byref(alpha), at["b"], b, at["a"], a, byref(beta)),
            *(at["c"], c, at["c"], c, byref(choice), at["workspace"], limit, c_void_p(stream)),
        )

    return [partial(enqueue, choice) for choice in choices[: found.value]]


CUBLASLT = LibraryPeer("cublas", _prepare, WORKSPACE_BYTES)
