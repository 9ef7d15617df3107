"""B streamed through the registers, for a matrix times one vector, or a few."""

from autotune import Config, Device, Family, Launch, Plan, Problem, require

from ...launch_rules import (
    REGISTER_FILE,
    can_start_early,
    count_tiles,
    require_block,
    require_powers_of_two,
    template_beside,
)
from ..common.lower_bounds import FMA_FLOPS, least_us
from ..definition.operands import (
    accumulator_bytes,
    arguments,
    is_k_major,
    matrices,
    operand_constants,
    require_aligned,
)

MAX_ROWS = 8


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, _ = problem.shape
    block_m, block_n, threads = config["block_m"], config["block_n"], config["threads"]
    a_k_major, b_k_major = is_k_major(problem)
    a, b, _ = matrices(problem)
    require(m <= MAX_ROWS, f"it reads B again for each tile, so A has at most {MAX_ROWS} rows")
    require(a_k_major or not b_k_major, "a K-major B needs a K-major A")
    require_powers_of_two(block_n, threads)
    across = block_n if b_k_major else block_n * problem.dtype.size // 16
    require(1 <= across <= 32 <= threads, "1 to 32 loads span a tile, and a block has whole warps")
    require_block(
        threads, static_shared=threads // 32 * block_m * block_n * accumulator_bytes(problem)
    )
    from_a = block_m * (4 if b_k_major else 2)
    registers = config["loads"] * (4 + from_a) + block_m * block_n // across + 20
    require(registers * threads <= REGISTER_FILE, "the loads would spill registers")
    require_aligned(*([a, b] if b_k_major else [b]))

    grid = (count_tiles(m, n, block_m, block_n, problem.batch),)
    early = can_start_early(device)
    launch = Launch("matmul_few_rows", grid, (threads,), arguments(problem), starts_early=early)
    return Plan([launch], operand_constants(problem))


def bound(problem: Problem, config: Config, device: Device) -> float:
    return least_us(problem, device, (config["block_m"], config["block_n"]), FMA_FLOPS)


SPACE = {
    "block_m": [1, 2, 4],
    "block_n": [2, 4, 8, 16, 32, 64, 128],
    "threads": [128, 256, 512, 1024],
    "loads": [2, 4, 8, 16],
}

FEW_ROWS = Family(
    name="few_rows",
    operation="matmul",
    template=template_beside(__file__),
    plan=plan,
    space=SPACE,
    starts=[
        {"block_m": 1, "block_n": 32, "threads": 1024, "loads": 4},
        {"block_m": 1, "block_n": 32, "threads": 512, "loads": 8},
        {"block_m": 1, "block_n": 16, "threads": 512, "loads": 8},
        {"block_m": 1, "block_n": 4, "threads": 256, "loads": 4},
        {"block_m": 4, "block_n": 32, "threads": 512, "loads": 4},
    ],
    level=3,
    least_us=bound,
)
