"""The float64 product that variants are compared with on the GPU."""

from autotune import Config, Device, Family, Launch, Plan, Problem

from ...launch_rules import count_tiles, template_beside
from .epilogue import coefficients, epilogue_of, statements
from .operands import SCALES, is_scaled, operand_constants

_INDICES = {"column": "col", "row": "item * m + row", "element": "offset"}


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    epilogue, numbers = epilogue_of(problem), coefficients(problem)
    arguments = (
        *("a", "b", "c"),
        *(SCALES if is_scaled(problem) else ()),
        *map(float, numbers.values()),
        *(tensor.name for tensor in epilogue.tensors),
        *(["old_c"] if epilogue.reads_c_if else []),
        *(m, n, k),
    )
    inputs = {
        **{name: f"Accumulator(Signed({name}))" for name in numbers},
        **{t.name: f"widen({t.name}[{_INDICES[t.per]}])" for t in epilogue.tensors},
        "old": "widen(old_c[offset])",
    }
    cuda = (step.reference_cuda or step.cuda for step in epilogue.steps)
    constants = {
        **operand_constants(problem),
        "exact": "double" if problem.dtype.is_float else "unsigned",
        "signed": "double" if problem.dtype.is_float else "int",
        "step_statements": statements(cuda, inputs),
    }
    grid = (count_tiles(m, n, 64, 64, problem.batch),)
    return Plan([Launch("matmul_reference", grid, (16, 16), arguments)], constants)


REFERENCE = Family("reference", "matmul", template_beside(__file__), plan)
