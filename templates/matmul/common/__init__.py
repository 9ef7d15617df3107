"""What several levels of matmul kernels share.

split_k       Cuts K into slices for a C that has too few tiles, and adds the slices up.
destination   Where the results of a block go, with split-K or without.
columns       Several weights, or gates and ups, for a kernel that was written for one B.
norm_pass     RMSNorm of A as a first kernel, into a workspace.
multistage    A main loop over a ring of stages that `cp.async` fills, in bursts or interleaved.
lower_bounds  The least time that a tiling can take.
"""
