"""A device as plain data, so that planning needs no GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# The same on every supported GPU, and enforced on the CPU device too.
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_STATIC_SHARED = 48 * 1024
ALIGNMENT = 256
"""What `cudaMalloc` guarantees."""


@dataclass(frozen=True)
class Device:
    name: str
    arch: str
    """`sm_90`, or `cpu`."""
    sm_count: int
    shared_bytes: int
    """The most shared memory that one block may ask for."""
    l2_bytes: int
    memory_bytes: int
    peak_tflops: Mapping[str, float] = field(default_factory=dict)
    """Attainable arithmetic rates by dtype, where known."""
    peak_gb_per_s: float | None = None
    launch_us: float = 0.0

    @property
    def is_cpu(self) -> bool:
        return self.arch == "cpu"

    @property
    def generation(self) -> int:
        """The compute capability as a number: 90 for `sm_90`, and 0 for the CPU."""
        return 0 if self.is_cpu else int(self.arch.removeprefix("sm_"))

    def floor_us(self, dtype: str, flops: int, bytes_moved: int) -> float | None:
        """An estimate of the least time that the work can take, if the peak rates are known."""
        if self.peak_gb_per_s is None or (flops and dtype not in self.peak_tflops):
            return None
        arithmetic_us = flops / self.peak_tflops[dtype] / 1e6 if flops else 0.0
        return max(arithmetic_us, bytes_moved / self.peak_gb_per_s / 1e3) + self.launch_us


H100 = Device(
    name="NVIDIA H100 80GB HBM3",
    arch="sm_90",
    sm_count=132,
    shared_bytes=227 * 1024,
    l2_bytes=50 * 2**20,
    memory_bytes=79 * 2**30,
    peak_tflops={
        **dict.fromkeys(("float8_e4m3", "int8"), 1620),
        **dict.fromkeys(("bfloat16", "float16"), 810),
        **{"tf32": 410, "float32x3": 410 / 3, "float32": 60, "float64": 64, "int32": 1620 / 10},
    },
    peak_gb_per_s=3020,
    launch_us=1.8,
)

KNOWN_DEVICES = {H100.name: H100}
