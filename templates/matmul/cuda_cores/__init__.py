"""Matmul on CUDA cores. Read in this order, each family adds one idea.

naive           One thread for each element of C.
linear          The same along a 1-D grid, so that no thread is idle.
tiled           Tiles of A and B in shared memory.
register_tiled  A tile of C in each thread's registers.
warp_tiled      Several stages of asynchronous copies in flight.
few_rows        For a few rows of A: B is read once, straight into registers. A gate, a norm or
                a constant weight takes the kernel in `few_rows_streaming.j2`.
dequantizing    Tiles again, for block scales, int4 weights and mixtures of experts.
"""
