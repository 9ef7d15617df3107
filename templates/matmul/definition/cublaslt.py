"""The baseline: cuBLASLt's first choice of algorithm, given a 32 MiB workspace."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import replace
from functools import cache, partial
from typing import Any

from autotune import Problem, Tensor, cdiv
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError
from autotune.core.symbolic import evaluate

from ..common.norm_pass import NORMED
from .epilogue import coefficients
from .input_steps import SCALE_BLOCK, has_norm, int4_group, is_blockwise, part_names, widths_of
from .operands import is_scaled, matrices, weights
from .scales import A_SCALE, B_SCALE
from .steps import BETA, BIAS, GELU, PRE_ACTIVATION, RELU, RESIDUAL, ROWWISE
from .unfused import REST, divide_steps, library_output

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
_DESC_BIAS, _DESC_AUX, _DESC_AUX_PITCH = 8, 11, 12
# Of our A and B, which are the library's B and A.
_DESC_SCALES, _DESC_SCALE_MODES = (18, 17), (32, 31)
_ROWWISE_MODES, _BLOCKWISE_MODES = (3, 3), (4, 5)
_EPILOGUE_DEFAULT, _EPILOGUE_AUX = 1, 128
# It always takes an alpha and a beta, so those need no flag.
_EPILOGUE_FLAGS = {RELU.name: 2, BIAS.name: 4, GELU.name: 32}
_PREF_MAX_WORKSPACE_BYTES, _PREF_C_AND_D_ALIGNMENTS = 1, (7, 8)
_NOT_SUPPORTED = 15
# The choice of algorithm depends on which pointers are set, and on their alignment.
_ALIGNMENT = 256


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


def _column_major(tensor: Tensor, cols: int = 0) -> c_void_p:
    """Of a matrix, or of so many of its columns."""
    *batch, rows, pitch = tensor.extents
    data_type = _DATA_TYPES[tensor.dtype.stored_as or tensor.dtype.name]
    sizes = c_uint64(cols or pitch), c_uint64(rows), c_int64(pitch)
    layout = _create("MatrixLayout", data_type, *sizes)
    if batch:
        _set("MatrixLayout", layout, _LAYOUT_BATCH_COUNT, c_int(batch[0]))
        _set("MatrixLayout", layout, _LAYOUT_BATCH_STRIDE, c_int64(rows * pitch))
    return layout


def _prepare(problem: Problem) -> list[Enqueue]:
    """One call for each weight. Each takes its first choice, or its second, and so on."""
    if problem.dtype.name == "int32" or int4_group(problem):
        return []
    if is_blockwise(problem) and cdiv(evaluate(problem.shape[2], {}), SCALE_BLOCK) % 4:
        raise PeerUnavailableError("it wants B's scales padded to a multiple of 4 along K")
    if ROWWISE.name in problem.steps and problem.is_batched:
        raise PeerUnavailableError("it has no row scales for a batch")
    if BETA.name in (rest := divide_steps(problem)[1]):  # The product would have overwritten C.
        raise PeerUnavailableError(f"it cannot fuse {rest[0]} before {BETA.name}")
    calls = [_prepare_call(problem, index) for index in range(len(weights(problem)))]

    def enqueue(rank: int, addresses: Addresses, stream: int) -> None:
        for choices in calls:
            choices[min(rank, len(choices) - 1)](addresses, stream)

    return [partial(enqueue, rank) for rank in range(max(map(len, calls)))]


def _prepare_call(problem: Problem, index: int) -> list[Enqueue]:
    """float8 is added into float32 as it goes, because fast accumulation is off by default."""
    steps, weight = divide_steps(problem)[0], weights(problem)[index]
    *earlier, width = (evaluate(size, {}) for size in widths_of(problem)[: index + 1])
    of_a, _, of_c = matrices(problem)
    whole = replace(of_c, shape=(*of_c.shape[:-1], problem.shape[1]))
    offset = sum(earlier) * whole.dtype.size
    # To a column-major library our matrices are their transposes, so it computes C' = B' A'.
    a, b, c = _column_major(of_a), _column_major(weight), _column_major(whole, width)
    compute_type, scale_type, number = _ARITHMETIC.get(problem.dtype.name, _FLOAT32_ARITHMETIC)
    product = _create("MatmulDesc", compute_type, _DATA_TYPES[scale_type])
    describe = partial(_set, "MatmulDesc", product)
    describe(_DESC_TRANSA, c_int(problem.layout[1] == "t"))
    describe(_DESC_TRANSB, c_int(problem.layout[0] == "t"))
    fused = sum(_EPILOGUE_FLAGS.get(step, 0) for step in steps)
    pointers = {}
    if problem.dtype.name == "float8_e4m3":
        of_b = B_SCALE if is_scaled(problem) else part_names(B_SCALE, index + 1)[index]
        pointers = dict(zip((A_SCALE, of_b), _DESC_SCALES, strict=True))
    if is_blockwise(problem) or ROWWISE.name in steps:
        modes = _BLOCKWISE_MODES if is_blockwise(problem) else _ROWWISE_MODES
        for attribute, mode in zip(_DESC_SCALE_MODES, modes, strict=True):
            describe(attribute, c_int(mode))
    if BIAS.name in steps:
        pointers[part_names(BIAS.name, index + 1)[index]] = _DESC_BIAS
    if PRE_ACTIVATION.name in steps[:-1]:
        fused += _EPILOGUE_AUX
        pointers[PRE_ACTIVATION.name] = _DESC_AUX
        describe(_DESC_AUX_PITCH, c_int64(width))
    describe(_DESC_EPILOGUE, c_int(fused or _EPILOGUE_DEFAULT))
    for attribute in pointers.values():
        describe(attribute, c_void_p(_ALIGNMENT))

    choices = _choices(product, (b, a, c, c), math.gcd(_ALIGNMENT, offset))
    adds_residual = RESIDUAL.name in steps
    alpha = number(coefficients(problem).get("alpha", 1))
    beta = number(coefficients(problem).get("beta", int(adds_residual)))
    source, target = NORMED if has_norm(problem) else "a", library_output(problem)
    addend = RESIDUAL.name if adds_residual else "c" if BETA.name in steps else target

    def enqueue(choice: _Heuristic, addresses: Addresses, stream: int) -> None:
        at = {name: c_void_p(address) for name, address in addresses.items()}
        for name, attribute in pointers.items():
            describe(attribute, at[name])
        _call(
            "Matmul",
            *(_handle(), product, byref(alpha), at[weight.name], b, at[source], a, byref(beta)),
            *(c_void_p(addresses[addend] + offset), c, c_void_p(addresses[target] + offset), c),
            *(byref(choice), at["workspace"], c_size_t(WORKSPACE_BYTES), c_void_p(stream)),
        )

    return [partial(enqueue, choice) for choice in choices]


def _choices(product: c_void_p, layouts: Sequence[c_void_p], c_alignment: int) -> list[_Heuristic]:
    preference = _create("MatmulPreference")
    _set("MatmulPreference", preference, _PREF_MAX_WORKSPACE_BYTES, c_size_t(WORKSPACE_BYTES))
    for attribute in _PREF_C_AND_D_ALIGNMENTS:
        _set("MatmulPreference", preference, attribute, c_int(c_alignment))
    choices, found = (_Heuristic * CANDIDATES)(), c_int()
    _call(
        "MatmulAlgoGetHeuristic",
        *(_handle(), product, *layouts, preference, CANDIDATES, choices, byref(found)),
    )
    if not found.value:
        raise PeerUnavailableError("it has no algorithm for this shape")
    return choices[: found.value]


CUBLASLT = LibraryPeer("cublas", _prepare, WORKSPACE_BYTES, REST)
