"""The baseline for int32, which cuBLAS lacks: CuPy's own kernel."""

from autotune.model.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError
from autotune.model.problem import Problem

from .operands import is_k_major, matrices


def _prepare(problem: Problem) -> list[Enqueue]:
    if problem.dtype.name != "int32":
        return []
    if problem.epilogue:
        raise PeerUnavailableError("it has no fused epilogues")
    try:
        import cupy
    except ImportError:
        raise PeerUnavailableError("it is not installed, and cuBLAS has no int32 matmul") from None
    a_k_major, b_k_major = is_k_major(problem)

    def enqueue(addresses: Addresses, stream: int) -> None:
        a, b, c = (
            cupy.ndarray(
                tensor.extents,
                tensor.dtype.numpy,
                cupy.cuda.MemoryPointer(
                    cupy.cuda.UnownedMemory(addresses[tensor.name], tensor.nbytes, None), 0
                ),
            )
            for tensor in matrices(problem)
        )
        a, b = a if a_k_major else a.swapaxes(-1, -2), b.swapaxes(-1, -2) if b_k_major else b
        with cupy.cuda.ExternalStream(stream):
            cupy.matmul(a, b, out=c)

    return [enqueue]


CUPY = LibraryPeer("cupy", _prepare)
