"""How the matrices are stored, and what `operands.j2` needs to know about them."""

from autotune.model.operation import Tensor
from autotune.model.plan import Argument, Scalar, address, require
from autotune.model.problem import Problem

PTX_TYPES = {"bfloat16": "bf16", "float16": "f16"}
"""The types that the tensor-core families take."""


def tensors(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """A `t` in the layout means that the operand is stored transposed: A as [K,M], B as [N,K]."""
    m, n, k = problem.shape
    return (
        Tensor("a", (k, m) if problem.layout[0] == "t" else (m, k), problem.dtype),
        Tensor("b", (n, k) if problem.layout[1] == "t" else (k, n), problem.dtype),
        Tensor("c", (m, n), problem.dtype, "out"),
    )


def require_aligned(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(tensor.shape[1] % 8 == 0, "rows must be a multiple of 16 bytes long")
    for tensor in tensors:
        require(address(tensor.name) % 16 == 0, "matrices must be aligned to 16 bytes")


def arguments(problem: Problem) -> tuple[Argument, ...]:
    return ("a", "b", "c", *problem.shape)


def operand_constants(problem: Problem) -> dict[str, Scalar]:
    return {
        "header": problem.dtype.header,
        "element": problem.dtype.ctype,
        # Unsigned sums wrap around, where signed overflow would be undefined.
        "sum": "float" if problem.dtype.is_float else "unsigned",
        "a_k_major": problem.layout[0] == "n",
        "b_k_major": problem.layout[1] == "t",
    }
