"""A baseline that computed something else would make every ratio meaningless."""

import numpy as np
import pytest
from helpers import subject_and_problem

from autotune.backends.selection import open_runner


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_cublas_computes_the_same_product(runner, dtype, layout):
    subject, problem = subject_and_problem("matmul", "24x40x56", dtype, layout)
    [peer], (a, b, c) = subject.operation.peers, subject.operation.tensors(problem)
    rng = np.random.default_rng(0)
    inputs = {t.name: rng.choice([-1.0, 1.0], t.extents) for t in (a, b)}
    regions = {name: runner.allocate(peer.workspace_bytes) for name in ("a", "b", "c", "workspace")}
    for name, values in inputs.items():
        runner.upload(regions[name].address, values.astype(problem.dtype.numpy).tobytes())
    peer.prepare(problem)[0](
        {n: region.address for n, region in regions.items()}, runner.stream_handle
    )
    got = np.frombuffer(runner.download(regions["c"].address, c.nbytes), problem.dtype.numpy)
    want = subject.operation.reference(problem, **inputs)["c"]
    assert np.array_equal(got.astype(float).reshape(c.extents), want)


@pytest.fixture(scope="module")
def runner():
    opened = open_runner("cuda:0")
    yield opened
    opened._context.pop()
