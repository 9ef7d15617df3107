"""`linear` and `load` with fused steps, against PyTorch's own operators."""

import pytest

import autotune
from autotune import AutotuneError
from autotune.device.backends import has_driver
from autotune.runtime.kernel_cache import KernelCache

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.mark.parametrize("rows", [(), (5,), (2, 3)])
@pytest.mark.parametrize(
    ("dtype", "name", "activation"),
    [(torch.float32, "gelu_erf", F.gelu), (torch.bfloat16, "silu", F.silu)],
)
def test_every_step_at_once(random, rows, dtype, name, activation):
    x, weight, bias, residual = (
        random(*shape, dtype=dtype) for shape in ((*rows, 24), (16, 24), (16,), (*rows, 16))
    )
    scales = {"row_scale": random(*rows), "column_scale": random(16)}
    got = autotune.linear(x, weight, bias, name, residual=residual, **scales)
    product = F.linear(x.double(), weight.double())
    scaled = product * scales["row_scale"][..., None] * scales["column_scale"]
    torch.testing.assert_close(got, (activation(scaled + bias) + residual).to(dtype))


def test_exact_gelu_is_as_precise_as_float32_at_any_size(device):
    sizes = torch.cat([torch.linspace(0, 9, 1801), torch.logspace(-30, 38, 69)])
    x = torch.cat([-sizes, sizes, torch.tensor([torch.nan, torch.inf])]).to(device)[:, None]
    got = autotune.linear(x, torch.ones(1, 1, device=device), activation="gelu_erf")
    exact = x.double() * torch.special.ndtr(x.double())
    torch.testing.assert_close(got.double(), exact, rtol=3e-7, atol=1e-7, equal_nan=True)


@pytest.mark.parametrize("columns", [slice(None), slice(16, 32), slice(1, 17)])
def test_the_residual_may_be_the_output(random, columns):
    whole = random(37, 16 if columns.start is None else 48)
    x, weight, wanted = random(37, 24), random(16, 24), whole.clone()
    wanted[:, columns] += F.linear(x.double(), weight.double()).float()
    stream = whole[:, columns]
    assert autotune.linear(x, weight, residual=stream, out=stream) is stream
    torch.testing.assert_close(whole, wanted)


def test_two_views_of_one_row_are_the_same_array(random):
    x, weight, rows = random(1, 24), random(16, 24), random(3, 32)
    wanted = (rows[:1, :16] + F.linear(x.double(), weight.double())).float()
    autotune.linear(x, weight, residual=rows[0, :16][None], out=rows[:1, :16])
    torch.testing.assert_close(rows[:1, :16], wanted)


def test_a_residual_may_be_a_slice_a_broadcast_or_transposed(random):
    x, weight = random(2, 5, 24), random(16, 24)
    product = F.linear(x.double(), weight.double())
    for residual in (
        random(2, 5, 48)[..., 16:32],
        random(5, 16).expand(2, 5, 16),
        random(16).expand(2, 5, 16),
        random(2, 16, 5).mT,
    ):
        got = autotune.linear(x, weight, residual=residual)
        torch.testing.assert_close(got, (product + residual).float())


def test_a_loaded_kernel_adds_in_place(random, device):
    kernel = autotune.load("matmul", "5x16x24", batch=2, epilogue="residual", device=device)
    a, b, c = random(2, 5, 24), random(2, 24, 16), random(2, 5, 16)
    wanted = (c + a.double() @ b.double()).float()
    kernel(a, b, residual=c, c=c)
    torch.testing.assert_close(c, wanted)


def test_any_other_overlap_is_refused_and_changes_nothing(random, device):
    x, weight, rows = random(16, 16), random(16, 16), random(17, 16)
    before = rows.clone()
    with pytest.raises(AutotuneError, match="out overlaps residual"):
        autotune.linear(x, weight, residual=rows[1:], out=rows[:-1])
    with pytest.raises(AutotuneError, match="out overlaps x"):
        autotune.linear(rows[1:], weight, residual=rows[1:], out=rows[1:])
    with_beta = autotune.load("matmul", "16x16x16", epilogue="beta+residual", device=device)
    with pytest.raises(AutotuneError, match="the output c overlaps residual"):
        with_beta(x, weight, rows[1:], rows[1:], beta=1)
    assert torch.equal(rows, before)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("residual", (16,), r"the residual must have the shape \(5, 16\), not \(16,\)"),
        ("row_scale", (16,), r"the row_scale must have the shape \(5,\), not \(16,\)"),
        ("column_scale", (16,), "column_scale must be float32 for .*, not bfloat16"),
        ("out", (16, 5), r"the output must have the shape \(5, 16\), not \(16, 5\)"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(random, name, shape, message):
    x, weight, other = (random(*s, dtype=torch.bfloat16) for s in ((5, 8), (16, 8), shape))
    with pytest.raises(AutotuneError, match=message):
        autotune.linear(x, weight, **{name: other})


def gated(activation):
    return lambda x: activation(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


GATES = {"swiglu": gated(F.silu), "geglu": gated(torch.nn.GELU("tanh"))}


@pytest.mark.parametrize("rows", [(), (2, 3), (0,)])
@pytest.mark.parametrize(("name", "widths"), [("swiglu", [32]), ("geglu", [16, 16])])
def test_a_norm_a_gate_and_every_other_step_at_once(random, rows, name, widths):
    x, norm, weight, bias, residual = (
        random(*shape, dtype=torch.float64)
        for shape in ((*rows, 24), (24,), (32, 24), (32,), (*rows, 16))
    )
    weights = [part.clone() for part in weight.split(widths)]
    row_scale, column_scale = random(*rows).double(), random(32).double()
    steps = {"row_scale": row_scale, "column_scale": column_scale, "residual": residual}
    steps |= {"norm_weight": norm, "pre_activation": True, "constant_weight": True}
    for eps in (0.5, 0):  # It is a run-time value.
        product = F.linear(F.rms_norm(x, (24,), norm, eps), weight)
        before = product * row_scale[..., None] * column_scale + bias
        got = autotune.linear(x, weights, bias, name, eps=eps, **steps)
        torch.testing.assert_close(got, (GATES[name](before) + residual, before))


@pytest.mark.parametrize(
    "stored",
    [
        lambda at, w: w,
        lambda at, w: w.T.contiguous().T,
        lambda at, w: w.T.contiguous().T if at == 1 else w,
        lambda at, w: w.repeat(1, at + 1)[:, :24],
        lambda at, w: w.T.repeat(1, 2)[:, : len(w)].T,
        lambda at, w: w.repeat_interleave(2, 1)[:, ::2] if at else w,
    ],
    ids=["dense", "transposed", "one transposed", "slices", "transposed slices", "with steps"],
)
def test_separate_weights_act_as_if_concatenated(random, stored):
    x, widths = random(5, 24), (32, 8, 8)
    weights, biases = [random(n, 24) for n in widths], [random(n) for n in widths]
    wanted = F.linear(x.double(), torch.cat(weights).double()) + torch.cat(biases)
    given = tuple(stored(at, weight) for at, weight in enumerate(weights))
    for bias in (tuple(biases), torch.cat(biases)):
        torch.testing.assert_close(autotune.linear(x, given, bias), wanted.float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_float32_output_is_not_rounded_to_the_inputs_type(random, dtype):
    x, weight, bias = random(5, 24, dtype=dtype), random(16, 24, dtype=dtype), random(16)
    wanted = (F.linear(x.double(), weight.double()) + bias).float()
    torch.testing.assert_close(autotune.linear(x, weight, bias, out_dtype=torch.float32), wanted)
    out = torch.zeros_like(wanted)
    torch.testing.assert_close(autotune.linear(x, weight, bias, out=out), wanted)
    assert autotune.linear(x, weight, out_dtype=dtype).dtype == dtype


def test_a_strided_output_comes_back_beside_the_pre_activation(random):
    x, weight, whole = random(5, 24), random(16, 24), random(5, 32)
    product = F.linear(x.double(), weight.double()).float()
    for out in (whole[:, 16:], whole[:, ::2]):
        got, before = autotune.linear(x, weight, None, "relu", out=out, pre_activation=True)
        assert got is out
        torch.testing.assert_close((got, before), (product.relu(), product))


@pytest.mark.parametrize("copied", ["", "x", "weight", "second", "norm_weight", "trained"])
def test_a_weight_that_the_call_copies_or_trains_is_not_constant(
    random, device, monkeypatch, copied
):
    kinds, launcher = [], KernelCache.launcher
    monkeypatch.setattr(KernelCache, "launcher", lambda *a: kinds.append(a[2]) or launcher(*a))
    shapes = {"x": (5, 24), "weight": (8, 24), "second": (8, 24), "norm_weight": (24,)}
    x, weight, second, norm = (
        random(*shape, 2)[..., 0] if name == copied else random(*shape)
        for name, shape in shapes.items()
    )
    weights = (weight, second.requires_grad_(copied == "trained"))
    got = autotune.linear(x, weights, norm_weight=norm, eps=1e-5, constant_weight=True)
    normed = F.rms_norm(x.double(), (24,), norm.double(), 1e-5)
    torch.testing.assert_close(got, F.linear(normed, torch.cat(weights).double()).float())
    travels = device == "cpu" and has_driver()
    [kind] = kinds
    assert ("constant_weight" in kind.epilogue) == (copied in ("", "x") and not travels)
