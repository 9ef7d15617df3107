"""A problem's epilogue: its steps taken together, and what `epilogue.j2` needs to know of them."""

from collections.abc import Iterable, Mapping
from functools import cache
from string import Template
from textwrap import dedent

from autotune import Problem
from autotune.core.plan import Scalar
from autotune.core.step import Step

from .steps import STEPS


class Epilogue:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)
        self.coefficients = [c for step in self.steps for c in step.coefficients]
        self.tensors = [name for step in self.steps for name in step.tensors]
        self.reads_c_if = next((s.reads_output_if for s in self.steps if s.reads_output_if), "")

        numbers = {c.name: f"Accumulator(to.{c.name})" for c in self.coefficients}
        elements = {name: f"Accumulator({name}.at[i])" for name in (*self.tensors, "old")}
        functions = (dedent(step.functions).strip() for step in self.steps if step.functions)
        self.constants: Mapping[str, Scalar] = {
            "step_coefficients": " ".join(numbers),
            "step_tensors": " ".join(self.tensors),
            "reads_c_if": self.reads_c_if,
            "step_functions": "\n\n".join(functions),
            "step_statements": statements((step.cuda for step in self.steps), numbers | elements),
        }


def epilogue_of(problem: Problem) -> Epilogue:
    return _epilogue(*problem.steps)


@cache  # Listing a space asks for it with every config.
def _epilogue(*names: str) -> Epilogue:
    groups = ([group] if isinstance(group, Step) else group for group in STEPS)
    return Epilogue(step for group in groups for step in group if step.name in names)


def coefficients(problem: Problem) -> dict[str, float]:
    """The values that they are tested with."""
    return {
        c.name: float(c.for_floats) if problem.dtype.is_float else c.for_integers
        for c in epilogue_of(problem).coefficients
    }


def statements(of_steps: Iterable[str], inputs: Mapping[str, str]) -> str:
    """The steps' CUDA, with a C++ expression in place of each `$NAME`."""
    return "\n".join(Template(dedent(cuda).strip()).substitute(inputs) for cuda in of_steps)
