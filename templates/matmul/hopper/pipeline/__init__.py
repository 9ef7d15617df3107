"""The Hopper kernel, in parts. Each is CUDA in `.j2` files, with its sizes and rules in Python.

Every kernel has these:

    tile       A block's tile, and which of its accumulators each thread holds.
    cluster    The blocks that share an operand, or a tile.
    boxes      The tensor maps that TMA moves a tile through.
    stages     The ring of stages in shared memory, and its barriers.
    producer   The thread that fills the ring.
    pipeline   How a block starts, and the consumers that empty the ring.

It also has one of each of these:

    scheduler  Which tiles, and which part of K, a block works on: persistent, one tile, stream-K,
               split-K or grouped.
    mainloop   How a tile is loaded and multiplied: plain, register, norm, promoted, planes, int4,
               blockwise, trimmed.
    epilogue   Where the accumulators go: to C by way of `slabs`, or to split-K's partial sums. A
               cluster's slices, and stream-K's, are added up on the way to C.

`run_pipeline` in `pipeline.j2` says what each of the three must provide.

Fused steps may add these:

    weights    B in parts: several weights, or gates beside their ups.
    streaming  A producer that asks for a constant B before the previous kernel has ended.
    residual   A residual that arrives through the stages.
    scales     Block scales or int4's, which a second producer adds to each stage.
"""
