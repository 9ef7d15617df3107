"""The float64 product that variants are compared with on the GPU."""

from collections.abc import Sequence

from autotune import Config, Device, Family, Launch, Plan, Problem
from autotune.core.step import Step, StepTensor

from ...launch_rules import count_tiles, template_beside
from .epilogue import coefficients, epilogue_of, statements
from .input_steps import NORM_WEIGHT, OFFSETS, has_norm, is_blockwise, is_grouped, widths_of
from .operands import SCALES, is_scaled, matrices, operand_constants, weights
from .scales import A_SCALE, b_scales, zero_points

_OFFSET = "(item * m + row) * width + col"
_INDICES = {"column": "col", "row": "item * m + row", "element": _OFFSET}


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    m, n, k = problem.shape
    epilogue, numbers = epilogue_of(problem), coefficients(problem)
    arguments = (
        *("a", [weight.name for weight in weights(problem)], widths_of(problem), "c"),
        *([NORM_WEIGHT] if has_norm(problem) else ()),
        *(SCALES if is_scaled(problem) else ()),
        *([A_SCALE] if is_blockwise(problem) else ()),
        *([t.name for t in parts] for parts in (b_scales(problem), zero_points(problem)) if parts),
        *((OFFSETS, problem.batch) if is_grouped(problem) else ()),
        *map(float, numbers.values()),
        *(epilogue.parts(tensor) for tensor in epilogue.tensors),
        *(["old_c"] if epilogue.reads_c_if else []),
        *(m, n, k),
    )

    def element(tensor: StepTensor) -> str:
        if epilogue.parts(tensor)[1:]:
            return f"widen({tensor.name}.at[widths.locate(col).part][widths.locate(col).col])"
        if tensor.per == "column" and is_grouped(problem):
            return f"widen({tensor.name}[b_item * n + col])"
        return f"widen({tensor.name}[{_INDICES[tensor.per]}])"

    def cuda(steps: Sequence[Step]) -> str:
        return statements(steps, inputs, f"{{}}[{_OFFSET}] = x;", is_reference=True)

    inputs = {
        **{name: f"Accumulator(Signed({name}))" for name in numbers},
        **{tensor.name: element(tensor) for tensor in epilogue.tensors},
        **{"old": f"widen(old_c[{_OFFSET}])", "up": "up"},
    }
    constants = {
        **operand_constants(problem),
        "exact": "double" if problem.dtype.is_float else "unsigned",
        "signed": "double" if problem.dtype.is_float else "int",
        "normed": has_norm(problem),
        "step_coefficients": " ".join(numbers),
        "step_statements": cuda(epilogue.of_product),
        "gate_statements": cuda(epilogue.steps[len(epilogue.of_product) :]),
    }
    items = 1 if is_grouped(problem) else problem.batch
    grid = (count_tiles(m, matrices(problem)[2].shape[-1], 64, 64, items),)
    return Plan([Launch("matmul_reference", grid, (16, 16), arguments)], constants)


REFERENCE = Family("reference", "matmul", template_beside(__file__), plan)
