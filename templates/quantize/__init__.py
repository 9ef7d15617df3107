"""16-bit activations to float8, with a scale for each row or each 128 columns of a row.

    plain       Element by element, in two passes.
    vectorized  16 bytes at a time, held in registers between the passes.

`operation` says what they must compute, and `teams` how threads share the work.
"""
