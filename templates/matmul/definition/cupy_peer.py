"""The baseline for int32, which cuBLAS lacks: CuPy's own kernel."""

from types import SimpleNamespace

from autotune import Problem
from autotune.core.operation import Addresses, Enqueue, LibraryPeer, PeerUnavailableError

from .input_steps import CONSTANT_WEIGHT, without
from .operands import is_k_major, matrices

_MISSING = "version 14 or later is not installed, and cuBLAS has no int32 matmul"


def _prepare(problem: Problem) -> list[Enqueue]:
    if problem.dtype.name != "int32":
        return []
    if without(problem, CONSTANT_WEIGHT).epilogue:
        raise PeerUnavailableError("it has no fused epilogues")
    try:
        import cupy
    except ImportError:
        raise PeerUnavailableError(_MISSING) from None
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise PeerUnavailableError(_MISSING)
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
        with cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream))):
            cupy.matmul(a, b, out=c)

    return [enqueue]


CUPY = LibraryPeer("cupy", _prepare)
