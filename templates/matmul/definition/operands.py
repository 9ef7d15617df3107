"""How the matrices are stored, and what `operands.j2` needs to know about them."""

import math
from collections.abc import Container
from dataclasses import replace

from autotune import DTYPES, Problem, Tensor, address, require
from autotune.core.dtypes import DType
from autotune.core.operation import strides_of
from autotune.core.plan import Argument, Scalar
from autotune.core.strides import Strides

from .epilogue import epilogue_of
from .input_steps import (
    NORM_WEIGHT,
    OFFSETS,
    has_norm,
    int4_group,
    is_blockwise,
    is_grouped,
    part_names,
    scales_along_k,
    shares_of,
    starts_of,
    widths_of,
)
from .scales import A_SCALE, B_SCALE, NIBBLES, scale_constants, scale_tensors
from .steps import FLOAT32_OUTPUT, ROWWISE

PTX_TYPES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "tf32": "tf32",
    "float8_e4m3": "e4m3",
    "int8": "s8",
}
"""The types that tensor cores multiply as they are."""
SCALES = (A_SCALE, B_SCALE)

_RESULT_TYPES = {"float8_e4m3": DTYPES["bfloat16"], "int8": DTYPES["int32"]}
_ANY = ("column", "row", "element")


def result_type(problem: Problem) -> DType:
    if FLOAT32_OUTPUT.name in problem.steps:
        return DTYPES["float32"]
    return _RESULT_TYPES.get(problem.dtype.name, problem.dtype)


def accumulator_bytes(problem: Problem) -> int:
    return max(4, problem.dtype.size)


def accumulator_type(problem: Problem) -> str:
    if not problem.dtype.is_float:
        return "unsigned"  # It wraps around, where signed overflow would be undefined.
    return "double" if problem.dtype.size == 8 else "float"


def is_scaled(problem: Problem) -> bool:
    """Whether each operand comes with one factor. float8 has so little range that it needs some."""
    has_finer = ROWWISE.name in problem.steps or is_blockwise(problem)
    return problem.dtype.name == "float8_e4m3" and not has_finer


def require_plain_operands(problem: Problem) -> None:
    require(not scales_along_k(problem), "it takes neither int4 weights nor block scales")


def is_k_major(problem: Problem) -> tuple[bool, bool]:
    """Of A and of B."""
    return problem.layout[0] == "n", problem.layout[1] == "t"


def is_gated(problem: Problem) -> bool:
    return epilogue_of(problem).gate is not None


def units_of_n(problem: Problem) -> int:
    """Gates and ups, and several weights, each take whole units."""
    return math.lcm(sum(shares_of(problem)), 1 + is_gated(problem))


def require_whole_units(problem: Problem) -> None:
    if (units := units_of_n(problem)) > 1:
        require(problem.shape[1] % units == 0, f"n must be a multiple of {units}")
    if group := int4_group(problem):
        require(problem.shape[2] % group == 0, f"k must be a multiple of {group}")


def _strides(problem: Problem, name: str) -> Strides | None:
    """Of a matrix with M rows. All experts share such a one."""
    strides = problem.strides.get(name)
    return strides._replace(batch=0) if strides and is_grouped(problem) else strides


def matrices(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """A `t` in the layout means that the operand is stored transposed: A as [K,M], B as [N,K].

    B has all N columns here, even if it is several `weights`.
    """
    (m, n, k), batch = problem.shape, () if is_grouped(problem) else problem.batch_axis
    a_k_major, b_k_major = is_k_major(problem)
    dtype, epilogue = problem.dtype, epilogue_of(problem)
    b_shape, b_type = (*problem.batch_axis, *((n, k) if b_k_major else (k, n))), dtype
    if int4_group(problem):
        b_shape, b_type = (n, k // NIBBLES), DTYPES["int32"]
    a_shape = (*batch, m, k) if a_k_major else (*batch, k, m)
    return (
        Tensor("a", a_shape, dtype, "in", _strides(problem, "a")),
        Tensor("b", b_shape, b_type, "in", problem.strides.get("b")),
        Tensor(
            "c",
            (*batch, m, n // 2 if epilogue.gate else n),
            result_type(problem),
            "inout" if epilogue.reads_c_if else "out",
            _strides(problem, "c"),
        ),
    )


def weights(problem: Problem) -> list[Tensor]:
    """The matrices that B is stored as: `b`, and perhaps `b2` and more."""
    b, widths = matrices(problem)[1], widths_of(problem)
    if len(widths) == 1:
        return [b]
    rows, cols = b.shape[-2:]
    shapes = ((width, cols) if is_k_major(problem)[1] else (rows, width) for width in widths)
    return [
        replace(b, name=name, shape=(*b.shape[:-2], *shape), strides=problem.strides.get(name))
        for name, shape in zip(part_names("b", len(widths)), shapes, strict=True)
    ]


def norm_weight(problem: Problem) -> Tensor:
    return Tensor(NORM_WEIGHT, problem.shape[2:], problem.dtype)


def step_tensors(problem: Problem, per: Container[str] = _ANY) -> list[Tensor]:
    if not problem.epilogue:  # Listing a space asks with every config.
        return []
    c, factor_type = matrices(problem)[2], DTYPES[f"float{8 * accumulator_bytes(problem)}"]
    epilogue, found = epilogue_of(problem), []
    experts = problem.batch_axis if is_grouped(problem) else ()
    for t in (t for t in epilogue.tensors if t.per in per):
        names, whole = epilogue.parts(t), t in epilogue.product_tensors
        widths = widths_of(problem) if names[1:] else [problem.shape[1] if whole else c.shape[-1]]
        is_like_c = t.per == "element" and not (whole and epilogue.gate)
        may_be = "c" if is_like_c and not (t.is_factor or t.is_output or c.is_read) else ""
        for name, width in zip(names, widths, strict=True):
            rows = c.shape[:-1]
            shape = {"column": (*experts, width), "row": rows, "element": (*rows, width)}
            dtype, strides = factor_type if t.is_factor else c.dtype, _strides(problem, name)
            found.append(
                Tensor(name, shape[t.per], dtype, "out" if t.is_output else "in", strides, may_be)
            )
    return found


def like_c(problem: Problem) -> list[Tensor]:
    """C, and the epilogue's tensors that kernels access in the same runs of columns."""
    return [matrices(problem)[2], *step_tensors(problem, ("column", "element"))]


def may_read_c(problem: Problem) -> bool:
    """Then no element may be computed twice: the second time might start from the first result."""
    epilogue = epilogue_of(problem)
    inputs = (tensor for tensor in epilogue.tensors if not tensor.is_output)
    return bool(epilogue.reads_c_if) or any(tensor.per == "element" for tensor in inputs)


def tensors(problem: Problem) -> list[Tensor]:
    scales = [Tensor(name, (1,), DTYPES["float32"]) for name in SCALES if is_scaled(problem)]
    (a, _, c), norm = matrices(problem), [norm_weight(problem)] if has_norm(problem) else []
    offsets = [Tensor(OFFSETS, (problem.batch,), DTYPES["int32"])] if is_grouped(problem) else []
    further = [*norm, *step_tensors(problem), *scales, *scale_tensors(problem), *offsets]
    return [a, *weights(problem), c, *further]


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
    (m, n, _), epilogue = problem.shape, epilogue_of(problem)
    require_whole_units(problem)
    return (
        "c",
        *(SCALES if is_scaled(problem) else ()),
        *(coefficient.name for coefficient in epilogue.coefficients),
        *(name for tensor in epilogue.tensors for name in epilogue.parts(tensor)),
        *(stride for t in step_tensors(problem, ["element"]) for stride in strides_of(t)),
        *([0 if is_grouped(problem) else m] if step_tensors(problem, ["row"]) else ()),
        *(starts_of(problem) if epilogue.constants["divided_tensors"] else ()),
        *([n // 2] if epilogue.gate else ()),
        *([n] if is_grouped(problem) else ()),
    )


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
        "epilogue": "+".join(step.name for step in epilogue_of(problem).steps),
        **epilogue_of(problem).constants,
        **scale_constants(problem),
        **({"grouped": True} if is_grouped(problem) else {}),
    }
