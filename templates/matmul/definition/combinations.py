"""Which steps go with which types, and with each other."""

from autotune import AutotuneError, Problem

from .epilogue import epilogue_of
from .input_steps import RMS_NORM, has_norm, shares_of
from .operands import is_scaled
from .steps import FLOAT32_OUTPUT, PRE_ACTIVATION


def check_steps(problem: Problem) -> None:
    """Refuses, by name, what cannot be fused."""
    epilogue, dtype = epilogue_of(problem), problem.dtype
    of_floats = [RMS_NORM] * has_norm(problem) + [s.name for s in epilogue.steps if s.floats_only]
    if of_floats and not dtype.is_float:
        raise AutotuneError(f"{of_floats[0]} needs a floating-point dtype, not {dtype.name}")
    if has_norm(problem) and is_scaled(problem):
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
