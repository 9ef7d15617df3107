"""The Hopper kernel, in parts. Each is CUDA in `.j2` files, with its sizes and rules in Python.

Every kernel has these:

    tile       A block's tile, and which of its accumulators each thread holds.
    boxes      The tensor maps that TMA moves a tile through.
    pipeline   The ring of stages, the producer that fills it, and the consumers that empty it.

It also has one of each of these, and any one can be replaced without touching the others:

    scheduler  Which tiles, and which part of K, a block works on: persistent, or split-K.
    mainloop   How a tile is loaded and multiplied: plain, register, promoted, planes.
    epilogue   Where the accumulators go: to C, or to split-K's partial sums.

`run_pipeline` in `pipeline.j2` says what each of the three must provide.
"""
