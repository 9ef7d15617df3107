"""What a matmul kernel must compute, how that is checked, and what it is timed against.

operation              The `Operation`, which names all the rest.
operands               The matrices' types and layouts. Every kernel includes `operands.j2`.
steps                  What may be fused after the product: one record for each step.
epilogue               Applies a problem's steps, and stores C.
reference              The float64 kernel that results are compared with.
tolerance, edge_cases  How close they must be, and on what data.
cublaslt, cupy_peer    The baselines.
"""
