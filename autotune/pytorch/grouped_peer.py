"""How long `torch._grouped_mm` takes. Tuning cannot time it, as it does cuBLAS."""

import math

from autotune.core.device import KNOWN_DEVICES, Device
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate

# Fitted to five shapes on an H100, from 64 to 32768 rows and 8 to 128 experts: each within 7%.
_OVER_THE_LIMITS, _FIXED_US = 1.08, 8.0


def grouped_mm_us(device: Device, problem: Problem) -> float | None:
    """For the product alone, with rows that fall on the experts at random, as they do in tuning."""
    dtype = problem.dtype
    if device.name not in KNOWN_DEVICES or dtype.name != "bfloat16" or not device.peak_gb_per_s:
        return None
    m, n, k, experts = (evaluate(size, {}) for size in (*problem.shape, problem.batch))
    in_use: float = experts * (1 - (1 - 1 / experts) ** m)
    memory_us = (in_use * n * k + m * (n + k)) * dtype.size / device.peak_gb_per_s / 1e3
    arithmetic_us = 2 * m * n * k / device.peak_tflops[dtype.name] / 1e6
    return _OVER_THE_LIMITS * math.hypot(memory_us, arithmetic_us) + _FIXED_US
