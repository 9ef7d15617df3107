"""Split-K: how K is cut, and the kernel in `slices.j2` that adds the slices up."""

from dataclasses import dataclass

from autotune.model.device import Device
from autotune.model.plan import Launch, Scalar, require
from autotune.model.problem import Problem
from autotune.model.symbolic import Size, cdiv, minimum, select

from .operands import output, sum_bytes

ADD_THREADS = 256


@dataclass(frozen=True)
class Slices:
    count: Size
    terms: Size
    """In each slice but the last."""
    add: Launch
    workspaces: dict[str, Size]
    constants: dict[str, Scalar]


def cut_k(
    problem: Problem, device: Device, tiles: Size, room: int, block_k: int, run: int
) -> Slices:
    """As many slices as bring `tiles` up to `room` blocks, and none of them empty.

    The kernel writes its sums to `partials`, one whole C for each slice. `run` divides C's rows.
    """
    m, n, k = problem.shape
    require(2 * tiles <= room, "C has enough tiles without slices")
    require(k > block_k, "K is too short to slice")
    steps = cdiv(k, block_k)
    slice_steps = cdiv(steps, minimum(steps, room // tiles))
    count, elements = cdiv(steps, slice_steps), problem.batch * m * n

    team = select(count > 32, 16, select(count > 4, 4, 1))
    grid, block = (cdiv(elements // run, ADD_THREADS // team),), (ADD_THREADS // team, team)
    arguments = ("partials", output(problem), n, elements, count)
    return Slices(
        count,
        slice_steps * block_k,
        Launch("add_slices", grid, block, arguments, starts_early=device.generation >= 90),
        {"partials": count * elements * sum_bytes(problem)},
        {"add_threads": ADD_THREADS, "add_run": run},
    )
