"""A problem's epilogue: its steps taken together, and what `epilogue.j2` needs to know of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import takewhile
from string import Template
from textwrap import dedent

from autotune import AutotuneError, Coefficient, Problem, Step, StepTensor
from autotune.core.plan import Scalar

from .input_steps import EPS, TESTED_EPS, has_norm, is_input_step, part_names, shares_of
from .steps import step_groups


class Epilogue:
    def __init__(self, steps: Iterable[Step], weights: int, user_steps: Sequence[Step]) -> None:
        self.steps, self._weights = tuple(steps), weights
        self._user_names = {name for s in user_steps if s in self.steps for name in s.declared}
        self.gate = next((step for step in self.steps if step.is_gated), None)
        self.of_product = tuple(takewhile(lambda step: not step.is_gated, self.steps))
        """The steps that see all of the product's columns. A gate leaves the others half."""
        self.coefficients = [c for step in self.steps for c in step.coefficients]
        self.tensors = _tensors(self.steps)
        self.product_tensors = _tensors(self.of_product)
        self.factors = [name for t in self.tensors if t.is_factor for name in self.parts(t)]
        self.outputs = [t.name for t in self.tensors if t.is_output]
        addends = (t for t in self.tensors if not (t.is_factor or t.is_output))
        self.addends = [name for t in addends for name in self.parts(t)]
        self.reads_c_if = next((s.reads_output_if for s in self.steps if s.reads_output_if), "")
        self.constants = self._constants()

    def parts(self, tensor: StepTensor) -> list[str]:
        """Their names. A vector along the product's columns has a part for each weight."""
        is_divided = tensor.per == "column" and tensor in self.product_tensors
        return part_names(tensor.name, self._weights if is_divided else 1)

    def in_cuda(self, name: str) -> str:
        """Of a coefficient or tensor. A user's may be a keyword, or one of our own variables."""
        return f"user_{name}" if name in self._user_names else name

    def _constants(self) -> Mapping[str, Scalar]:
        in_cuda = self.in_cuda
        inputs = {c.name: f"Accumulator(to.{in_cuda(c.name)})" for c in self.coefficients}
        inputs |= {"old": "Accumulator(old.at[i])", "up": "up.at[i]"}
        inputs |= {
            t.name: f"Accumulator({in_cuda(t.name)}{'' if t.per == 'row' else '.at[i]'})"
            for t in self.tensors
        }

        def cuda(steps: Sequence[Step]) -> str:
            return statements(steps, inputs, "{}.at[i] = Result(x);", in_cuda=in_cuda)

        def names(named: Iterable[Coefficient | StepTensor]) -> str:
            return " ".join(in_cuda(it.name) for it in named)

        functions = (dedent(step.functions).strip() for step in self.steps if step.functions)
        return {
            "step_coefficients": names(self.coefficients),
            "step_tensors": names(self.tensors),
            "column_tensors": names(t for t in self.tensors if t.per == "column"),
            "row_tensors": names(t for t in self.tensors if t.per == "row"),
            "element_tensors": names(t for t in self.tensors if t.per == "element"),
            "factor_tensors": names(t for t in self.tensors if t.is_factor),
            "reads_c_if": self.reads_c_if,
            "step_functions": "\n\n".join(functions),
            "step_statements": cuda(self.of_product),
            "output_tensors": names(t for t in self.tensors if t.is_output),
            "divided_tensors": names(t for t in self.tensors if self.parts(t)[1:]),
            "weights": self._weights,
            "gated": self.gate is not None,
            "product_tensors": names(self.product_tensors),
            "gate_statements": cuda(self.steps[len(self.of_product) :]),
        }


def _tensors(steps: Iterable[Step]) -> list[StepTensor]:
    return [tensor for step in steps for tensor in step.tensors]


def epilogue_of(problem: Problem) -> Epilogue:
    return _epilogue(len(shares_of(problem)), problem.user_steps, *problem.steps)


@cache  # Listing a space asks for it with every config.
def _epilogue(weights: int, user_steps: tuple[Step, ...], *names: str) -> Epilogue:
    known = {step.name: step for group in step_groups(user_steps) for step in group}
    for name in names:
        if name not in known and not is_input_step(name):
            raise AutotuneError(f"{name} is not built in: give its file as OPERATION")
    return Epilogue((known[name] for name in known if name in names), weights, user_steps)


def coefficients(problem: Problem) -> dict[str, float]:
    """The values that they are tested with."""
    of_steps = {
        c.name: float(c.for_floats) if problem.dtype.is_float else c.for_integers
        for c in epilogue_of(problem).coefficients
    }
    return {EPS: TESTED_EPS, **of_steps} if has_norm(problem) else of_steps


def statements(
    steps: Iterable[Step],
    inputs: Mapping[str, str],
    store: str,
    *,
    is_reference: bool = False,
    in_cuda: Callable[[str], str] = str,
) -> str:
    """The steps' CUDA, with a C++ expression for each `$NAME`. `store` puts `x` in an output."""
    lines = []
    for step in steps:
        lines += [store.format(in_cuda(tensor.name)) for tensor in step.tensors if tensor.is_output]
        cuda = (is_reference and step.reference_cuda) or step.cuda
        lines += Template(dedent(cuda).strip()).substitute(inputs).splitlines()
    return "\n".join(lines)
