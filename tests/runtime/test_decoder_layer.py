"""Chains of `linear` calls on a GPU, where a kernel may start before the previous one has ended."""

from functools import partial

import pytest

import autotune

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.gpu
HIDDEN, INNER, QKV, EPS = 2048, 8192, (2048, 512, 512), 1e-5
TOKENS = [1, 32, 500]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, scale=1.0):
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def layer_inputs(tokens, outlier=1):
    x, attended = random(tokens, HIDDEN), random(tokens, HIDDEN)
    x[:, [3, 700, 1501, 2047]] *= outlier
    shapes = (HIDDEN, HIDDEN), (2 * INNER, HIDDEN), (HIDDEN, INNER), (sum(QKV), HIDDEN)
    weights = [random(*shape, scale=0.02) for shape in shapes]
    norms = [1 + random(HIDDEN, scale=0.25) for _ in range(2)]
    torch.cuda.synchronize()  # Only now are they constant.
    return x, attended, *weights, *norms


def fused_layer(x, attended, wo, wgu, wd, wqkv, norm2, norm1):
    x = autotune.linear(attended, wo, residual=x, constant_weight=True)
    h = autotune.linear(x, wgu, None, "swiglu", norm_weight=norm2, eps=EPS, constant_weight=True)
    x = autotune.linear(h, wd, residual=x, constant_weight=True)
    return x, autotune.linear(x, wqkv, norm_weight=norm1, eps=EPS, constant_weight=True)


def pytorch_layer(x, attended, wo, wgu, wd, wqkv, norm2, norm1):
    x = x + F.linear(attended, wo)
    gate, up = F.linear(F.rms_norm(x, (HIDDEN,), norm2, EPS), wgu).chunk(2, -1)
    x = x + F.linear(F.silu(gate) * up, wd)
    return x, F.linear(F.rms_norm(x, (HIDDEN,), norm1, EPS), wqkv)


def assert_as_accurate(outputs, reference, inputs):
    """Their root-mean-square error is at most 1.25 times that of the reference in bfloat16."""
    exact = reference(*(x.double() for x in inputs))
    for ours, theirs, wanted in zip(outputs, reference(*inputs), exact, strict=True):
        assert ours.shape == wanted.shape
        assert (ours - wanted).norm().item() <= 1.25 * (theirs - wanted).norm().item()


def captured(work):
    """A function that runs the work again as a graph, and gives its outputs."""
    graph = torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(graph):
        outputs = work()
    return lambda: graph.replay() or outputs


@pytest.mark.parametrize("outlier", [1, 1000])
@pytest.mark.parametrize("tokens", TOKENS)
def test_the_layer_is_as_accurate_as_pytorchs(tokens, outlier):
    """Over many calls, since a few roundings of outliers decide the error of a single token."""

    def in_calls(layer, x, attended, *weights):
        pairs = zip(x.split(tokens), attended.split(tokens), strict=True)
        outputs = [layer(*pair, *weights) for pair in pairs]
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    inputs = layer_inputs(max(tokens, 256), outlier)
    assert_as_accurate(in_calls(fused_layer, *inputs), partial(in_calls, pytorch_layer), inputs)


@pytest.mark.parametrize("tokens", TOKENS)
def test_the_layer_repeats_bit_for_bit_eagerly_and_in_a_graph(tokens):
    inputs = layer_inputs(tokens, 1000)
    first = fused_layer(*inputs)
    replay = captured(lambda: fused_layer(*inputs))
    for _ in range(10):
        assert all(map(torch.equal, fused_layer(*inputs), first))
        assert all(map(torch.equal, replay(), first))


@pytest.mark.parametrize("tokens", TOKENS)
def test_the_layer_takes_four_launches(tokens):
    inputs = layer_inputs(tokens)
    fused_layer(*inputs)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        fused_layer(*inputs)
        torch.cuda.synchronize()
    on_gpu = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert len(on_gpu) == 4, on_gpu


@pytest.mark.parametrize("tokens", TOKENS)
def test_separate_weights_and_the_pre_activation(tokens):
    x, _, _, wgu, _, wqkv, norm, _ = layer_inputs(tokens)
    bias, steps = random(sum(QKV)), {"norm_weight": norm, "eps": EPS}
    gate_and_up, qkv = ([w.clone() for w in parts] for parts in (wgu.chunk(2), wqkv.split(QKV)))

    def reference(x, norm, wgu, wqkv, bias):
        normed = F.rms_norm(x, (HIDDEN,), norm, EPS)
        before = F.linear(normed, wgu)
        gate, up = before.chunk(2, -1)
        return F.silu(gate) * up, before, F.linear(normed, wqkv, bias)

    outputs = (
        *autotune.linear(x, gate_and_up, None, "swiglu", pre_activation=True, **steps),
        autotune.linear(x, qkv, bias, **steps),
    )
    assert_as_accurate(outputs, reference, (x, norm, wgu, wqkv, bias))


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("tokens", TOKENS)
def test_a_plain_call_reads_the_weight_that_the_previous_kernel_writes(tokens, in_graph):
    """The writer is one of ours, since those let the next kernel start early.

    It takes long enough for the host to launch the reader meanwhile. All sums are exact, so the
    stale weight, which has the other sign, shows.
    """
    n, k, depth = 1024, 1024, 32768
    left, right, x = (
        torch.randint(-1, 2, shape, device="cuda").bfloat16()
        for shape in ((n, depth), (k, depth), (tokens, k))
    )
    weight = torch.empty(n, k, device="cuda", dtype=torch.bfloat16)
    wanted = F.linear(x.double(), F.linear(left.double(), right.double()).bfloat16().double())
    factors = [left, -left] * 4

    def work():
        return [autotune.linear(x, autotune.linear(a, right, out=weight)) for a in factors]

    run = captured(work) if in_graph else work
    for _ in range(3):
        for at, output in enumerate(run()):
            assert torch.equal(output, (wanted * (-1) ** at).bfloat16())
