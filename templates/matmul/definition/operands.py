"""How the matrices are stored, and what `operands.j2` needs to know about them."""

from collections.abc import Container

from autotune import DTYPES, Problem, Tensor, address, require
from autotune.core.dtypes import DType
from autotune.core.operation import strides_of
from autotune.core.plan import Argument, Scalar

from .epilogue import epilogue_of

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
_ANY = ("column", "row", "element")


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


def is_k_major(problem: Problem) -> tuple[bool, bool]:
    """Of A and of B."""
    return problem.layout[0] == "n", problem.layout[1] == "t"


def matrices(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """A `t` in the layout means that the operand is stored transposed: A as [K,M], B as [N,K]."""
    (m, n, k), batch = problem.shape, problem.batch_axis
    a_k_major, b_k_major = is_k_major(problem)
    dtype, strides = problem.dtype, problem.strides.get
    return (
        Tensor("a", (*batch, m, k) if a_k_major else (*batch, k, m), dtype, "in", strides("a")),
        Tensor("b", (*batch, n, k) if b_k_major else (*batch, k, n), dtype, "in", strides("b")),
        Tensor(
            "c",
            (*batch, m, n),
            result_type(problem),
            "inout" if epilogue_of(problem).reads_c_if else "out",
            strides("c"),
        ),
    )


def step_tensors(problem: Problem, per: Container[str] = _ANY) -> list[Tensor]:
    if not problem.epilogue:  # Listing a space asks with every config.
        return []
    c, factor_type = matrices(problem)[2], DTYPES[f"float{8 * accumulator_bytes(problem)}"]
    shapes = {"column": c.shape[-1:], "row": c.shape[:-1], "element": c.shape}
    return [
        Tensor(
            t.name,
            shapes[t.per],
            factor_type if t.is_factor else c.dtype,
            strides=problem.strides.get(t.name),
            may_be="c" if t.per == "element" and not (t.is_factor or c.is_read) else "",
        )
        for t in epilogue_of(problem).tensors
        if t.per in per
    ]


def like_c(problem: Problem) -> list[Tensor]:
    """C, and the epilogue's tensors that kernels access in the same runs of columns."""
    return [matrices(problem)[2], *step_tensors(problem, ("column", "element"))]


def may_read_c(problem: Problem) -> bool:
    """Then no element may be computed twice: the second time might start from the first result."""
    epilogue = epilogue_of(problem)
    return bool(epilogue.reads_c_if) or any(t.per == "element" for t in epilogue.tensors)


def tensors(problem: Problem) -> list[Tensor]:
    scales = [Tensor(name, (1,), DTYPES["float32"]) for name in SCALES if is_scaled(problem)]
    return [*matrices(problem), *step_tensors(problem), *scales]


def require_aligned(*tensors: Tensor, run: int = 0) -> None:
    """Every row must start on a multiple of `run` elements; by default, of 16 bytes."""
    for tensor in tensors:
        nbytes = run * tensor.dtype.size or 16
        whole = tensor.shape[-1] * tensor.dtype.size % nbytes == 0
        require(whole, f"rows must be a multiple of {nbytes} bytes long")
    for tensor in tensors:
        nbytes = run * tensor.dtype.size or 16
        require(address(tensor.name) % nbytes == 0, f"matrices must be aligned to {nbytes} bytes")
        for stride in tensor.strides or ():
            whole = stride * tensor.dtype.size % nbytes == 0
            require(whole, f"strides must be a multiple of {nbytes} bytes")


def output(problem: Problem) -> Argument:
    """The members of `Output` in `epilogue.j2`."""
    epilogue = epilogue_of(problem)
    return (
        "c",
        *(SCALES if is_scaled(problem) else ()),
        *(coefficient.name for coefficient in epilogue.coefficients),
        *(tensor.name for tensor in epilogue.tensors),
        *(stride for t in step_tensors(problem, ["element"]) for stride in strides_of(t)),
        *(problem.shape[:1] if step_tensors(problem, ["row"]) else ()),
    )


def arguments(problem: Problem) -> tuple[Argument, ...]:
    return ("a", "b", output(problem), *map(strides_of, matrices(problem)), *problem.shape)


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
        "signed": accumulator_type(problem) if element.is_float else "int",
        "coefficient": "double" if element.is_float else "long long",
        "epilogue": problem.epilogue,
        **epilogue_of(problem).constants,
    }
