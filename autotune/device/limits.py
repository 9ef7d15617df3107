"""Which problems are too large for a device."""

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.device.measurement.arena import arena_bytes
from autotune.device.measurement.datasets import dataset_bytes

CPU_MAX_FLOPS, CPU_MAX_BYTES = 2**31, 2**28


def check_size(operation: Operation, problem: Problem, device: Device) -> None:
    flops, moved = operation.work(problem)
    if device.is_cpu and (flops > CPU_MAX_FLOPS or moved > CPU_MAX_BYTES):
        raise AutotuneError(
            f"{problem} is too large for the CPU device, which takes up to {CPU_MAX_FLOPS:,} "
            f"arithmetic operations and {CPU_MAX_BYTES >> 20} MiB of tensors"
        )
    needed = dataset_bytes(operation, problem) + arena_bytes(operation, problem, device)
    if needed > device.memory_bytes:
        raise AutotuneError(
            f"{problem} is too large: with its reference it needs {needed / 2**30:,.1f} GiB, and "
            f"{device.name} has {device.memory_bytes / 2**30:.1f} GiB"
        )
