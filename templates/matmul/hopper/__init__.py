"""Matmul on Hopper's tensor cores, through `wgmma` and TMA. Read in this order.

pipeline/       The kernel's parts, which every family here is put together from.
wgmma           Persistent blocks that take one tile of C after another.
wgmma_kernel    Its kernel, which the last two families share.
wgmma_split_k   Another scheduler and epilogue, for a C that has few tiles.
wgmma_repacked  A first pass that pads rows which TMA cannot address.
wgmma_planes    A first pass and another main loop, for types that wgmma lacks.
estimate        A rough time, to choose among winners for an untuned shape.
"""
