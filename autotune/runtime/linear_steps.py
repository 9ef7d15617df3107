"""Adds the steps of a user's file, and their inputs, to the arguments of `linear`."""

from collections.abc import Mapping, Sequence
from typing import Any

from autotune.codegen.catalog import Tunable
from autotune.core.errors import AutotuneError
from autotune.runtime.arrays import library_of
from autotune.runtime.linear_arguments import SEQUENCES, as_coefficient, divide


def name_step_inputs(
    file: Tunable, inputs: Mapping[str, Any], x: Any, weight: Any, activation: str | None
) -> tuple[dict[str, Any], str, dict[str, float]]:
    """Further arrays by name, further steps after a `+` each, and further coefficients."""
    if file.steps is None:
        raise AutotuneError("step_file must be a Python file that defines a Step")
    steps = file.steps.steps
    tensors = [tensor for step in steps for tensor in step.tensors if not tensor.is_output]
    coefficients = [coefficient.name for step in steps for coefficient in step.coefficients]
    wanted = [*(tensor.name for tensor in tensors), *coefficients]
    if inputs.keys() != set(wanted):
        raise AutotuneError(
            f"step_inputs of {file.steps.path} is a dict with {', '.join(wanted) or 'nothing'}"
        )

    # After a gate, a column no longer belongs to one weight.
    chosen = file.operation.activations.get(activation) if isinstance(activation, str) else None
    is_gated = any(step and step.is_gated for step in (*steps, chosen))
    arrays: dict[str, Any] = {}
    for tensor in tensors:
        given = inputs[tensor.name]
        is_divided = tensor.per == "column" and isinstance(weight, SEQUENCES) and not is_gated
        arrays |= divide(tensor.name, given, weight) if is_divided else {tensor.name: given}
    names = "".join(f"+{step.name}" for step in steps)
    return arrays, names, _numbers(coefficients, inputs, x)


def _numbers(names: Sequence[str], inputs: Mapping[str, Any], x: Any) -> dict[str, float]:
    kind = int if names and library_of(x).view(x).dtype.startswith("int") else float
    return {name: as_coefficient(name, inputs[name], kind) for name in names}
