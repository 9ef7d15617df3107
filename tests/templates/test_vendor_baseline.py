"""A baseline that computed something else would make every ratio meaningless."""

from contextlib import suppress

import numpy as np
import pytest
from autotune.templates.matmul.definition import cublaslt
from cublaslt_on_cpu import CublasLtOnCpu
from helpers import tunable_and_problem

from autotune.codegen.source import make_variant
from autotune.core.plan import IllegalConfigError
from autotune.device.backends import find_toolchains, open_runner
from autotune.device.measurement.library import LibrarySequence
from autotune.device.program import Program

WITH_STEPS = [
    ("tf32", "nn", 3, "alpha+beta", "cublas"),
    ("bfloat16", "tt", 3, "bias+relu", "cublas"),
    ("float16", "nt", 1, "alpha+beta+bias+gelu", "cublas"),
    ("float8_e4m3", "nt", 1, "bias", "cublas"),
    ("float64", "tn", 2, "alpha+beta", "cublas"),
    ("bfloat16", "nt", 2, "constant_weight+bias+residual", "cublas"),
    ("bfloat16", "nt", 1, "bias+relu+residual", "cublas+elementwise"),
    ("float32", "nn", 2, "alpha+row_scale+column_scale+bias+silu+residual", "cublas+elementwise"),
    ("bfloat16", "nn", 2, "weights_4_1_1+bias+residual", "cublas"),
    ("float16", "nt", 1, "weights_1_2+column_scale+bias", "cublas+elementwise"),
    ("bfloat16", "nt", 1, "weights_4_1_1+rms_norm", "normalise_rows+cublas"),
    ("bfloat16", "tn", 2, "rms_norm+bias+swiglu+residual", "normalise_rows+cublas+elementwise"),
    ("float16", "nt", 1, "weights_1_1+bias+pre_activation+geglu", "cublas+elementwise"),
    ("float32", "nt", 2, "row_scale+pre_activation+swiglu", "cublas+elementwise"),
    ("bfloat16", "nt", 1, "bias+pre_activation+gelu", "cublas"),
    ("float32", "nn", 1, "beta+pre_activation+relu", "cublas+elementwise"),
    ("bfloat16", "nt", 1, "rms_norm+bias+float32_output", "normalise_rows+cublas"),
    ("float8_e4m3", "nt", 1, "bias+float32_output", "cublas+elementwise"),
]
PLAIN = [
    *[("float32", layout, 1, "", "cublas") for layout in ("nn", "nt", "tn", "tt")],
    ("int8", "nt", 2, "", "cublas"),
    ("int32", "nt", 1, "", "cupy"),
]
CASE = ("dtype", "layout", "batch", "epilogue", "name")


@pytest.mark.gpu
@pytest.mark.parametrize(CASE, [*PLAIN, *WITH_STEPS])
def test_the_vendor_computes_the_same_product(runner, dtype, layout, batch, epilogue, name):
    if dtype == "int32":
        pytest.importorskip("cupy")
    assert run_baseline(runner, runner.stream_handle, dtype, layout, batch, epilogue) == name


@pytest.mark.parametrize(CASE, WITH_STEPS)
def test_the_calls_and_kernels_add_up_to_it(monkeypatch, dtype, layout, batch, epilogue, name):
    monkeypatch.setattr(cublaslt, "_call", CublasLtOnCpu())
    monkeypatch.setattr(cublaslt, "_handle", lambda: None)
    assert run_baseline(open_runner("cpu"), 0, dtype, layout, batch, epilogue) == name


def run_baseline(runner, stream, *manner):
    """Compares every output with the reference, and gives the baseline's name."""
    tunable, problem = tunable_and_problem("matmul", "32x48x80", *manner)
    operation, rng = tunable.operation, np.random.default_rng(0)
    [(peer, choices)] = [(p, found) for p in operation.peers if (found := p.prepare(problem))]
    sequence = LibrarySequence(peer, kernels_of(peer, problem, runner), operation.tensors(problem))

    tensors = {tensor.name: tensor for tensor in operation.tensors(problem)}
    inputs = {
        name: rng.choice(np.int8([-1, 1]), t.extents) for name, t in tensors.items() if t.is_read
    }
    inputs |= {name: x for name, x in operation.inputs(problem, rng).items() if name in inputs}
    sizes = {name: tensor.nbytes for name, tensor in tensors.items()} | sequence.workspaces
    regions = {name: runner.allocate(max(1, nbytes)) for name, nbytes in sizes.items()}
    addresses = {name: region.address for name, region in regions.items()}
    for name, values in inputs.items():
        runner.upload(addresses[name], values.astype(tensors[name].dtype.numpy).tobytes())
    runner.time([sequence.bind(choices[0], stream, addresses)])

    if problem.dtype.is_float:
        inputs = {name: x.astype(float) for name, x in inputs.items()}
    # On signs every sum is exact, so only an activation can differ, and then round the other way.
    slack = 0.01 if any(step.endswith(("gelu", "silu", "glu")) for step in problem.steps) else 0
    for name, want in operation.reference(problem, **inputs).items():
        stored = tensors[name].dtype.numpy
        got = np.frombuffer(runner.download(addresses[name], sizes[name]), stored).astype(float)
        relative = slack if "glu" in problem.epilogue else 0
        np.testing.assert_allclose(got, want.astype(stored).astype(float).ravel(), relative, slack)
    return sequence.name


def kernels_of(peer, problem, runner):
    with suppress(IllegalConfigError):
        if peer.then:
            ours = make_variant(peer.then, problem, {}, runner.device)
            binary = find_toolchains(runner.device)[0].compile(ours.source, ours.plan.entries)
            plan = ours.plan.substituted({}, cublaslt.coefficients(problem))
            return Program(runner, plan, binary)
    return None
