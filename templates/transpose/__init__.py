"""Out-of-place matrix transpose. Read in this order, each family adds one idea.

    naive       One thread for each element.
    tiled       A tile in shared memory, so that reads and writes both run along rows.
    packed      Accesses as wide as each side's rows allow.
    vectorized  16 bytes at a time, through a swizzled tile.
    realigned   The same for rows of any length.
    narrow      For a few rows or columns.

`operation`, `reference` and `copy` say what they must compute, and what they are timed against.
"""
