"""The cost model: how long the work that `estimate.py` counts takes.

`benchmarks/fit_costs.py` fits `COSTS` to measured times.
"""

from dataclasses import dataclass

from autotune import select
from autotune.core.symbolic import Size

UNIT = 1024
"""Costs of an element or a byte are for this many, and shares are out of this many."""
_DRIFTING_K_TILES = 256


@dataclass(frozen=True)
class Work:
    """What one launch must do. A flag is 0 or 1."""

    blocks: Size
    """How many are at work, on average."""
    k_tiles: Size
    """Of the busiest one."""
    on_one_sm: Size
    stages: int
    products: int
    """A tile's elements."""
    row_slices: int
    is_promoted: int
    has_one_consumer: int
    rows: Size
    """That a block loads for each k-tile."""
    own_rows: Size
    """Its share of those, where a neighbour asks for the same."""
    is_multicast: int
    cluster: int
    """Its blocks."""
    stores: Size
    """How many tiles it stores while its tensor cores are idle."""
    slab_bytes: int
    direct_bytes: int
    exchanged_bytes: int
    """Sent to the other blocks of its cluster."""
    streamed_bytes: Size
    restarts: Size
    """How many blocks follow the first on its SM."""
    is_persistent: int
    is_streamed: int
    starts_early: int
    partial_bytes: Size
    """For a second kernel to add up."""
    has_second_kernel: int
    adding_rounds: Size
    """How often that kernel's threads wait for their loads."""
    adding_threads: Size
    operand_bytes: Size
    result_bytes: Size
    gb_per_s: int
    multiplying_consumers: int
    """How many share the tensor cores at once."""
    normed_slices: int
    """That each takes through its registers for a norm."""
    squared_rows: int
    """Of the right operand, that each reads again for a norm."""
    dequantized_slices: int
    """Of int4, by all consumers together."""
    activations: int
    """Of a tile, weighed by their instructions."""
    activations_in_turns: Size
    """That the busiest block computes in ping-pong, one consumer at a time."""
    loaded_elements: Size
    """That the busiest block's steps read from global memory."""
    staged_elements: Size
    """That reach them through the stages instead."""
    streams_weights: int
    early_share: Size
    """How much of the next kernel's start is hidden beside this one."""


@dataclass(frozen=True)
class Costs:
    """In picoseconds."""

    product: int = 16_500
    product_per_block: int = 17
    """The clock falls as more SMs multiply."""
    promotion: int = 1440
    lone_promotion: int = 22_100
    """More, where no other consumer multiplies meanwhile."""
    loop: int = 50_200
    promoted_loop: int = 49_100
    row_slice: int = 26_900
    narrow_product: int = 3570
    row: int = 122
    row_per_block: int = 6110
    """Even a row that neighbours share costs more as more SMs load."""
    own_row_per_block: int = 5970
    own_row_in_cluster: int = 4050
    own_row_in_large_cluster: int = 692
    """More, as those crowd into fewer GPCs."""
    drift: int = 1910
    """More, for every 64 of the first k-tiles: blocks drift apart, and share fewer reads."""
    multicast: int = 18_000
    latency: int = 1_050_000
    slab_byte: int = 22_700
    direct_byte: int = 28_100
    exchanged_byte: int = 57_400
    streamed_byte: int = 18_800
    restart: int = 3_470_000
    launch: int = 2_170_000
    persistence: int = 251_000
    streaming: int = 1_550_000
    early_start: int = 240_000
    second_kernel: int = 258_000
    adding_round: int = 514_000
    adding_thread: int = 3910
    partial_byte: int = 423
    # Fused steps. The fitted timings have none, so these are set from those of whole layers.
    normed_slice: int = 130_000
    contended_slice: int = 100_000
    """More, while another consumer's products use the register file."""
    squared_row: int = 1400
    dequantized_slice: int = 70_000
    activation: int = 50_000
    activation_in_turns: int = 160_000
    loaded_element: int = 160_000
    staged_element: int = 50_000
    early_weights: int = 1_200_000
    early_next_kernel: int = 1_400_000
    # Shares of the time that the card's bandwidth allows a byte.
    read: int = 1020
    write: int = 1240
    # Shares of the shorter of two times that the longer does not hide, where they are equal.
    unhidden_loading: int = 90
    unhidden_latency: int = 58
    unhidden_memory: int = 196
    unhidden_dequantizing: int = 512


COSTS = Costs()


def picoseconds(work: Work, costs: Costs = COSTS) -> Size:
    store = (
        work.slab_bytes * costs.slab_byte
        + work.direct_bytes * costs.direct_byte
        + work.exchanged_bytes * costs.exchanged_byte
        + work.activations * costs.activation
    ) // UNIT
    busy = work.k_tiles * _k_tile(work, costs) + (work.stores - 1) * store
    in_turns = work.activations_in_turns * costs.activation_in_turns // UNIT
    busy = select(in_turns > 0, _longer(busy, in_turns), busy)
    busy += work.restarts * costs.restart
    moved = work.operand_bytes // UNIT * costs.read + work.result_bytes // UNIT * costs.write
    fixed = (
        costs.launch
        + store
        + work.is_persistent * costs.persistence
        + work.is_streamed * costs.streaming
        + work.starts_early * costs.early_start
        + work.has_second_kernel * costs.second_kernel
        + work.adding_rounds * costs.adding_round
    )
    ending = (
        work.streamed_bytes * costs.streamed_byte
        + work.adding_threads * costs.adding_thread
        + work.partial_bytes * costs.partial_byte
        + work.loaded_elements * costs.loaded_element
        + work.staged_elements * costs.staged_element
    ) // UNIT
    memory = moved * 1000 // work.gb_per_s
    return (
        _overlapped(busy, memory, costs.unhidden_memory)
        + ending
        + fixed
        - _hidden(work, memory, costs)
    )


def _hidden(work: Work, memory: Size, costs: Costs) -> Size:
    """Beside the previous kernel, which hides no more than a set-up and the reading of weights."""
    share = (
        work.streams_weights * costs.early_weights
        + work.early_share * costs.early_next_kernel // UNIT
    )
    most = memory + 2 * costs.early_start
    return select(work.streams_weights > 0, select(share < most, share, most), 0)


def _k_tile(work: Work, costs: Costs) -> Size:
    promotion = work.is_promoted * (costs.promotion + work.has_one_consumer * costs.lone_promotion)
    each = (costs.product + promotion) * work.on_one_sm + work.blocks * costs.product_per_block
    # A narrow tile waits for its loop and for shared memory instead.
    narrow = costs.loop + work.is_promoted * costs.promoted_loop + work.row_slices * costs.row_slice
    narrow += work.products * costs.narrow_product // UNIT
    products = each * work.products // UNIT
    # With a norm, a consumer prepares an operand and multiplies by turns.
    normed_slice = costs.normed_slice + (work.multiplying_consumers > 1) * costs.contended_slice
    norm = work.normed_slices * normed_slice + work.squared_rows * costs.squared_row
    alone = select(norm > 0, products // work.multiplying_consumers + norm, narrow)
    dequantizing = work.dequantized_slices * costs.dequantized_slice * work.on_one_sm
    with_int4 = _overlapped(products, dequantizing, costs.unhidden_dequantizing)
    multiplying = _longer(select(work.dequantized_slices > 0, with_int4, products), alone)

    into_the_sm = work.rows * (costs.row * work.on_one_sm)
    drifting = select(work.k_tiles < _DRIFTING_K_TILES, work.k_tiles, _DRIFTING_K_TILES)
    each_row = (
        costs.own_row_per_block
        + (work.cluster == 1) * drifting * costs.drift // 64
        + (work.cluster > 1) * costs.own_row_in_cluster
        + (work.cluster > 2) * costs.own_row_in_large_cluster
    )
    from_l2 = (work.rows * costs.row_per_block + work.own_rows * each_row) * work.blocks // UNIT
    loading = _longer(into_the_sm, from_l2) + work.is_multicast * costs.multicast
    both = _overlapped(multiplying, loading, costs.unhidden_loading)
    return _overlapped(both, costs.latency // (work.stages - 1), costs.unhidden_latency)


def _longer(first: Size, second: Size) -> Size:
    return select(first < second, second, first)


def _overlapped(first: Size, second: Size, unhidden: int) -> Size:
    """The longer, and the more of the shorter, the closer the two are."""
    longer = _longer(first, second)
    shorter = first + second - longer
    return longer + shorter // UNIT * (shorter // (longer // UNIT + 1) * unhidden // UNIT)
