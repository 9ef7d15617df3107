"""A transpose only moves bits, so one kernel serves every dtype of the same size."""

from autotune import Device, Launch, Plan, Problem, address, require
from autotune.core.plan import Scalar
from autotune.core.symbolic import Size

from ..launch_rules import WORDS, can_start_early

CHUNK_BYTES = 16


def word_constants(problem: Problem) -> dict[str, Scalar]:
    return {"word": WORDS[problem.dtype.size], "batched": problem.is_batched}


def plan_chunked(
    entry: str,
    problem: Problem,
    device: Device,
    blocks: Size,
    threads: int,
    *args: Size,
    **constants: Scalar,
) -> Plan:
    """For a kernel that moves aligned chunks. It takes the buffers, the shape, and then `args`."""
    for buffer in ("input", "output"):
        require(address(buffer) % CHUNK_BYTES == 0, "both matrices must be aligned to 16 bytes")
    arguments = ("input", "output", *problem.shape, *args)
    launch = Launch(entry, (blocks,), (threads,), arguments, starts_early=can_start_early(device))
    return Plan([launch], {**word_constants(problem), **constants})
