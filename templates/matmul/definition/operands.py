"""How the matrices are stored, and what `operands.j2` needs to know about them."""

from autotune import DTYPES, Problem, Tensor, address, require
from autotune.core.dtypes import DType
from autotune.core.plan import Argument, Scalar

PTX_TYPES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "tf32": "tf32",
    "float8_e4m3": "e4m3",
    "int8": "s8",
}
"""The types that tensor cores multiply as they are."""
SCALES = ("a_scale", "b_scale")

_RESULT_TYPES = {"float8_e4m3": DTYPES["bfloat16"], "int8": DTYPES["int32"]}


def result_type(problem: Problem) -> DType:
    return _RESULT_TYPES.get(problem.dtype.name, problem.dtype)


def accumulator_bytes(problem: Problem) -> int:
    return max(4, problem.dtype.size)


def accumulator_type(problem: Problem) -> str:
    if not problem.dtype.is_float:
        return "unsigned"  # It wraps around, where signed overflow would be undefined.
    return "double" if problem.dtype.size == 8 else "float"


def is_scaled(problem: Problem) -> bool:
    """Whether each operand comes with a factor, because its type has so little range."""
    return problem.dtype.name == "float8_e4m3"


def coefficients(problem: Problem) -> dict[str, float]:
    """What alpha and beta are tested with. Short fractions keep sums of signs exact."""
    values = {"alpha": 1.5, "beta": -0.75} if problem.dtype.is_float else {"alpha": 3, "beta": -5}
    return {step: value for step, value in values.items() if step in problem.steps}


def is_k_major(problem: Problem) -> tuple[bool, bool]:
    """Of A and of B."""
    return problem.layout[0] == "n", problem.layout[1] == "t"


def matrices(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """A `t` in the layout means that the operand is stored transposed: A as [K,M], B as [N,K]."""
    (m, n, k), batch = problem.shape, problem.batch_axis
    a_k_major, b_k_major = is_k_major(problem)
    return (
        Tensor("a", (*batch, m, k) if a_k_major else (*batch, k, m), problem.dtype),
        Tensor("b", (*batch, n, k) if b_k_major else (*batch, k, n), problem.dtype),
        Tensor(
            "c",
            (*batch, m, n),
            result_type(problem),
            "inout" if "beta" in problem.steps else "out",
        ),
    )


def like_c(problem: Problem) -> list[Tensor]:
    """C, and the bias if there is one: kernels access both in the same runs of columns."""
    bias = [Tensor("bias", (problem.shape[1],), result_type(problem))]
    return [matrices(problem)[2], *(bias if "bias" in problem.steps else [])]


def tensors(problem: Problem) -> list[Tensor]:
    scales = [Tensor(name, (1,), DTYPES["float32"]) for name in SCALES if is_scaled(problem)]
    return [*matrices(problem)[:2], *like_c(problem), *scales]


def require_aligned(*tensors: Tensor, run: int = 0) -> None:
    """Every row must start on a multiple of `run` elements; by default, of 16 bytes."""
    for tensor in tensors:
        nbytes = run * tensor.dtype.size or 16
        whole = tensor.shape[-1] * tensor.dtype.size % nbytes == 0
        require(whole, f"rows must be a multiple of {nbytes} bytes long")
    for tensor in tensors:
        nbytes = run * tensor.dtype.size or 16
        require(address(tensor.name) % nbytes == 0, f"matrices must be aligned to {nbytes} bytes")


def output(problem: Problem) -> Argument:
    """The members of `Output` in `epilogue.j2`."""
    return (
        "c",
        *(SCALES if is_scaled(problem) else ()),
        *coefficients(problem),
        *(["bias"] if "bias" in problem.steps else []),
    )


def arguments(problem: Problem) -> tuple[Argument, ...]:
    return ("a", "b", output(problem), *problem.shape)


def operand_constants(problem: Problem) -> dict[str, Scalar]:
    element, result = problem.dtype, result_type(problem)
    a_k_major, b_k_major = is_k_major(problem)
    return {
        "headers": " ".join(sorted({element.header, result.header})).strip(),
        "element": element.ctype,
        "result": result.ctype,
        "accumulator": accumulator_type(problem),
        "batched": problem.is_batched,
        "a_k_major": a_k_major,
        "b_k_major": b_k_major,
        "scaled": is_scaled(problem),
        "epilogue": problem.epilogue,
    }
