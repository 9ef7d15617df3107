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
        self.tensors = [tensor for step in self.steps for tensor in step.tensors]
        self.factors = [t.name for t in self.tensors if t.is_factor]
        self.addends = [t.name for t in self.tensors if not t.is_factor]
        self.reads_c_if = next((s.reads_output_if for s in self.steps if s.reads_output_if), "")

        numbers = {c.name: f"Accumulator(to.{c.name})" for c in self.coefficients}
        elements = {"old": "Accumulator(old.at[i])"} | {
            t.name: f"Accumulator({t.name}{'' if t.per == 'row' else '.at[i]'})"
            for t in self.tensors
        }
        functions = (dedent(step.functions).strip() for step in self.steps if step.functions)
        self.constants: Mapping[str, Scalar] = {
            "step_coefficients": " ".join(numbers),
            "step_tensors": " ".join(t.name for t in self.tensors),
            "row_tensors": " ".join(t.name for t in self.tensors if t.per == "row"),
            "element_tensors": " ".join(t.name for t in self.tensors if t.per == "element"),
            "factor_tensors": " ".join(self.factors),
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
