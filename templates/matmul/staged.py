"""The launch of a kernel that is built on `stages.j2`."""

from autotune.model.device import Device
from autotune.model.plan import Argument, Config, Launch, Plan, Scalar, require
from autotune.model.problem import Problem
from autotune.model.symbolic import Size

from ..tiling import count_tiles
from .operands import like_c, matrices, operand_constants, output, require_aligned, sum_bytes
from .slices import cut_k


def stage_bytes(problem: Problem, config: Config) -> int:
    """Of the whole ring."""
    terms: int = config["stages"] * (config["block_m"] + config["block_n"]) * config["block_k"]
    return terms * problem.dtype.size


def plan_staged(
    entry: str, problem: Problem, config: Config, device: Device, constants: dict[str, Scalar]
) -> Plan:
    """`constants` has the kernel's `threads`, and its bytes of `shared` memory.

    `split_k` is how many blocks for each SM the slices make up, or 0 for none.
    """
    m, n, k = problem.shape
    threads, shared = int(constants["threads"]), int(constants["shared"])
    require(config["stages"] >= 2, "a ring has 2 or more stages")
    fits = max(1, config["split_k"]) * shared <= device.shared_bytes
    require(fits, "the stages exceed shared memory")
    if config["aligned"]:
        require_aligned(*matrices(problem)[:2], *like_c(problem))
    else:
        require(problem.dtype.size >= 4, "cp.async cannot copy such small elements one by one")

    tiles = count_tiles(m, n, config["block_m"], config["block_n"], problem.batch)
    copy_run = 16 // problem.dtype.size if config["aligned"] else 1
    constants = {**operand_constants(problem), **constants, "copy_run": copy_run}

    def launch(target: Argument, slices: Size, terms: Size) -> Launch:
        arguments = ("a", "b", target, m, n, k, problem.batch, terms)
        return Launch(
            entry, (tiles, slices), (threads,), arguments, shared, device.generation >= 90
        )

    if not config["split_k"]:
        return Plan([launch(output(problem), 1, k)], constants)
    run = 16 // sum_bytes(problem) if config["aligned"] else 1
    room = config["split_k"] * device.sm_count
    slices = cut_k(problem, device, tiles, room, config["block_k"], run)
    steps = [launch("partials", slices.count, slices.terms), slices.add]
    return Plan(steps, constants | slices.constants, slices.workspaces)
