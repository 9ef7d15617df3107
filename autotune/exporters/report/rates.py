"""Which rate says how good a result is: of arithmetic, or of memory."""

from collections.abc import Mapping
from typing import Any

from autotune.core.device import H100, KNOWN_DEVICES


def limiting_rate(record: Mapping[Any, Any]) -> tuple[float, str]:
    """The rate that is nearer its peak, and its unit. Unknown devices are judged like an H100."""
    device, tflops, gb_per_s = (record[name] for name in ("device", "tflops", "gb_per_s"))
    peaks = KNOWN_DEVICES.get(device, H100)
    peak_tflops = peaks.peak_tflops.get(record["dtype"], peaks.peak_tflops["float32"])
    if tflops / peak_tflops * (peaks.peak_gb_per_s or 0) <= gb_per_s:
        return gb_per_s, "GB/s"
    return (tflops, "TFLOP/s") if tflops >= 0.1 else (tflops * 1e3, "GFLOP/s")
