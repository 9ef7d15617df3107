"""The launch of the kernel in `wgmma_output.j2`, which multiplies and writes C."""

from autotune import Launch, Tensor
from autotune.core.plan import Scalar

from ...definition.operands import PTX_TYPES, matrices, output
from .pipeline import BAND, ROW_BYTES, Pipeline, box_map


def plan_product(
    pipeline: Pipeline, a: Tensor, b: Tensor, *, c_is_aligned: bool
) -> tuple[Launch, dict[str, Scalar]]:
    """The launch, and the template's constants."""
    problem, c = pipeline.problem, matrices(pipeline.problem)[2]
    slabs = pipeline.lines[1] * c.dtype.size // ROW_BYTES if pipeline.fills_slabs else 0
    tma_stores = c_is_aligned and slabs > 0
    launch = pipeline.launch(
        "matmul_wgmma",
        a,
        b,
        *([box_map(c, BAND)] if tma_stores else []),
        *(output(problem), *problem.shape, problem.batch, pipeline.group),
    )
    return launch, {
        **pipeline.constants,
        "run": pipeline.run if c_is_aligned else 1,
        "slabs": slabs,
        "tma_stores": tma_stores,
        "result_ptx_type": PTX_TYPES[c.dtype.name] if c.dtype.size == 2 else "",
    }
