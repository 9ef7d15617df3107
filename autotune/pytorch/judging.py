"""Whether a tuned kernel is known to beat PyTorch's own."""

import math
from functools import lru_cache

import torch

from autotune.catalog import built_in_operations
from autotune.core.errors import AutotuneError
from autotune.core.problem import Kind
from autotune.runtime.shelf import Shelf, on_forgetting, shared_shelves
from autotune.runtime.torch_routes import DIRECT, OPERATOR

HOST_US = {DIRECT: 12.0, OPERATOR: 50.0}
"""What a call costs the host beyond PyTorch's own, by how it is made. A kernel must save more."""
FURTHER_LAUNCH_US = 7.0
EXACT_MARGIN = 1.03
NEAR, NEAR_MARGIN = 4.0, 1.2
"""A winner this near stands for a shape that was not tuned, if it won by this much."""


@lru_cache(maxsize=4096)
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
    try:
        kind = built_in_operations()["matmul"].problem((m, n, k), dtype, layout, 1, epilogue).kind
    except AutotuneError:  # An empty matrix, or a type that we lack.
        return False
    return gains(shared_shelves("matmul", db).at((device.index, 0)), kind, (m, n, k), host_us)


def gains(shelf: Shelf, kind: Kind, shape: tuple[int, int, int], host_us: float) -> bool:
    decision = shelf.decide(kind, (*shape, 1), {})
    winner = decision.choice.winner
    if winner is None or winner["device"] != shelf.device.name:
        return False
    if host_us:  # In a graph, nothing costs the host anything.
        host_us += FURTHER_LAUNCH_US * (len(decision.choice.plan.steps) - 1)
    margin = EXACT_MARGIN if decision.distance == 1 else NEAR_MARGIN
    if decision.distance > NEAR or math.isnan(winner["peer_us"]):
        return False
    return bool(winner["peer_us"] >= margin * winner["time_us"] + host_us)


on_forgetting.append(is_worthwhile.cache_clear)
