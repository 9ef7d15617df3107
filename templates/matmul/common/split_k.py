"""Split-K: how K is cut, and the kernel in `split_k.j2` that adds the slices up."""

from dataclasses import dataclass

from autotune import Config, Device, Launch, Plan, Problem, cdiv, minimum, require, select
from autotune.core.operation import strides_of
from autotune.core.plan import Argument, Scalar
from autotune.core.strides import Strides
from autotune.core.symbolic import Size

from ...launch_rules import can_start_early, count_tiles
from ..definition.operands import accumulator_bytes, matrices, operand_constants, output, weights
from .columns import more_weights, pairs_gates, tiled_columns

ADD_THREADS = 256


@dataclass(frozen=True)
class KSlices:
    count: Size
    slice_k: Size
    """The length of each slice but the last."""
    add: Launch
    workspaces: dict[str, Size]
    constants: dict[str, Scalar]


def cut_k(
    problem: Problem, device: Device, tiles: Size, room: Size, block_k: int, run: int, team: int = 0
) -> KSlices:
    """As many slices as bring `tiles` up to `room` blocks, and none of them empty.

    The kernel writes `partials`, one dense product for each slice: with a gate, that has all N
    columns. `run` divides C's rows and strides. Each run is added up by `team` threads; by default,
    by as many as keep the GPU busy.
    """
    m, n, k = problem.shape
    require(2 * tiles <= room, "C has enough tiles without slices")
    require(k > block_k, "K is too short to slice")
    k_tiles = cdiv(k, block_k)
    per_slice = cdiv(k_tiles, minimum(k_tiles, room // tiles))
    c = matrices(problem)[2]
    count, elements = cdiv(k_tiles, per_slice), problem.batch * m * c.shape[-1]

    runs, busy = elements // run, device.sm_count * ADD_THREADS
    sharing = team or select(runs >= busy, 1, select(4 * runs >= busy, 4, 16))
    grid, block = (cdiv(runs, ADD_THREADS // sharing),), (ADD_THREADS // sharing, sharing)
    arguments = ("partials", output(problem), strides_of(c), m, c.shape[-1], elements, count)
    return KSlices(
        count,
        per_slice * block_k,
        Launch("add_slices", grid, block, arguments, starts_early=can_start_early(device)),
        {"partials": count * (problem.batch * m * n) * accumulator_bytes(problem)},
        {"add_threads": ADD_THREADS, "add_run": run},
    )


def plan_tiles(
    entry: str,
    problem: Problem,
    config: Config,
    device: Device,
    constants: dict[str, Scalar],
    run: int,
) -> Plan:
    """For a kernel with a block for each tile of C along x, and for each slice along y.

    `constants` has its `threads`, and its bytes of dynamic `shared` memory. The config's `split_k`
    is how many blocks for each SM the slices make up, or 0 for none.
    """
    m, n, k = problem.shape
    columns = tiled_columns(problem, config["block_n"], pairs_gates(problem, config))
    tiles = count_tiles(m, columns, config["block_m"], config["block_n"], problem.batch)
    block, shared = (int(constants["threads"]),), int(constants["shared"])
    constants = {**operand_constants(problem), **constants}

    a, _, c = matrices(problem)
    of_a, of_b, of_c = map(strides_of, (a, weights(problem)[0], c))

    def launch(target: Argument, strides: Strides, slices: Size, slice_k: Size) -> Launch:
        sizes = (m, columns, k, problem.batch, slice_k)
        arguments = ("a", "b", target, of_a, of_b, strides, *sizes, *more_weights(problem))
        return Launch(entry, (tiles, slices), block, arguments, shared, can_start_early(device))

    if not config["split_k"]:
        return Plan([launch(output(problem), of_c, 1, k)], constants)
    room = config["split_k"] * device.sm_count
    slices = cut_k(problem, device, tiles, room, config["block_k"], run)
    steps = [launch("partials", Strides(m * n, n), slices.count, slices.slice_k), slices.add]
    return Plan(steps, constants | slices.constants, slices.workspaces)
