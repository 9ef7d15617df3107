"""`linear` and `load` with scales and a residual, against PyTorch's own operators."""

import pytest

import autotune
from autotune import AutotuneError

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=device).to(dtype)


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
