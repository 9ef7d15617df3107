"""PyTorch TunableOp's files, which list column-major BLAS calls.

Such a call computes the transposed product, so its operands, and its m and n, are ours swapped.
"""

import re
from collections.abc import Sequence

from autotune.core.errors import AutotuneError
from autotune.tuner.workloads.rows import Row, UnsupportedError

_OPERATOR = re.compile(r"(?P<kind>[a-z0-9]+)tunableop_(?P<types>.+)_(?P<letters>[ntc]{2})")
_SIZE = "[0-9]{1,30}"
_CALL = re.compile(
    rf"(?P<letters>[ntc]{{2}})_(?P<n>{_SIZE})_(?P<m>{_SIZE})_(?P<k>{_SIZE})"
    rf"(_b_(?P<batch>{_SIZE}))?(_ld_(?P<pitches>{_SIZE}_{_SIZE}_{_SIZE}))?"
    r"(_rw_(?P<rowwise>[01]))?(_bias_(?P<bias>\w+))?"
)
_KINDS = ("gemm", "gemmandbias", "gemmstridedbatched", "scaledgemm")
_DTYPES = ("float", "tf32", "double", "half", "bfloat16")
_SCALED_TYPES = "float8_e4m3fn_float8_e4m3fn_bfloat16"


def is_recorded(cells: Sequence[str]) -> bool:
    """Either cell of a call will do, so that a damaged first row is not taken for a title."""
    operator, call = _fields(cells)
    named = operator == "validator" or re.match(r"(scaled.?)?gemm.{0,20}tunable.?op", operator)
    return bool(call and named) or bool(_CALL.fullmatch(call))


def read_call(cells: Sequence[str]) -> Row | None:
    """None for a row of versions. A results file's solution and time are ignored."""
    operator_text, call_text = _fields(cells)
    if operator_text == "validator":
        return None
    operator, call = _OPERATOR.fullmatch(operator_text), _CALL.fullmatch(call_text)
    if operator and operator["kind"] not in _KINDS:
        raise UnsupportedError(f"there is no operation for {cells[0].partition('_')[0]}")
    if not operator or not call:
        raise AutotuneError(
            f"{','.join(cells[:2])[:120]!r} is not a call as TunableOp records it, "
            "such as GemmTunableOp_float_NN,nn_96_64_128_ld_96_128_96"
        )
    kind = operator["kind"]
    is_batched = kind == "gemmstridedbatched"
    if operator["letters"] != call["letters"] or is_batched != bool(call["batch"]):
        raise AutotuneError(f"{cells[1]!r} does not go with {cells[0]!r}")
    has_bias = kind == "gemmandbias" or call["bias"] not in (None, "none")
    steps = ["rowwise"] * (call["rowwise"] == "1") + ["bias"] * has_bias
    layout = call["letters"][::-1].replace("c", "t")  # Conjugating a real number changes nothing.
    read = {
        "op": "matmul",
        **{dim: call[dim] for dim in "mnk"},
        "dtype": _dtype(operator),
        "layout": layout,
        "batch": call["batch"] or "1",
        "epilogue": "+".join(steps) or "none",
    }
    dense = _is_dense(call, layout)
    return Row(read, [] if dense else ["rows are padded or strided there, and dense here"])


def _fields(cells: Sequence[str]) -> tuple[str, str]:
    operator, call, *_ = (*cells, "")
    return operator.lower(), call.lower()


def _dtype(operator: re.Match[str]) -> str:
    types = operator["types"]
    if operator["kind"] != "scaledgemm":
        if types not in _DTYPES:
            raise UnsupportedError(f"there is no dtype for {types!r}")
        return types
    if types != _SCALED_TYPES:
        raise UnsupportedError(f"a scaled product is from e4m3fn to bfloat16, unlike {types!r}")
    return "float8_e4m3"


def _is_dense(call: re.Match[str], layout: str) -> bool:
    if not call["pitches"]:
        return True
    m, n, k = (int(call[dim]) for dim in "mnk")
    a, b = (m, k) if layout[0] == "n" else (k, m), (k, n) if layout[1] == "n" else (n, k)
    stored = zip((b, a, (m, n)), map(int, call["pitches"].split("_")), strict=True)
    return all(pitch == cols or rows == 1 for (rows, cols), pitch in stored)
