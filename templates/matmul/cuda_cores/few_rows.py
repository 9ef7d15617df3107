"""B streamed through the registers, for a matrix times one vector, or a few."""

import math

from autotune import Config, Device, Family, Launch, Plan, Problem, require
from autotune.core.device import H100
from autotune.core.plan import Scalar
from autotune.core.symbolic import Size

from ...launch_rules import (
    REGISTER_FILE,
    can_start_early,
    config_factory,
    count_tiles,
    require_block,
    require_powers_of_two,
    template_beside,
)
from ..common.columns import arguments, require_whole_runs, tiled_columns
from ..common.lower_bounds import FMA_FLOPS, least_us
from ..definition.input_steps import CONSTANT_WEIGHT, EPS, NORM_WEIGHT, has_norm, is_constant
from ..definition.operands import (
    accumulator_bytes,
    is_gated,
    is_k_major,
    matrices,
    norm_weight,
    operand_constants,
    require_aligned,
    weights,
)

MAX_ROWS = 8

DEFAULTS = {"thread_n": 1, "early_release": 0, "evict_first": 0, "prefetch_kib": 0}
"""Any other value needs a constant weight."""


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m = problem.shape[0]
    block_m, block_n, threads = config["block_m"], config["block_n"], config["threads"]
    a_k_major, b_k_major = is_k_major(problem)
    halves, normed = 1 + is_gated(problem), has_norm(problem)
    require(m <= MAX_ROWS, f"it reads B again for each tile, so A has at most {MAX_ROWS} rows")
    require(a_k_major or not b_k_major, "a K-major B needs a K-major A")
    require_powers_of_two(block_n, threads)
    across = block_n if b_k_major else block_n * problem.dtype.size // 16
    require(1 <= across <= 32 <= threads, "1 to 32 loads span a tile, and a block has whole warps")
    sums = threads // 32 * block_m * (halves * block_n + normed)
    require_block(threads, static_shared=sums * accumulator_bytes(problem))
    _require_alignment(problem)
    constants = operand_constants(problem)
    if is_constant(problem) or normed or is_gated(problem):
        constants |= _plan_streaming(problem, config, device)
    else:
        from_a = block_m * (4 if b_k_major else 2)
        registers = config["loads"] * (4 + from_a) + block_m * block_n // across + 20
        require(registers * threads <= REGISTER_FILE, "the loads would spill registers")
    for name, default in () if is_constant(problem) else DEFAULTS.items():
        require(config.get(name, default) == default, f"{name} needs {CONSTANT_WEIGHT}")

    n = tiled_columns(problem, block_n, is_gated(problem))
    grid = (count_tiles(m, n, block_m, block_n, problem.batch),)
    sms = (device.sm_count,) if config.get("prefetch_kib") else ()
    given = arguments(problem, n, *sms, *((NORM_WEIGHT, EPS) if normed else ()))
    launch = Launch(
        "matmul_few_rows", grid, (threads,), given, starts_early=can_start_early(device)
    )
    return Plan([launch], constants)


def _require_alignment(problem: Problem) -> None:
    if is_k_major(problem)[1]:
        norm = [norm_weight(problem)] if has_norm(problem) else []
        require_aligned(matrices(problem)[0], *weights(problem), *norm)
    else:
        require_aligned(*weights(problem))
        require_whole_runs(problem, 16 // problem.dtype.size)


def _plan_streaming(problem: Problem, config: Config, device: Device) -> dict[str, Scalar]:
    """What `few_rows_streaming.j2` needs to know."""
    block_m, threads, loads = config["block_m"], config["threads"], config["loads"]
    b_k_major, normed, run = is_k_major(problem)[1], has_norm(problem), 16 // problem.dtype.size
    thread_n = config.get("thread_n", 1)
    require(b_k_major or thread_n == 1, "thread_n needs a K-major B")
    require(config["block_n"] % thread_n == 0, "thread_n must divide block_n")
    columns = thread_n * (1 + is_gated(problem))
    require(loads % columns == 0, "each of a thread's columns needs as many loads")

    words = accumulator_bytes(problem) // 4
    beside_b = loads // columns * (block_m + normed) * (4 if b_k_major else words + 2)
    sums = block_m * (columns * (1 if b_k_major else run) + normed)
    widened = 0 if b_k_major else columns * run
    registers = 4 * loads + beside_b + (sums + widened) * words + columns + 2 * block_m + 20
    require(registers <= min(255, REGISTER_FILE // threads), "the loads would spill registers")

    chosen = {name: config.get(name, default) for name, default in DEFAULTS.items()}
    if chosen["early_release"] or chosen["evict_first"] or chosen["prefetch_kib"]:
        require(can_start_early(device), "starting early needs Hopper or later")
    require(b_k_major or not chosen["prefetch_kib"], "a prefetch needs a K-major B")
    return {
        **chosen,
        "streaming": True,
        # Left to itself, the compiler either waits for each load of A in turn, to save registers,
        # or takes so many that few blocks fit.
        "resident_blocks": REGISTER_FILE // (max(registers, 64) * threads),
        "normed": normed,
        "constant": is_constant(problem),
    }


def bound(problem: Problem, config: Config, device: Device) -> float:
    return least_us(problem, device, (config["block_m"], config["block_n"]), FMA_FLOPS)


SPACE = {
    "block_m": [1, 2, 4],
    "block_n": [2, 4, 8, 16, 32, 64, 128],
    "threads": [128, 256, 512, 1024],
    "loads": [2, 4, 8, 16],
    "thread_n": [1, 2, 4],
    "early_release": [0, 1],
    "evict_first": [0, 1],
    "prefetch_kib": [0, 32, 64, 128, 192],
}
_config = config_factory(SPACE, block_m=1, **DEFAULTS)
_early = config_factory(SPACE, block_m=1, early_release=1, evict_first=1, prefetch_kib=0)
_CANDIDATES = [
    _early(block_n=8, threads=256, loads=8, thread_n=4),
    _early(block_n=4, threads=256, loads=4, thread_n=2, prefetch_kib=64),
]


def candidates(problem: Problem) -> list[Config]:
    is_measured = is_constant(problem) and problem.dtype.size == 2 and problem.layout == "nt"
    return _CANDIDATES if is_measured else []


def expected(problem: Problem, config: Config, device: Device) -> Size | None:
    """A prefetch takes a while to ask for, and then keeps the memory busier."""
    if config not in candidates(problem):
        return None
    streamed = problem.batch * math.prod(problem.shape) * problem.dtype.size
    percent, start = (106, 700_000) if config["prefetch_kib"] else (99, 300_000)
    gb_per_s = round(device.peak_gb_per_s or H100.peak_gb_per_s or 1) * percent // 100
    return start + streamed // gb_per_s * 1000


FEW_ROWS = Family(
    name="few_rows",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        _config(block_n=32, threads=1024, loads=4),
        _config(block_n=32, threads=512, loads=8),
        _config(block_n=16, threads=512, loads=8),
        _config(block_n=4, threads=256, loads=4),
        _config(block_m=4, block_n=32, threads=512, loads=4),
        *_CANDIDATES,
        _early(block_n=4, threads=256, loads=4, thread_n=2),
        _early(block_n=4, threads=128, loads=8, thread_n=2),
        _early(block_n=4, threads=128, loads=16, thread_n=4, prefetch_kib=64),
        _early(block_n=8, threads=256, loads=8, thread_n=4, prefetch_kib=64),
        _early(block_n=2, threads=256, loads=8, thread_n=2, prefetch_kib=64),
    ],
    level=3,
    least_us=bound,
    estimate=expected,
    candidates=candidates,
    defaults=DEFAULTS,
)
