"""A device as plain data, so that planning needs no GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
    peak_tflops: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Attainable arithmetic rates by dtype, where known."""
    peak_gb_per_s: float | None = None
    """Unknown for the CPU, for integrated GPUs, and for most cards as release 0.1.0 stored them."""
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


_H100_MEMORY_KHZ, _H100_BUS_BITS, _H100_GB_PER_S = 2_619_000, 5120, 3020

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
    peak_gb_per_s=_H100_GB_PER_S,
    launch_us=1.8,
)

# A floor that is too high ends a search early, so other memory gets more than Hopper's 90%.
_UNMEASURED_SHARE = 0.95


def with_peaks(device: Device, memory_khz: int, bus_bits: int) -> Device:
    """With the rates that follow from its memory's clock and width, and on Hopper from its SMs."""
    if memory_khz <= 0 or bus_bits <= 0:
        return device
    if device.arch != H100.arch:
        nominal_gb_per_s = 2 * memory_khz * bus_bits / 8 / 1e6
        return replace(device, peak_gb_per_s=round(_UNMEASURED_SHARE * nominal_gb_per_s))
    memory = memory_khz * bus_bits / (_H100_MEMORY_KHZ * _H100_BUS_BITS)
    sms = device.sm_count / H100.sm_count
    # Power limits a whole card's arithmetic. A MIG slice may get more from each SM.
    rates = {} if "MIG" in device.name else H100.peak_tflops
    return replace(
        device,
        peak_tflops={dtype: rate * sms for dtype, rate in rates.items()},
        peak_gb_per_s=round(memory * _H100_GB_PER_S),
        launch_us=H100.launch_us,
    )


H200 = with_peaks(
    replace(H100, name="NVIDIA H200", l2_bytes=60 * 2**20, memory_bytes=139 * 2**30),
    memory_khz=3_201_000,
    bus_bits=6016,
)

KNOWN_DEVICES = {device.name: device for device in (H100, H200)}
"""Those that can be named without being present."""
