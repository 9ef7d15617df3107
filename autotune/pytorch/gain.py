"""How a tuned kernel compares with what PyTorch would run instead."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch

from autotune.codegen.catalog import built_in_operations
from autotune.core.device import KNOWN_DEVICES, Device
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.core.operation import Operation
from autotune.core.problem import Problem, parse_shape
from autotune.core.symbolic import evaluate
from autotune.pytorch.grouped_peer import grouped_mm_us
from autotune.pytorch.routes import DIRECT, OPERATOR
from autotune.runtime.dispatcher import Decision, Dispatcher
from autotune.runtime.kernel_cache import KernelCache, shared_cache
from autotune.runtime.linear_arguments import GROUPED, RMS_NORM, part_names
from autotune.runtime.scales import BLOCKWISE, FLOAT8, ROWWISE
from autotune.runtime.targets import gpu_at

HOST_US = {DIRECT: 1.0, OPERATOR: 20.0}
"""What a call costs the host beyond PyTorch's own, by how it is made. A kernel must save more."""
FURTHER_LAUNCH_US = 7.0
MARGIN = 1.02
NEAR, NEAR_MARGIN = 4.0, 1.2
"""A winner this near stands for a shape that was not tuned, if it won by this much."""

# On untuned shapes cuBLAS takes 1.1 times as long as we do or more, but with many rows it can win.
_FEW_ROWS, _PEER_WITH_FEW_ROWS, _PEER_OTHERWISE, _PEER_WITH_A_TRANSPOSED = 1024, 1.05, 1.0, 0.97
_ESTIMATED_UNIT, _ESTIMATED_LEAST = 64, 256
"""That was measured where N and K are multiples of the one, and at least the other."""
# cuBLAS has no Hopper kernel for rows that are not a multiple of 16 bytes long. From this many
# multiply-adds on, it has taken about 3 to 6 times as long as we do.
_LEAST_UNALIGNED, _PEER_UNALIGNED = 2**29, 2.0
_SMALL_KERNEL_US = 1.2
_FUSED_BY_CUBLAS = {"relu", "gelu"}
"""A winner's baseline has these in its product, where PyTorch runs another kernel to read that."""


class Comparison(NamedTuple):
    kernel: str
    time_us: float
    peer_us: float
    basis: str
    launches: int

    @property
    def wins(self) -> bool:
        return self.peer_us >= MARGIN * self.time_us


def dtype_name(stored: torch.dtype) -> str:
    """Where PyTorch may round float32 to tf32, so may we; otherwise we would be the slower."""
    rounds = stored is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if rounds else str(stored).removeprefix("torch.")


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
        problem = built_in_operations()["matmul"].problem(shape, dtype, layout, 1, epilogue)
    except AutotuneError:  # An empty matrix, or a type that we lack.
        return False
    return gains(cache, gpu_at((ordinal, 0)).device, problem, host_us)


def gains(cache: KernelCache, device: Device, problem: Problem, host_us: float) -> bool:
    if (found := compare(cache, device, problem)) is None:
        return False
    if host_us:  # In a graph, nothing costs the host anything.
        host_us += FURTHER_LAUNCH_US * (found.launches - 1)
    return found._replace(peer_us=found.peer_us - host_us).wins


@lru_cache(maxsize=4096)  # Every layer of a model asks about the same few problems.
def compare(cache: KernelCache, device: Device, problem: Problem) -> Comparison | None:
    """By this problem's own winner, an estimate, or a near winner, if there is one of those."""
    kernels = cache.kernels(device, problem.kind)
    sizes = tuple(cache.tunable.operation.sizes(problem).values())
    decision = kernels.decide(sizes, {})
    kernel, launches = decision.choice.family, len(decision.choice.plan.steps)
    if decision.distance == 1 and (times := _measured(cache, decision, device, problem)):
        basis = "ours measured" if problem.op == GROUPED else "measured"
        return Comparison(kernel, *times, basis, launches)
    times = _estimated(cache, device, problem, sizes, decision)
    estimated = Comparison(kernel, *times, "estimated", launches) if times else None
    if estimated and estimated.wins:
        return estimated
    # A kernel that is expected to beat a near winner should gain what that one did.
    near = decision if decision.distance <= NEAR else decision.displaced or decision
    winner, of_near = near.choice.winner, _measured(cache, near, device, problem)
    is_alike = winner and winner["epilogue"] == problem.epilogue and near.distance <= NEAR
    if winner and is_alike and of_near and of_near[1] >= NEAR_MARGIN * of_near[0]:
        return Comparison(kernel, *of_near, f"measured at {winner['shape']}", launches)
    return estimated


def pass_us(device: Device, nbytes: int) -> float:
    """The least that moving these bytes adds to a kernel."""
    return nbytes / (1e3 * device.peak_gb_per_s) if device.peak_gb_per_s else 0.0


def _measured(
    cache: KernelCache, decision: Decision, device: Device, asked: Problem
) -> tuple[float, float] | None:
    winner = decision.choice.winner
    if winner is None or winner["device"] != device.name:
        return None
    if asked.op == GROUPED:
        tuned = replace(asked, shape=parse_shape(winner["shape"]), batch=int(winner["batch"]))
        return _beside_grouped_mm(winner["time_us"], cache.tunable.operation, device, tuned)
    if math.isnan(peer_us := winner["peer_us"]):
        return None
    if (
        _FUSED_BY_CUBLAS & set(winner["epilogue"].split("+"))
        and "elementwise" not in winner["peer"]
    ):
        m, n, _ = parse_shape(winner["shape"])
        peer_us += _SMALL_KERNEL_US + pass_us(device, m * n * DTYPES[winner["dtype"]].size)
    return winner["time_us"], peer_us


def _estimated(
    cache: KernelCache, device: Device, problem: Problem, sizes: tuple[int, ...], decision: Decision
) -> tuple[float, float] | None:
    """PyTorch runs a plain product for each weight, and small kernels for the steps."""
    m, n, k, _ = sizes
    operation, dispatcher = cache.tunable.operation, cache.kernels(device, problem.kind).dispatcher
    if problem.op == GROUPED:
        ours = _best_estimate(dispatcher, sizes, decision)
        return _beside_grouped_mm(ours, operation, device, problem) if ours < math.inf else None
    tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
    weights = [tensors[name] for name in part_names("b") if name in tensors]
    widths = [math.prod(weight.extents) // k for weight in weights]
    unaligned = [t for t in (tensors["a"], *weights) if t.extents[-1] * t.dtype.size % 16]
    is_unaligned = bool(unaligned) or n * problem.dtype.size % 16 != 0
    if is_unaligned:
        is_known = min(m, n, k) >= _ESTIMATED_LEAST and m * n * k >= _LEAST_UNALIGNED
    else:
        is_known = all(x % _ESTIMATED_UNIT == 0 and x >= _ESTIMATED_LEAST for x in (n, k))
    if device.name not in KNOWN_DEVICES or problem.is_batched or not is_known:
        return None
    scaling = "".join({ROWWISE, BLOCKWISE}.intersection(problem.steps))
    plain = cache.kernels(device, replace(problem, epilogue=scaling).kind).dispatcher
    products = [_best_estimate(plain, (m, width, k, 1)) for width in widths]
    ours = _best_estimate(dispatcher, sizes, decision)
    if math.inf in (ours, *products):
        return None

    ratio = _PEER_WITH_FEW_ROWS if m <= _FEW_ROWS else _PEER_OTHERWISE
    ratio = _PEER_WITH_A_TRANSPOSED if problem.layout[0] == "t" else ratio
    ratio = _PEER_UNALIGNED if is_unaligned else ratio
    if problem.dtype.name == FLOAT8:  # Nothing has been measured that would allow more.
        ratio = _PEER_OTHERWISE
    repacking_us = pass_us(device, 2 * sum(tensor.nbytes for tensor in unaligned))
    return ours + repacking_us, ratio * sum(products) + _steps_us(operation, device, problem)


def _beside_grouped_mm(
    time_us: float, operation: Operation, device: Device, problem: Problem
) -> tuple[float, float] | None:
    product_us = grouped_mm_us(device, problem)
    return (time_us, product_us + _steps_us(operation, device, problem)) if product_us else None


def _steps_us(operation: Operation, device: Device, problem: Problem) -> float:
    """What PyTorch's small kernels add to its product. Routing weights ride in one that stays."""
    tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
    a, c = tensors["a"].nbytes, tensors["c"].nbytes
    product = evaluate(problem.shape[0] * problem.shape[1], {}) * max(problem.dtype.size, 2)
    has_own_kernel = (
        "float32_output" in problem.steps or operation.activations.keys() & problem.steps
    )
    moved = [2 * a] * (RMS_NORM in problem.steps) + [product + c] * bool(has_own_kernel)
    added = c if "residual" in problem.steps else 0
    return len(moved) * _SMALL_KERNEL_US + pass_us(device, sum(moved) + added)


def _best_estimate(
    dispatcher: Dispatcher, sizes: tuple[int, ...], decision: Decision | None = None
) -> float:
    """In µs. A winner's family may have no estimate, but it has beaten the candidates' families."""
    values = dispatcher.values(sizes, {})
    choices = [decision.choice] if decision and decision.choice.estimate else dispatcher.candidates
    legal = (c.estimate(values) for c in choices if c.estimate and c.plan.holds_for(values))
    return min(legal, default=math.inf) / 1e6
