"""Whether a tuned kernel is known to beat PyTorch's own."""

import math
from functools import lru_cache

import torch

from autotune.codegen.catalog import built_in_operations
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind
from autotune.pytorch.routes import DIRECT, OPERATOR
from autotune.runtime.kernel_cache import KernelCache, shared_cache
from autotune.runtime.targets import gpu_at

HOST_US = {DIRECT: 12.0, OPERATOR: 50.0}
"""What a call costs the host beyond PyTorch's own, by how it is made. A kernel must save more."""
FURTHER_LAUNCH_US = 7.0
EXACT_MARGIN = 1.03
NEAR, NEAR_MARGIN = 4.0, 1.2
"""A winner this near stands for a shape that was not tuned, if it won by this much."""


def is_worthwhile(
    device: torch.device,
    dtype: str,
    layout: str,
    epilogue: str,
    m: int,
    n: int,
    k: int,
    host_us: float,
    db: str | None,
) -> bool:
    if device.type != "cuda":
        return False
    problem = (dtype, layout, epilogue, (m, n, k))
    return _is_worthwhile(shared_cache("matmul", db), device.index, *problem, host_us)


@lru_cache(maxsize=4096)  # Tuning replaces the kernel cache, so no answer outlives its results.
def _is_worthwhile(
    cache: KernelCache,
    ordinal: int,
    dtype: str,
    layout: str,
    epilogue: str,
    shape: tuple[int, int, int],
    host_us: float,
) -> bool:
    try:
        kind = built_in_operations()["matmul"].problem(shape, dtype, layout, 1, epilogue).kind
    except AutotuneError:  # An empty matrix, or a type that we lack.
        return False
    return gains(cache, gpu_at((ordinal, 0)).device, kind, shape, host_us)


def gains(
    cache: KernelCache, device: Device, kind: Kind, shape: tuple[int, int, int], host_us: float
) -> bool:
    decision = cache.kernels(device, kind).decide((*shape, 1), {})
    # A kernel that is expected to beat a near winner should gain what that one did.
    measured = decision if decision.distance <= NEAR else decision.displaced or decision
    winner = measured.choice.winner
    if winner is None or winner["device"] != device.name:
        return False
    if host_us:  # In a graph, nothing costs the host anything.
        host_us += FURTHER_LAUNCH_US * (len(decision.choice.plan.steps) - 1)
    margin = EXACT_MARGIN if measured.distance == 1 else NEAR_MARGIN
    if measured.distance > NEAR or math.isnan(winner["peer_us"]):
        return False
    return bool(winner["peer_us"] >= margin * winner["time_us"] + host_us)
