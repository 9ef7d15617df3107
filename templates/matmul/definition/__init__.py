"""What a matmul kernel must compute, how that is checked, and what it is timed against.

operation              The `Operation`, which names all the rest.
operands               The matrices' types and layouts. Every kernel includes `operands.j2`.
grouped                The same for a mixture of experts.
input_steps            What may come before the product: a norm, several or constant weights, and
                       quantised operands.
scales                 Block scales, and int4's scales and zero points.
steps                  What may be fused after it: one record for each step.
combinations           Which of those go together.
epilogue               Applies a problem's steps, and stores C.
reference              The float64 kernel that results are compared with.
tolerance, edge_cases  How close they must be, and on what data.
cublaslt, cupy_peer    The baselines.
unfused                The kernels that a baseline needs for the steps that its library lacks.
"""
