"""A CUDA kernel autotuner that proves every variant right before it times it.

What this module exports is the whole public API: calls that tune and look up, calls that run the
winners, their errors, and the vocabulary of a family file.
"""

from autotune.api import export, query, tune
from autotune.calls import linear, load, matmul, replace_linears, transpose, warmup
from autotune.errors import AutotuneError, NoResultError
from autotune.model.device import Device
from autotune.model.dtypes import DTYPES
from autotune.model.family import Family
from autotune.model.operation import Operation, Tensor
from autotune.model.plan import Config, Launch, Memset, Plan, TensorMap, address, require
from autotune.model.problem import Problem
from autotune.model.symbolic import cdiv, minimum, select
from autotune.model.tolerance import Tolerance

__all__ = [
    "DTYPES",
    "AutotuneError",
    "Config",
    "Device",
    "Family",
    "Launch",
    "Memset",
    "NoResultError",
    "Operation",
    "Plan",
    "Problem",
    "Tensor",
    "TensorMap",
    "Tolerance",
    "address",
    "cdiv",
    "export",
    "linear",
    "load",
    "matmul",
    "minimum",
    "query",
    "replace_linears",
    "require",
    "select",
    "transpose",
    "tune",
    "warmup",
]
