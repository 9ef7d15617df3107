"""The launch of a kernel that is built on `multistage.j2`."""

from autotune import Config, Device, Plan, Problem, require
from autotune.core.plan import Scalar

from ..definition.operands import (
    accumulator_bytes,
    like_c,
    matrices,
    require_aligned,
    result_type,
    weights,
)
from .columns import require_whole_runs
from .split_k import plan_tiles


def stage_bytes(problem: Problem, config: Config) -> int:
    """Of the whole ring."""
    elements: int = config["stages"] * (config["block_m"] + config["block_n"]) * config["block_k"]
    return elements * problem.dtype.size


def require_interleavable(problem: Problem, config: Config, threads: int) -> None:
    """The copies in `multistage_interleaved.j2` are the same for every thread."""
    require(config["aligned"] == 1, "interleaved copies move 16 bytes at a time")
    smaller = min(config["block_m"], config["block_n"]) * config["block_k"] * problem.dtype.size
    require(smaller >= 16 * threads, "interleaving needs 16 bytes of each tile for every thread")


def plan_multistage(
    entry: str, problem: Problem, config: Config, device: Device, constants: dict[str, Scalar]
) -> Plan:
    """`constants` are as for `plan_tiles`."""
    shared = int(constants["shared"])
    require(config["stages"] >= 2, "a ring has 2 or more stages")
    fits = max(1, config["split_k"]) * shared <= device.shared_bytes
    require(fits, "the stages exceed shared memory")
    if config["aligned"]:
        require_aligned(matrices(problem)[0], *weights(problem), *like_c(problem))
        require_whole_runs(problem, 16 // min(problem.dtype.size, result_type(problem).size))
    else:
        require(problem.dtype.size >= 4, "cp.async cannot copy such small elements one by one")

    copy_run = 16 // problem.dtype.size if config["aligned"] else 1
    run = 16 // accumulator_bytes(problem) if config["aligned"] else 1
    return plan_tiles(entry, problem, config, device, {**constants, "copy_run": copy_run}, run)
