"""Matmul on tensor cores through `mma.sync`. Read `cuda_cores/warp_tiled` first.

mma        The same main loop, with a warp's tile in the tensor cores' layout.
fragments  Loads that layout from shared memory, and multiplies it.
"""
