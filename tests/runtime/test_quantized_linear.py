"""`linear` with float8 and int4 weights, and `quantize`, against dequantising in PyTorch."""

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT

import autotune
from autotune import AutotuneError
from autotune.runtime.kernel_cache import KernelCache

torch = pytest.importorskip("torch")
from quantized import BF16, FLOAT8, assert_near, dequantized, int4_weight, scale_like  # noqa: E402

F = torch.nn.functional
M, N, K = 5, 136, 272  # Both end inside a block.


@pytest.fixture
def kinds(monkeypatch):
    """Those that have been launched."""
    found, launcher = [], KernelCache.launcher
    monkeypatch.setattr(KernelCache, "launcher", lambda *a: found.append(a[2]) or launcher(*a))
    return found


@pytest.mark.parametrize(
    ("rows", "of_x", "of_weight", "steps"),
    [
        ((M,), (), (1,), ""),
        ((M,), (M,), (N,), "rowwise"),
        ((2, 3), (2, 3, 1), (N, 1), "rowwise"),
        ((M,), (1, 1), (N,), "rowwise"),
        ((M,), (M, 1), (), "rowwise"),
        ((), (), (N, 1), "rowwise"),
        ((M,), (M, 3), (2, 3), "blockwise"),
        ((2, 3), (2, 3, 3), (2, 3), "blockwise"),
        ((), (3,), (2, 3), "blockwise"),
    ],
)
def test_the_shapes_of_the_scales_say_the_form(random, kinds, rows, of_x, of_weight, steps):
    x, weight = random(*rows, K, dtype=FLOAT8), random(N, K, dtype=FLOAT8)
    x_scale, weight_scale = scale_like(x, *of_x), scale_like(x, *of_weight)
    got = autotune.linear(x, weight, weight_scale=weight_scale, x_scale=x_scale)
    assert_near(got, F.linear(dequantized(x, x_scale), dequantized(weight, weight_scale)))
    assert (got.dtype, [kind.epilogue for kind in kinds]) == (BF16, [steps])


@pytest.mark.parametrize("of_weight", [(), (N, 1), (2, 3)])
@pytest.mark.parametrize("rows", [(1,), (2, 3), (0,)])
def test_a_16_bit_input_is_quantised_with_the_matching_scales(random, rows, of_weight):
    x, weight = random(*rows, K, dtype=BF16), random(N, K, dtype=FLOAT8)
    x[..., :128] *= 50  # Then a scale for each row would round the other blocks differently.
    weight_scale = scale_like(x, *of_weight)
    got = autotune.linear(x, weight, weight_scale=weight_scale, out_dtype=torch.float32)
    quantized, x_scale = autotune.quantize(x, blockwise=of_weight == (2, 3))
    wanted = F.linear(dequantized(quantized, x_scale), dequantized(weight, weight_scale))
    assert_near(got, wanted, 1e-3)


@pytest.mark.parametrize("blockwise", [False, True])
def test_quantize_gives_what_scaled_mm_takes(random, blockwise):
    x = random(2, 3, 2 * K, dtype=BF16)[..., :K]
    quantized, scale = autotune.quantize(x, blockwise)
    runs = x.float().split(128 if blockwise else K, -1)
    torch.testing.assert_close(scale, torch.stack([run.abs().amax(-1) / 448 for run in runs], -1))
    assert scale.stride()[:-1] == (3, 1)
    assert quantized.dtype == FLOAT8
    torch.testing.assert_close(dequantized(quantized, scale), x.double(), rtol=2**-4, atol=1e-4)


def test_quantize_refuses_empty_rows_rather_than_leave_their_scales_unwritten(random):
    with pytest.raises(AutotuneError, match="an empty row has no scale"):
        autotune.quantize(random(3, 0, dtype=BF16))
    assert autotune.quantize(random(0, 8, dtype=BF16))[1].shape == (0, 1)


def test_block_scales_are_copied_only_if_they_are_row_major(random, monkeypatch):
    x, weight = random(M, K, dtype=FLOAT8), random(N, K, dtype=FLOAT8)
    by_rows, weight_scale, copies = scale_like(x, M, 3), scale_like(x, 2, 3), []
    by_columns, contiguous = by_rows.T.contiguous().T, torch.Tensor.contiguous
    monkeypatch.setattr(torch.Tensor, "contiguous", lambda t: copies.append(t) or contiguous(t))
    got = autotune.linear(x, weight, weight_scale=weight_scale, x_scale=by_columns)
    assert not copies
    assert torch.equal(got, autotune.linear(x, weight, weight_scale=weight_scale, x_scale=by_rows))
    assert len(copies) == 1


@pytest.mark.parametrize(("of_x", "of_weight"), [((), ()), ((M, 1), (N,)), ((M, 3), (2, 3))])
def test_float8_takes_several_weights_and_every_step(random, of_x, of_weight):
    x, gate, up = (random(rows, K, dtype=FLOAT8) for rows in (M, N, N))
    up = up.T.contiguous().T
    x_scale, scales = scale_like(x, *of_x) / 16, [scale_like(x, *of_weight) for _ in range(2)]
    bias, out = random(2 * N, dtype=BF16), random(M, N, dtype=BF16)
    merged = torch.cat([dequantized(w, s) for w, s in zip((gate, up), scales, strict=True)])
    gates, ups = F.linear(dequantized(x, x_scale), merged, bias.double()).chunk(2, -1)
    wanted = F.silu(gates) * ups + out
    steps = {"residual": out, "out": out, "constant_weight": True}
    autotune.linear(x, (gate, up), bias, "swiglu", weight_scale=scales, x_scale=x_scale, **steps)
    assert_near(out, wanted)


@pytest.mark.parametrize(
    ("group", "zero_points", "dtype"), [(32, True, torch.float16), (128, False, BF16)]
)
def test_int4_takes_several_weights_and_every_step(random, device, group, zero_points, dtype):
    made = [int4_weight(n, 256, group, zero_points, dtype, device) for n in (64, 24)]
    weights, values = zip(*made, strict=True)
    x, norm, bias, residual = (
        random(*shape, dtype=dtype) for shape in ((2, 3, 256), (256,), (88,), (2, 3, 88))
    )
    assert_near(autotune.linear(x, weights[0]), F.linear(x.double(), values[0]))
    steps = {"norm_weight": norm, "eps": 1e-5, "residual": residual, "constant_weight": True}
    normed = F.rms_norm(x.double(), (256,), norm.double(), 1e-5)
    wanted = F.silu(F.linear(normed, torch.cat(values), bias.double())) + residual
    assert_near(autotune.linear(x, weights, bias, "silu", **steps), wanted)


def test_a_users_step_follows_quantised_weights(random, device):
    file, x = ROOT / "examples/softcap.py", random(M, 256, dtype=BF16)
    int4, values = int4_weight(N, 256, 64, False, BF16, device)
    float8, scale = random(N, 256, dtype=FLOAT8), scale_like(x, N) / 16
    scaled = F.linear(dequantized(*autotune.quantize(x)), dequantized(float8, scale))
    inputs = {"cap": 3.0, "sharpness": scale_like(x, N)}
    for weight, weight_scale, product, dtype, step in (
        (int4, None, F.linear(x.double(), values), "bfloat16", "int4_64"),
        (float8, scale, scaled, "float8_e4m3", "rowwise"),
    ):
        manner = {"dtype": dtype, "layout": "nt", "epilogue": f"{step}+softcap", "device": device}
        autotune.tune(file, (M, N, 256), trials=1, **manner)
        got = autotune.linear(
            x, weight, weight_scale=weight_scale, step_file=file, step_inputs=inputs
        )
        assert_near(got, 3 * torch.tanh(product * inputs["sharpness"] / 3))


def test_numpy_arrays():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(M, K)).astype(ml_dtypes.bfloat16)
    weight = generator.normal(size=(N, K)).astype(ml_dtypes.float8_e4m3fn)
    scale = generator.uniform(0.5, 2, (2, 3)).astype(np.float32)
    quantized, x_scale = autotune.quantize(x, blockwise=True)
    assert (quantized.dtype, x_scale.shape, x_scale.flags.f_contiguous) == (weight.dtype, (M, 3), 1)
    left = quantized.astype(float) * np.kron(x_scale, np.ones(128))[:, :K]
    right = weight.astype(float) * np.kron(scale, np.ones((128, 128)))[:N, :K]
    for given, of_x in ((x, None), (quantized, np.ascontiguousarray(x_scale))):
        got = autotune.linear(given, weight, weight_scale=scale, x_scale=of_x)
        assert_near(torch.tensor(got.astype(float)), torch.tensor(left @ right.T))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"weight_scale": (3, 2)},
            r"weight_scale must have one element, the shape \(136,\) or \(136, 1\) for rows, "
            r"or \(2, 3\) for blocks, not \(3, 2\)$",
        ),
        (
            {"weight_scale": (1, N), "x": BF16, "x_scale": None},
            r"\(2, 3\) for blocks, not \(1, 136",
        ),
        ({"x_scale": (M, 1)}, r"x_scale must have the shape \(5, 3\), as .* not \(5, 1\)$"),
        ({"weight_scale": (N,)}, r"x_scale must have one element, or the shape \(5,\) or \(5, 1\)"),
        ({"weight_scale": None}, "a float8 weight needs weight_scale"),
        ({"x_scale": None}, "a float8 x needs x_scale"),
        ({"x": BF16}, "x_scale is for a float8_e4m3 x, not bfloat16"),
        ({"weight": BF16}, "weight_scale is for a float8_e4m3 weight, not bfloat16"),
        ({"weight": BF16, "weight_scale": None}, "a float8 x needs a float8 weight"),
        ({"x": torch.float32, "x_scale": None}, "x must be .* bfloat16 or float16, not float32"),
    ],
)
def test_scales_that_do_not_fit_get_one_line(changes, message):
    given = {"x": FLOAT8, "weight": FLOAT8, "x_scale": (M, 3), "weight_scale": (2, 3)} | changes
    x, weight = torch.ones(M, K).to(given.pop("x")), torch.ones(N, K).to(given.pop("weight"))
    scales = {name: shape and torch.ones(shape) for name, shape in given.items()}
    with pytest.raises(AutotuneError, match=message):
        autotune.linear(x, weight, **scales)


def test_weights_that_do_not_go_together_are_refused():
    x, plain, float8 = (torch.ones(4, 256).to(dtype) for dtype in (BF16, BF16, FLOAT8))
    [coarse, _], [fine, _] = (int4_weight(4, 256, group, False, BF16, "cpu") for group in (64, 32))
    one, blocks = torch.ones(()), torch.ones(1, 2)
    for weight, scale, message in [
        ((coarse, fine), None, "all must be, with the same group size"),
        ((coarse, plain), None, "if one weight is int4, all must be"),
        (coarse, one, "holds its own scales"),
        ((float8, float8), one, "an array for each of the 2 weights"),
        ((float8, float8), (one, blocks), "block scales for every weight, or for none"),
        (float8, one.bfloat16(), "weight_scale must be float32"),
    ]:
        with pytest.raises(AutotuneError, match=message):
            autotune.linear(x, weight, weight_scale=scale)
    with pytest.raises(AutotuneError, match="leave out x_scale"):
        autotune.linear(x, coarse, x_scale=one)
    with pytest.raises(AutotuneError, match=r"weight\.scale must be float16"):
        autotune.linear(x.half(), coarse)
    with pytest.raises(AutotuneError, match=r"not \(4, 128\) and \(4, 256\)"):
        autotune.linear(x[:, :128], coarse)
    with pytest.raises(AutotuneError, match=r"quantize takes bfloat16 or float16 .* not float32"):
        autotune.quantize(x.float())


def test_after_warmup_neither_a_call_nor_load_compiles(monkeypatch):
    x, weight = torch.ones(M, K, dtype=BF16), torch.ones(3, N, K).to(FLOAT8)
    autotune.warmup(dtype="bfloat16", epilogue="blockwise", db="t.db")
    autotune.warmup(dtype="float8_e4m3", layout="nt", epilogue="blockwise", db="t.db")
    loaded = autotune.load("quantize", (M, K), dtype="bfloat16", epilogue="blockwise", db="t.db")
    monkeypatch.setattr(KernelCache, "_compile", None)
    assert loaded(x)[1].shape == (3, M)
    offsets, scale = torch.tensor([1, 3, M], dtype=torch.int32), torch.ones(3, 2, 3)
    grouped = autotune.grouped_linear(x, weight, offsets, weight_scale=scale, db="t.db")
    assert torch.equal(grouped, autotune.linear(x, weight[0], weight_scale=scale[0], db="t.db"))
