"""A CUDA kernel autotuner that proves every variant right before it times it.

What this module exports is the whole public API: calls that tune and look up, calls that run the
winners, their errors, and the vocabulary of a file of families or steps.
"""

from autotune.api import (
    explain,
    export,
    grouped_linear,
    linear,
    load,
    matmul,
    quantize,
    query,
    replace_linears,
    transpose,
    tune,
    tune_model,
    warmup,
)
from autotune.core.device import Device
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.family import Family, Restriction
from autotune.core.operation import Operation, Tensor
from autotune.core.plan import (
    Config,
    CopyToSymbol,
    Launch,
    Memset,
    Plan,
    TensorMap,
    address,
    require,
)
from autotune.core.problem import Problem
from autotune.core.step import Coefficient, Step, StepTensor
from autotune.core.symbolic import cdiv, minimum, select
from autotune.core.tolerance import Tolerance
from autotune.runtime.int4 import Int4Weight, pack_int4

__all__ = [
    "DTYPES",
    "AutotuneError",
    "Coefficient",
    "Config",
    "CopyToSymbol",
    "Device",
    "Family",
    "Int4Weight",
    "Launch",
    "Memset",
    "NoResultError",
    "Operation",
    "Plan",
    "Problem",
    "Restriction",
    "Step",
    "StepTensor",
    "Tensor",
    "TensorMap",
    "Tolerance",
    "address",
    "cdiv",
    "explain",
    "export",
    "grouped_linear",
    "linear",
    "load",
    "matmul",
    "minimum",
    "pack_int4",
    "quantize",
    "query",
    "replace_linears",
    "require",
    "select",
    "transpose",
    "tune",
    "tune_model",
    "warmup",
]
