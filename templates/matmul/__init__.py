"""Matrix multiplication: C[M,N] = A[M,K] B[K,N], row-major.

    definition/   What every kernel must compute, how that is checked, and what it is timed against.
    cuda_cores/   Level 1: ordinary multiply-adds, on any GPU.
    mma/          Level 2: tensor cores, one warp at a time, on Ampere and later.
    hopper/       Level 3: tensor cores, one warpgroup at a time, fed by TMA.
    common/       What several levels share.

Read the levels in that order. Each folder's `__init__.py` gives the order of its files.
"""
