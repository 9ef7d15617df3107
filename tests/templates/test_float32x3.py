"""float32x3 must be as accurate as adding the terms up one by one in float32."""

import numpy as np
import pytest
from autotune.templates.matmul.hopper.wgmma_planes import LEAST_FLOAT32X3_K
from helpers import built_in_variant, family_of

from autotune.device.backends import find_toolchains
from autotune.device.program import Program

DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "wide": lambda rng, shape: rng.standard_normal(shape) * 2 ** rng.uniform(-20, 20, shape),
}


def multiply(runner, a, b):
    (m, k), n = a.shape, b.shape[1]
    config = {**family_of("matmul", "wgmma_planes").starts[1], "aligned": 1}
    variant = built_in_variant("matmul", (m, n, k), "wgmma_planes", config, "float32x3")
    binary = find_toolchains(runner.device)[0].compile(variant.source, variant.plan.entries)
    sizes = {"a": a.nbytes, "b": b.nbytes, "c": m * n * 4, **variant.plan.workspaces}
    regions = {name: runner.allocate(size) for name, size in sizes.items()}
    at = {name: region.address for name, region in regions.items()}
    runner.upload(at["a"], a.tobytes())
    runner.upload(at["b"], b.tobytes())
    program = Program(runner, variant.plan, binary)
    program.bind(at, sizes)()
    return np.frombuffer(runner.download(at["c"], sizes["c"]), np.float32).reshape(m, n)


@pytest.mark.gpu
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("k", [LEAST_FLOAT32X3_K, 65536])
def test_its_error_is_no_worse_than_a_sequential_sums(runner, data, k):
    if runner.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    rng = np.random.default_rng(0)
    a, b = (DATA[data](rng, shape).astype(np.float32) for shape in ((32, k), (k, 64)))
    wide_a, wide_b = a.astype(float), b.astype(float)
    sequential = np.zeros((32, 64), np.float32)
    for column, row in zip(wide_a.T, wide_b, strict=True):  # With fused multiply-adds.
        sequential = (sequential + np.outer(column, row)).astype(np.float32)

    exact, size = wide_a @ wide_b, np.abs(wide_a) @ np.abs(wide_b)
    ours, theirs = (np.abs(c - exact) / size for c in (multiply(runner, a, b), sequential))
    print(f"{data} {k}: mean {ours.mean():.2g}, {theirs.mean():.2g}", end="; ")
    print(f"largest {ours.max():.2g}, {theirs.max():.2g}")
    assert ours.mean() <= theirs.mean()
    assert ours.max() <= theirs.max()
