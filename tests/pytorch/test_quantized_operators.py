"""Quantised and grouped calls where PyTorch watches: compiled, under autocast, with gradients."""

import pytest

import autotune
from autotune import AutotuneError

torch = pytest.importorskip("torch")
from quantized import BF16, FLOAT8, int4_weight, scale_like  # noqa: E402

N, K = 136, 384


@pytest.fixture
def calls(random, device):
    """Each takes bfloat16 of [M, K], and a bias."""
    float8, experts = random(N, K, dtype=FLOAT8), random(3, N, K, dtype=BF16)
    one, rows, blocks = (scale_like(float8, *shape) for shape in ((), (N, 1), (2, 3)))
    int4 = [int4_weight(N // 2, K, 64, True, BF16, device)[0] for _ in range(2)]
    of_experts, float8_experts = scale_like(float8, 3, 2, 3), experts.to(FLOAT8)
    offsets = torch.tensor([1, 2, 1000], dtype=torch.int32, device=device)

    def quantized_apart(x, bias):
        quantized, scale = autotune.quantize(x.bfloat16()[None], blockwise=True)
        return autotune.linear(quantized, float8, bias, weight_scale=blocks, x_scale=scale)

    return {
        "tensor": lambda x, bias: autotune.linear(x, float8, bias, weight_scale=one),
        "rows": lambda x, bias: autotune.linear(
            x, [float8] * 2, [bias] * 2, weight_scale=[rows] * 2
        ),
        "blocks": quantized_apart,
        "int4": lambda x, bias: autotune.linear(x, int4, bias, "swiglu"),
        "grouped": lambda x, bias: autotune.grouped_linear(x, experts, offsets, bias.expand(3, N)),
        "grouped blocks": lambda x, bias: autotune.grouped_linear(
            x, float8_experts, offsets, bias.expand(3, N), "swiglu", weight_scale=of_experts
        ),
    }


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", None), ("aot_eager", True)])
def test_one_graph_serves_any_number_of_rows(random, calls, backend, dynamic):
    def every_call(x, bias):
        return [call(x, bias) for call in calls.values()]

    torch.compiler.reset()
    compiled = torch.compile(every_call, backend=backend, fullgraph=True, dynamic=dynamic)
    bias = random(N, dtype=BF16)
    for rows, stance in ((5, "default"), (3, "fail_on_recompile"), (130, "fail_on_recompile")):
        x = random(rows, K, dtype=BF16)
        torch._dynamo.mark_dynamic(x, 0)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(x, bias), every_call(x, bias), rtol=0, atol=0)


def test_autocast_casts_the_input_and_the_bias_but_no_scale(random, calls, device):
    x, bias = random(5, K), random(N)
    for call in calls.values():
        with torch.autocast(device.partition(":")[0], BF16):
            got = call(x, bias)
        assert torch.equal(got, call(x.bfloat16(), bias.bfloat16()))


@pytest.mark.parametrize("trained", ["x", "bias"])
def test_a_call_that_would_lose_a_gradient_is_refused(random, calls, trained):
    given = {"x": random(5, K, dtype=BF16), "bias": random(N, dtype=BF16)}
    given[trained].requires_grad_()
    for call in calls.values():
        with pytest.raises(AutotuneError, match=r"has no gradient: call it under torch\.no_grad"):
            call(*given.values())
        with torch.no_grad():
            assert not call(*given.values()).requires_grad
