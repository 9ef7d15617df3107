"""Element types, and the spellings that users give them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotune.core.errors import AutotuneError, unknown

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    ctype: str
    """The CUDA C++ type."""
    precision: int = 0
    """Significand bits, the implicit one included; 0 for integers."""
    header: str = ""
    """The CUDA header that declares `ctype`, if it needs one."""
    stored_as: str = ""
    """For a name that only permits other arithmetic, the type that its elements have in memory."""
    max_exponent: int = 0
    """Every finite value is below 2 to this power; 0 for integers."""

    @property
    def is_float(self) -> bool:
        return self.precision > 0

    @property
    def array_name(self) -> str:
        """What NumPy, CuPy and PyTorch call it."""
        return self.stored_as or self.name.replace("e4m3", "e4m3fn")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        # Importing ml_dtypes can take a second, so only those who need its types pay for it.
        module = "ml_dtypes" if self.name in ("bfloat16", "float8_e4m3") else "numpy"
        dtype: np.dtype[Any] = getattr(import_module(module), self.array_name)(0).dtype
        return dtype


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("int8", 1, "signed char"),
        DType("int16", 2, "short"),
        DType("int32", 4, "int"),
        DType("int64", 8, "long long"),
        DType("float8_e4m3", 1, "__nv_fp8_e4m3", 4, "cuda_fp8.h", max_exponent=9),
        DType("float16", 2, "__half", 11, "cuda_fp16.h", max_exponent=16),
        DType("bfloat16", 2, "__nv_bfloat16", 8, "cuda_bf16.h", max_exponent=128),
        DType("float32", 4, "float", 24, max_exponent=128),
        DType("tf32", 4, "float", 24, stored_as="float32", max_exponent=128),
        DType("float32x3", 4, "float", 24, stored_as="float32", max_exponent=128),
        DType("float64", 8, "double", 53, max_exponent=1024),
    )
}

_ALIASES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **dict.fromkeys(("f8", "fp8", "float8", "e4m3", "fp8_e4m3", "float8_e4m3fn"), "float8_e4m3"),
    **dict.fromkeys(("tfloat32", "tensorfloat32"), "tf32"),
    **dict.fromkeys(("f32x3", "fp32x3", "tf32x3", "3xtf32"), "float32x3"),
    "bf16": "bfloat16",
    "half": "float16",
    "float": "float32",
    "single": "float32",
    "double": "float64",
    "int": "int32",
}


def parse_dtype(text: str) -> DType:
    """Reads `bfloat16`, `BF16` or `torch.bfloat16` alike, as text or as a library's own object."""
    text = str(getattr(text, "__name__", text))
    spelling = text.strip().lower().rpartition(".")[2]
    name = _ALIASES.get(spelling, spelling)
    if name in ("int4", "uint4", "i4", "w4a16"):
        raise AutotuneError(
            "only a matmul's weights can be int4: give the activations' type, as in "
            "--dtype bfloat16 --layout nt --epilogue int4_128"
        )
    if name not in DTYPES:
        raise unknown("dtype", text, DTYPES)
    return DTYPES[name]
