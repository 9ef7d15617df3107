"""A baseline that computed something else would make every ratio meaningless."""

import numpy as np
import pytest
from autotune.templates.matmul.definition.cublaslt import WORKSPACE_BYTES
from autotune.templates.matmul.definition.unfused import REST, divide_steps
from helpers import tunable_and_problem

from autotune.codegen.source import make_variant
from autotune.device.gpu.nvrtc import Nvrtc
from autotune.device.program import Program


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "layout", "batch", "epilogue"),
    [
        *[("float32", layout, 1, "") for layout in ("nn", "nt", "tn", "tt")],
        ("tf32", "nn", 3, "alpha+beta"),
        ("bfloat16", "tt", 3, "bias+relu"),
        ("float16", "nt", 1, "alpha+beta+bias+gelu"),
        ("float8_e4m3", "nt", 1, "bias"),
        ("int8", "nt", 2, ""),
        ("float64", "tn", 2, "alpha+beta"),
        ("int32", "nt", 1, ""),
        ("bfloat16", "nt", 2, "bias+residual"),
        ("bfloat16", "nt", 1, "bias+relu+residual"),
        ("float32", "nn", 2, "alpha+row_scale+column_scale+bias+silu+residual"),
    ],
)
def test_the_vendor_computes_the_same_product(runner, dtype, layout, batch, epilogue):
    tunable, problem = tunable_and_problem("matmul", "32x48x80", dtype, layout, batch, epilogue)
    if dtype == "int32":
        pytest.importorskip("cupy")
    operation, rng = tunable.operation, np.random.default_rng(0)
    tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
    inputs = {
        name: rng.choice(np.int8([-1, 1]), t.extents) for name, t in tensors.items() if t.is_read
    }
    inputs |= {name: x for name, x in operation.inputs(problem, rng).items() if name in inputs}
    regions = {name: runner.allocate(WORKSPACE_BYTES) for name in (*tensors, "workspace")}
    for name, values in inputs.items():
        runner.upload(regions[name].address, values.astype(tensors[name].dtype.numpy).tobytes())

    first_choice, *_ = (enqueue for peer in operation.peers for enqueue in peer.prepare(problem))
    addresses = {name: region.address for name, region in regions.items()}
    first_choice(addresses, runner.stream_handle)
    if divide_steps(problem)[1]:
        rest = make_variant(REST, problem, {}, runner.device)
        binary = Nvrtc.find(runner.device.arch).compile(rest.source, rest.plan.entries)
        Program(runner, rest.plan, binary).bind(addresses, {})()

    c = tensors["c"]
    got = np.frombuffer(runner.download(regions["c"].address, c.nbytes), c.dtype.numpy)
    inputs = {name: x.astype(float) if c.dtype.is_float else x for name, x in inputs.items()}
    want = operation.reference(problem, **inputs)["c"].astype(c.dtype.numpy)
    slack = 0.01 if "gelu" in epilogue or "silu" in epilogue else 0
    np.testing.assert_allclose(got.astype(float), want.astype(float).ravel(), rtol=0, atol=slack)
