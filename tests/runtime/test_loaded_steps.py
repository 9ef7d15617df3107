"""`load` with the steps that fuse a layer, against PyTorch's own operators."""

import pytest

import autotune
from autotune import AutotuneError

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.mark.parametrize("layout", ["nt", "nn"])
def test_several_weights_and_a_norm(random, device, layout):
    steps = "constant_weight+weights_32_8_8+rms_norm+bias"
    kernel = autotune.load("matmul", "5x48x24", layout=layout, epilogue=steps, device=device)
    assert "(a, b, b2, b3, norm_weight, bias, bias2, bias3, c, eps)" in repr(kernel)
    x, norm, whole, bias = random(5, 24), random(24), random(48, 24), random(48)
    weights = whole.split([32, 8, 8])
    if layout == "nn":
        weights = [weight.T.contiguous() for weight in weights]
    if device != "cpu":
        torch.cuda.synchronize()  # The weights are promised to be constant.
    found = kernel(x, *weights, norm, *bias.split([32, 8, 8]), eps=0.25)
    normed = F.rms_norm(x.double(), [24], norm.double(), eps=0.25)
    torch.testing.assert_close(found, F.linear(normed, whole.double(), bias.double()).float())


def test_a_gate_with_a_second_output_in_float32(random, device):
    steps = "pre_activation+swiglu+residual+float32_output"
    manner = {"dtype": "bfloat16", "layout": "nt", "batch": 2, "device": device}
    kernel = autotune.load("matmul", "5x32x24", epilogue=steps, **manner)
    x, weight = random(2, 5, 24, dtype=torch.bfloat16), random(2, 32, 24, dtype=torch.bfloat16)
    residual, product = random(2, 5, 16), x.double() @ weight.double().mT
    gates, ups = product.chunk(2, dim=-1)
    wanted = ((F.silu(gates) * ups + residual).float(), product.float())
    torch.testing.assert_close(kernel(x, weight, residual), wanted, atol=1e-4, rtol=1e-5)

    wide = random(2, 5, 64)
    found = kernel(x, weight, residual, c=residual, pre_activation=wide[..., 32:])
    assert found[0] is residual
    torch.testing.assert_close((residual, wide[..., 32:]), wanted, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("eps", [-5, float("nan"), float("inf"), "1"])
def test_a_bad_eps_is_refused_as_linear_refuses_it(random, device, eps):
    kernel = autotune.load("matmul", "4x6x8", layout="nt", epilogue="rms_norm", device=device)
    x, weight, norm = random(4, 8), random(6, 8), random(8)
    for call in (kernel, autotune.linear):
        with pytest.raises(AutotuneError, match="eps must be a finite number, 0 or more"):
            call(x, weight, norm_weight=norm, eps=eps)
    assert kernel(x, weight, norm, eps=0).isfinite().all()


def test_what_does_not_fit_is_named(random, device):
    with pytest.raises(AutotuneError, match="n must be a multiple of 2, not 7"):
        autotune.load("matmul", "4x7x8", epilogue="swiglu", device=device)
    kernel = autotune.load("matmul", "4x6x8", epilogue="weights_1_1+rms_norm+geglu", device=device)
    x, gate, norm = random(4, 8), random(8, 3), random(8)
    with pytest.raises(AutotuneError, match="takes a, b, b2, norm_weight, c, eps"):
        kernel(x, gate, gate, norm)
    with pytest.raises(
        AutotuneError, match=r"b2 must be float32 of shape \(8, 3\), and is missing"
    ):
        kernel(x, gate, norm_weight=norm, eps=1e-5)
    with pytest.raises(AutotuneError, match=r"c must be float32 of shape \(4, 3\)"):
        kernel(x, gate, gate, norm, random(4, 6), eps=1e-5)
