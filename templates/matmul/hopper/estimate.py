"""A rough time for the wgmma pipeline. It ranks configs for the search, and for untuned shapes."""

from autotune import Device, cdiv, minimum, select
from autotune.core.device import H100
from autotune.core.symbolic import Size

from ..definition.epilogue import epilogue_of
from ..definition.input_steps import int4_group, is_constant
from ..definition.operands import accumulator_bytes, matrices, result_type
from ..definition.steps import GELU_ERF
from .costs import UNIT, Work, picoseconds
from .pipeline.epilogue import StoreC
from .pipeline.pipeline import Pipeline
from .pipeline.scheduler import SHARING_BLOCKS, Scheduler
from .pipeline.tile import ROW_BYTES, SLICE_ROWS, Tile

# How many eighths a row counts for, by the bytes that it is aligned to.
_EIGHTHS = {16: 23, 32: 13, 64: 11, ROW_BYTES: 8}
# Registers of the main loop that still leave enough for the steps.
_MOST_BESIDE_LOADS = 160
_LATE_RELEASE = 4


def estimate(
    pipeline: Pipeline,
    scheduler: Scheduler,
    device: Device,
    starts_early: bool = True,
    *,
    is_repacked: bool = False,
) -> Size:
    return picoseconds(_count_work(pipeline, scheduler, device, starts_early, is_repacked))


def _count_work(
    pipeline: Pipeline, scheduler: Scheduler, device: Device, starts_early: bool, is_repacked: bool
) -> Work:
    tile, cluster, epilogue = pipeline.tile, pipeline.cluster, pipeline.epilogue
    problem, sum_bytes = tile.problem, accumulator_bytes(tile.problem)
    (m, n, _), patch = problem.shape, cluster.down * cluster.across
    blocks = cluster.patches(tile) * patch * tile.k_tiles() // scheduler.k_tiles
    left, right = _loaded_rows(tile, is_repacked)
    is_split, is_streamed = scheduler.name == "split_k", scheduler.name == "stream_k"
    results, result_size = problem.batch * m * n, result_type(problem).size
    direct_rows = max(0, epilogue.stored_rows - epilogue.rows_in_slabs)
    products, outputs = tile.left_rows * tile.right_rows, tile.left_span * epilogue.stored_rows
    has_norm = pipeline.mainloop.summed_rows > 0
    is_staged = isinstance(epilogue, StoreC) and epilogue.stages_residual
    stored = 2 if isinstance(epilogue, StoreC) and epilogue.late_activation else 1
    activations, loads = (0, 0) if is_split else _weigh_steps(pipeline, is_staged or stored > 1)
    result_size *= stored
    # The costs are for k-tiles of 128 bytes of A.
    depth = tile.block_k * problem.dtype.size // ROW_BYTES
    return Work(
        blocks=blocks,
        k_tiles=scheduler.k_tiles * depth if depth > 1 else scheduler.k_tiles,
        on_one_sm=select(blocks > device.sm_count, 2, 1) if pipeline.resident > 1 else 1,
        stages=pipeline.stages * depth,
        products=products,
        row_slices=tile.left_rows // SLICE_ROWS,
        is_promoted=int(pipeline.mainloop.name in ("promoted", "blockwise")),
        has_one_consumer=int(tile.consumers == 1),
        rows=left + right,
        own_rows=_own_rows(pipeline, scheduler, left, right),
        is_multicast=int(patch > 1),
        cluster=cluster.blocks,
        stores=1 if tile.ping_pong else scheduler.waves,
        slab_bytes=tile.left_span * epilogue.rows_in_slabs * result_size,
        direct_bytes=tile.left_span * direct_rows * (sum_bytes if is_split else result_size),
        exchanged_bytes=tile.left_rows * epilogue.stored_rows * sum_bytes * (cluster.k - 1),
        streamed_bytes=scheduler.slices * (products * sum_bytes) if is_streamed else 0,
        restarts=scheduler.waves - 1 if scheduler.name == "one_tile" else 0,
        is_persistent=int(scheduler.name != "one_tile"),
        is_streamed=int(is_streamed),
        starts_early=int(starts_early),
        partial_bytes=scheduler.slices * results * sum_bytes if is_split else 0,
        has_second_kernel=int(is_split),
        adding_rounds=cdiv(scheduler.slices, 4 * scheduler.team) if is_split else 0,
        adding_threads=results // 4 * scheduler.team if is_split else 0,
        operand_bytes=_operand_bytes(pipeline, scheduler, device),
        result_bytes=results * result_size,
        gb_per_s=round(device.peak_gb_per_s or H100.peak_gb_per_s or 1),
        multiplying_consumers=1 if tile.ping_pong else tile.consumers,
        normed_slices=has_norm * tile.row_slices,
        dequantized_slices=tile.left_rows // SLICE_ROWS if int4_group(problem) else 0,
        squared_rows=has_norm * tile.swapped * tile.right_rows,
        activations=activations * outputs,
        activations_in_turns=activations * outputs * scheduler.waves
        if tile.ping_pong and activations
        else 0,
        loaded_elements=loads * outputs * scheduler.waves if loads else 0,
        staged_elements=outputs * scheduler.waves if is_staged else 0,
        streams_weights=int(starts_early and is_constant(problem)),
        early_share=_early_share(pipeline, scheduler),
    )


def _weigh_steps(pipeline: Pipeline, is_staged: bool) -> tuple[int, int]:
    """For each element of C: in activations like SiLU, and in loads from global memory."""
    steps = epilogue_of(pipeline.tile.problem)
    curved = (step for step in steps.steps if step.is_activation and step.floats_only)
    activations = sum(2 if step is GELU_ERF else 1 for step in curved)
    # Single elements take twice the loads of pairs.
    loads = sum(t.per == "element" for t in steps.tensors if not is_staged) * 2 // pipeline.tile.run
    # Spills around the steps cost about as much as further loads.
    registers = pipeline.mainloop.registers
    return activations, loads + 2 * loads * (registers > _MOST_BESIDE_LOADS)


def _early_share(pipeline: Pipeline, scheduler: Scheduler) -> Size:
    """Room pays if it stays free, the stages hold much of the work, and the release is late."""
    if not (pipeline.streaming.room and 0 < pipeline.streaming.release <= _LATE_RELEASE):
        return 0
    share = minimum(UNIT, 2 * UNIT * pipeline.stages // scheduler.k_tiles)
    is_free = pipeline.cluster.patches(pipeline.tile) <= pipeline.at_once
    return select(is_free, select(share >= UNIT // 2, share, 0), 0)


def _loaded_rows(tile: Tile, is_repacked: bool) -> tuple[Size, Size]:
    """What a block asks for in a stage, of the left and the right operand, as aligned rows."""

    def loaded(length: Size, row_length: Size, rows: int) -> Size:
        pitch = ROW_BYTES if is_repacked else row_length * tile.problem.dtype.size
        eighths: Size = _EIGHTHS[16]
        for alignment in (32, 64, ROW_BYTES):
            eighths = select(pitch % alignment == 0, _EIGHTHS[alignment], eighths)
        return minimum(length, rows) * eighths // 8

    rows, cols = tile.left_and_right(*tile.problem.shape[:2])
    left, right = tile.left_and_right(*(t.shape[-1] for t in matrices(tile.problem)[:2]))
    if int4_group(tile.problem):
        return minimum(rows, tile.left_rows) // 4, loaded(cols, right, tile.right_rows)
    return loaded(rows, left, tile.left_rows), loaded(cols, right, tile.right_rows)


def _own_rows(pipeline: Pipeline, scheduler: Scheduler, left: Size, right: Size) -> Size:
    """Outside clusters, consecutive blocks share their reads."""
    tile, cluster = pipeline.tile, pipeline.cluster
    if cluster.blocks > 1 or scheduler.name == "stream_k":  # Its blocks are far apart in K.
        return left // cluster.across + right // cluster.down
    is_down, run = scheduler.order
    sharing = minimum(SHARING_BLOCKS, cluster.patches(tile) // tile.problem.batch)
    run = minimum(run, sharing)
    return select(is_down, left, right) * run // sharing + select(is_down, right, left) // run


def _operand_bytes(pipeline: Pipeline, scheduler: Scheduler, device: Device) -> Size:
    """From memory. Stream-K's blocks read a row at different times, and L2 may have lost it."""
    tile, problem = pipeline.tile, pipeline.tile.problem
    m, n, k = problem.shape
    if int4_group(problem):
        return (m + n // 4) * k * problem.dtype.size
    once = problem.batch * (m + n) * k * problem.dtype.size
    if scheduler.name != "stream_k":
        return once
    _, streamed, _ = scheduler.arguments
    tiles = streamed * pipeline.cluster.blocks
    loaded = tiles * (tile.left_rows + tile.right_rows) * k * problem.dtype.size
    return select(once > device.l2_bytes, select(loaded > 2 * once, loaded // 2, once), once)
