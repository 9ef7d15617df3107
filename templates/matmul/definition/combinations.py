"""Which steps go with which types, and with each other."""

from autotune import AutotuneError, Problem

from .epilogue import epilogue_of
from .input_steps import (
    BLOCKWISE,
    INT4_GROUPS,
    RMS_NORM,
    ZERO_POINTS,
    has_norm,
    has_zero_points,
    int4_group,
    is_blockwise,
    is_grouped,
    shares_of,
)
from .steps import FLOAT32_OUTPUT, PRE_ACTIVATION, ROWWISE


def check_steps(problem: Problem) -> None:
    """Refuses, by name, what cannot be fused."""
    epilogue, dtype = epilogue_of(problem), problem.dtype
    of_floats = [RMS_NORM] * has_norm(problem) + [s.name for s in epilogue.steps if s.floats_only]
    if of_floats and not dtype.is_float:
        raise AutotuneError(f"{of_floats[0]} needs a floating-point dtype, not {dtype.name}")
    _check_quantization(problem)
    if has_norm(problem) and dtype.name == "float8_e4m3":
        raise AutotuneError(f"{RMS_NORM} cannot take {dtype.name}: normalise before you quantise")
    if FLOAT32_OUTPUT in epilogue.steps and dtype.size > 2:
        raise AutotuneError(f"{FLOAT32_OUTPUT.name} is for narrower inputs than {dtype.name}")
    if PRE_ACTIVATION in epilogue.steps and not any(s.is_activation for s in epilogue.steps):
        raise AutotuneError(f"{PRE_ACTIVATION.name} needs an activation")
    if gate := epilogue.gate:
        if readers := [step.name for step in epilogue.steps if step.reads_output_if]:
            raise AutotuneError(
                f"{readers[0]} cannot be fused with {gate.name}, whose C has half of the columns"
            )
        if list(shares_of(problem)) not in ([1], [1, 1]):
            raise AutotuneError(f"{gate.name} takes one merged weight, or two of the same size")


def _check_quantization(problem: Problem) -> None:
    dtype, group = problem.dtype.name, int4_group(problem)
    of_float8 = [step for step in (BLOCKWISE, ROWWISE.name) if step in problem.steps]
    if of_float8[1:]:
        raise AutotuneError(f"an epilogue has only one of {' and '.join(of_float8)}")
    if of_float8 and dtype != "float8_e4m3":
        raise AutotuneError(f"{of_float8[0]} scales are for float8_e4m3, not {dtype}")
    if is_grouped(problem) and dtype == "float8_e4m3" and not is_blockwise(problem):
        raise AutotuneError(f"{problem.op} takes {dtype} only with the step {BLOCKWISE}")
    if group and dtype not in ("bfloat16", "float16"):
        raise AutotuneError(f"int4_{group} takes activations of bfloat16 or float16, not {dtype}")
    if has_zero_points(problem) and not group:
        raise AutotuneError(f"{ZERO_POINTS} needs one of {', '.join(INT4_GROUPS)}")
    if step := f"int4_{group}" if group else BLOCKWISE * is_blockwise(problem):
        if problem.layout != "nt":
            raise AutotuneError(f"{step} takes the layout nt, not {problem.layout}")
        if problem.is_batched and not is_grouped(problem):
            raise AutotuneError(f"{step} takes no batch")
