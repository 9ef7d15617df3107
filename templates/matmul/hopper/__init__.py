"""Matmul on Hopper's tensor cores, through `wgmma` and TMA. Read in this order.

pipeline/       The kernel's parts, which every family here is put together from.
wgmma           Persistent blocks that take one tile of C after another.
wgmma_kernel    Its kernel, which all families but `wgmma_split_k` share.
wgmma_one_tile  A block for each tile, or a cluster that cuts the tile's K into slices.
wgmma_stream_k  Equal shares of the work, where tiles would leave a wave partly empty.
wgmma_split_k   More slices of K than a cluster has blocks, added by a second kernel.
wgmma_repacked  A first pass that pads rows which TMA cannot address.
wgmma_planes    A first pass and another main loop, for types that wgmma lacks.
wgmma_grouped   Persistent blocks again, for a mixture of experts.
norm            Whether RMSNorm is part of the main loop, or a first pass.
estimate        What a launch must do, and `costs` how long that takes.
candidates      The configs that compete by estimate for an untuned shape.
"""
