"""`grouped_linear`, against a loop over the experts."""

import numpy as np
import pytest

import autotune
from autotune import AutotuneError
from autotune.runtime.kernel_cache import KernelCache

torch = pytest.importorskip("torch")
from quantized import BF16, FLOAT8, assert_near, by_expert, dequantized, scale_like  # noqa: E402

M, N, K = 21, 32, 64


def offsets_like(x, ends):
    return torch.tensor(ends, dtype=torch.int32, device=x.device)


@pytest.mark.parametrize("ends", [[3, 10, 11, M], [0, 9, 9, M], [0, M, M, M], [M]])
@pytest.mark.parametrize("layout", ["nt", "nn"])
def test_each_run_of_rows_meets_its_own_weight_where_that_lies(random, monkeypatch, ends, layout):
    kinds, launcher = [], KernelCache.launcher
    monkeypatch.setattr(KernelCache, "launcher", lambda *a: kinds.append(a[2]) or launcher(*a))
    x, weight = random(M, K, dtype=BF16), random(len(ends), N, K, dtype=BF16)
    weight = weight if layout == "nt" else weight.mT.contiguous().mT
    got = autotune.grouped_linear(x, weight, offsets_like(x, ends))
    assert_near(got, by_expert(x, weight, ends))
    assert [(kind.layout, kind.batched) for kind in kinds] == [(layout, len(ends) > 1)]


@pytest.mark.parametrize("ends", [[4, 4, M], [M]])
def test_every_step_at_once_on_slices(random, ends):
    experts, row_scale = len(ends), random(M)
    x, weight = random(K, M, dtype=BF16).T, random(experts, 2 * N, 2 * K, dtype=BF16)[:, N:, :K]
    bias, residual = random(experts, N), random(M, N)[:, ::2]
    offsets = offsets_like(x, ends)
    steps = {"row_scale": row_scale, "residual": residual, "out_dtype": torch.float32}
    got = autotune.grouped_linear(x, weight, offsets, bias, "swiglu", **steps)
    own_bias = bias.repeat_interleave(offsets.diff(prepend=offsets[:1] * 0), 0)
    gate, up = (by_expert(x, weight, ends) * row_scale[:, None] + own_bias).chunk(2, -1)
    assert_near(got, torch.nn.functional.silu(gate) * up + residual, 1e-4)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ([5, 12, 17], [5, 12, 17]),
        ([12, 5, 17], [12, 12, 17]),
        ([-7, 4, 2], [0, 4, 4]),
        ([6, M + 3, 2**31 - 1], [6, M, M]),
        ([-(2**31), -1, 0], [0, 0, 0]),
    ],
)
@pytest.mark.parametrize("columns", [slice(None), slice(N, 2 * N), slice(0, 2 * N, 2)])
def test_no_offsets_write_past_their_last_or_outside_the_output(random, given, meant, columns):
    x, weight = random(M, K, dtype=BF16), random(3, N, K, dtype=BF16)
    whole = random(M + 16, N if columns.stop is None else 3 * N, dtype=BF16)
    before, written = whole.clone(), (slice(8, 8 + meant[-1]), columns)
    autotune.grouped_linear(x, weight, offsets_like(x, given), out=whole[8:-8, columns])
    assert_near(whole[written], by_expert(x, weight, meant))
    before[written] = whole[written]
    assert torch.equal(whole, before)


@pytest.mark.parametrize("ends", [[7, 7, M], [M]])
def test_float8_with_block_scales(random, ends):
    x, weight = random(M, 272, dtype=BF16), random(len(ends), 136, 272, dtype=FLOAT8)
    weight_scale, offsets = scale_like(x, len(ends), 2, 3), offsets_like(x, ends)
    quantized, x_scale = autotune.quantize(x, blockwise=True)
    wanted = by_expert(dequantized(quantized, x_scale), dequantized(weight, weight_scale), ends)
    for given, scale in ((x, None), (quantized, x_scale), (quantized, x_scale.contiguous())):
        got = autotune.grouped_linear(
            given, weight, offsets, weight_scale=weight_scale, x_scale=scale
        )
        assert_near(got, wanted)


def test_numpy_arrays_and_a_loaded_kernel():
    generator, offsets = np.random.default_rng(0), np.array([2, 9], np.int32)
    x, weight = (generator.normal(size=s).astype(np.float32) for s in ((10, K), (2, N, K)))
    wanted = np.concatenate([x[:2] @ weight[0].T, x[2:9] @ weight[1].T, np.ones((1, N))])
    loaded = autotune.load("grouped_matmul", (10, N, K), layout="nt", batch=2)
    for got in (
        autotune.grouped_linear(x, weight, offsets, out=np.ones((10, N), np.float32)),
        loaded(x, weight, offsets, np.ones((10, N), np.float32)),
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_arguments_that_do_not_fit_are_named():
    x, weight = torch.ones(M, K, dtype=BF16), torch.ones(3, N, K, dtype=BF16)
    given = {"x": x, "weight": weight, "offsets": offsets_like(x, [1, 2, M])}
    for changes, message in [
        ({"weight": weight[0]}, r"weight as \[experts, out, in\], not \(21, 64\) and \(32, 64\)"),
        ({"weight": (weight, weight)}, "takes one weight"),
        ({"offsets": given["offsets"][1:]}, r"offsets must have the shape \(3,\), not \(2,\)"),
        ({"offsets": given["offsets"].long()}, "offsets must be int32"),
        ({"offsets": None}, "offsets must be an array"),
        ({"bias": weight[0, :, 0]}, r"bias must have the shape \(3, 32\), not \(32,\)"),
        (
            {"weight": weight.to(FLOAT8), "weight_scale": torch.ones(3, N)},
            r"weight_scale must have the shape \(3, 1, 1\), not \(3, 32\)",
        ),
    ]:
        with pytest.raises(AutotuneError, match=message):
            autotune.grouped_linear(**given | changes)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BF16, FLOAT8])
def test_a_cuda_graph_reads_the_offsets_at_each_replay(dtype):
    x, weight = torch.randn(300, 256).cuda().bfloat16(), torch.randn(4, 256, 256).cuda().to(dtype)
    scale = scale_like(x, 4, 2, 2) if dtype == FLOAT8 else None
    offsets, graph = offsets_like(x, [75, 150, 225, 300]), torch.cuda.CUDAGraph()
    autotune.grouped_linear(x, weight, offsets, weight_scale=scale)
    with torch.cuda.graph(graph):
        got = autotune.grouped_linear(x, weight, offsets, weight_scale=scale)
    if dtype == FLOAT8:
        exact = dequantized(*autotune.quantize(x, blockwise=True)), dequantized(weight, scale)
    for ends in ([1, 130, 130, 300], [0, 0, 300, 300], [200, 210, 299, 300]):
        offsets.copy_(offsets_like(x, ends))
        graph.replay()
        assert_near(got, by_expert(*(exact if dtype == FLOAT8 else (x, weight)), ends))
