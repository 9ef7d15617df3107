"""Matrix multiplication: C[M,N] = A[M,K] B[K,N], row-major."""
