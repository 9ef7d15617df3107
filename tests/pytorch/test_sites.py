"""What the backend finds in a graph, and that the rewritten graph computes the same."""

import math

import pytest

torch = pytest.importorskip("torch")
from rewriting import Rewritten  # noqa: E402

F = torch.nn.functional
ROWS, K, N = 6, 64, 128


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def operands(dtype=torch.float32):
    shapes = {"x": (2, ROWS // 2, K), "w": (N, K), "v": (N, K), "b": (N,), "g": (K,)}
    shapes |= {"r": (2, ROWS // 2, N)}
    return {name: (torch.randn(shape) / 4).to(dtype) for name, shape in shapes.items()}


def steps_of(function, runs=True, dtype=torch.float32):
    """It checks the result too, if the graph `runs`."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    given = [operands(dtype)[name] for name in names]
    rewritten = Rewritten(function, runs=runs)
    found, wanted = rewritten(*(x.clone() for x in given)), function(*given)
    if runs:
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    return [steps.removeprefix("constant_weight").lstrip("+") for steps in rewritten.steps]


def tanh_gelu(y):
    return 0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))


def rms(x, axis=-1):
    return torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 1e-3)


def gated(activation, y, order=(0, 1)):
    gate, up = (y.chunk(2, -1)[i] for i in order)
    return up * activation(gate)


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (lambda x, w, b: F.gelu(x @ w.T + b), ["bias+gelu_erf"]),
        (lambda x, w, b, r: r + tanh_gelu(F.linear(x, w, b)), ["bias+gelu+residual"]),
        (lambda x, w, r: torch.addmm(r.flatten(0, 1), x.flatten(0, 1), w.T), ["residual"]),
        (lambda x, w, v: F.linear(x, v) * F.silu(F.linear(x, w)), ["weights_1_1+swiglu"]),
        (lambda x, w, b: gated(tanh_gelu, F.linear(x, w, b), (1, 0)), ["weights_1_1+bias+geglu"]),
        (lambda x, w, g: F.linear(F.rms_norm(x, [K], g, 0.5), w), ["rms_norm"]),
        (
            lambda x, w, v, g: (((n := x * g * rms(x)) @ w.T).sin(), (n @ v[:64].T).cos()),
            ["weights_2_1+rms_norm"],
        ),
        (lambda x, w, v: x @ w.T + x.sin() @ v.T, ["residual", ""]),
        (lambda x: torch.bmm(x, x.mT), [""]),
        (
            lambda x, w, b, r: (F.gelu(y := F.linear(x.flatten(0, 1), w, b)).view_as(r), y),
            ["bias+pre_activation+gelu_erf"],
        ),
        (lambda x, w: (F.silu(y := x[0] @ w.T), y, y.sin()), [""]),
        (lambda g, w, v: g @ w.T + g @ v.T, ["residual", ""]),
        (
            lambda x, w, v: F.silu((y := x @ w.T)[..., :64]) * (x @ v[:64].T) + y[..., 64:],
            ["weights_2_1"],
        ),
        (lambda x, w: F.silu((y := x @ w.T)[..., :64]) * y[..., -192:64], [""]),
    ],
)
def test_a_rewritten_graph_computes_the_same(function, steps):
    assert steps_of(function) == steps


@pytest.mark.parametrize(
    ("activation", "step"),
    [
        (F.relu, "relu"),
        (F.silu, "silu"),
        (lambda y: y * y.sigmoid(), "silu"),
        (lambda y: F.gelu(y, approximate="tanh"), "gelu"),
        (lambda y: 0.5 * y * (1 + torch.tanh(y * 0.7978845608 * (1 + 0.044715 * y * y))), "gelu"),
        (lambda y: y * 0.5 * (1 + torch.erf(y / math.sqrt(2))), "gelu_erf"),
        (lambda y: y * (1.702 * y).sigmoid(), ""),
        (F.relu6, ""),
        (lambda y: y.relu().square(), ""),
        (lambda y: y.relu() - (y - 1e6).relu(), ""),
        (lambda y: 0.5 * y * (1 + torch.tanh(0.7978845608 * (y + 0.0447 * y**3))), ""),
        (lambda y: (F.silu(y), y), ""),
        (lambda y: (y * (s := y.sigmoid()), s), ""),
        (lambda y: y * y.mT.sigmoid().reshape(y.shape), ""),
    ],
)
def test_an_activation_is_known_by_what_it_computes(activation, step):
    assert steps_of(lambda x, w: activation(F.linear(x, w)), runs=False) == [step]


@pytest.mark.parametrize(
    "normed",
    [
        lambda x, g: x * rms(x, axis=1) * g,
        lambda x, g: x * rms(x + 1) * g,
        lambda x, g: x * rms(x).flip(1) * g,
        lambda x, g: x * rms(x) * g[:3, None],
        lambda x, g: x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 1e-3) * g,
        lambda x, g: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) + 1e-3) * g,
        lambda x, g: F.layer_norm(x, [K], g),
    ],
)
def test_what_only_resembles_rms_norm_stays(normed):
    assert steps_of(lambda x, w, g: F.linear(normed(x, g), w), runs=False) == [""]


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (lambda x, w, g: ((n := x * rms(x) * g) @ w.T, n), [""]),
        (lambda x, w, r: x @ w.T + r[:1], [""]),
        (lambda x, w, r: torch.add(x @ w.T, r, alpha=2), [""]),
        (lambda x, w: (y := x @ w.T) + y, [""]),
        (lambda x, w, v: F.silu(x @ w.T) * (x.sin() @ v.T), ["", ""]),
        (lambda x, w, v: (F.silu(x @ w.T) * (up := x @ v.T), up), ["", ""]),
        (lambda x, w: gated(F.silu, (x @ w.T).unflatten(-1, (2, -1))), [""]),
    ],
)
def test_a_step_stays_if_fusing_would_change_the_result(function, steps):
    assert steps_of(function, runs=False) == steps


@torch.library.custom_op("tests::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


@pytest.mark.parametrize(
    "then",
    [
        lambda q, k: (q.sin(), k.mT),
        lambda q, k: (q.sin(), k.clone()),
        lambda q, k: double_in_place(k) or q * k,
        lambda q, k: q.flatten()[:4] * k.as_strided([4], [100]),
    ],
)
def test_weights_are_not_merged_where_the_strides_of_a_result_matter(then):
    assert steps_of(lambda x, w, v: then(x @ w.T, x @ v.T), runs=False) == ["", ""]


def test_a_late_view_of_a_weight_is_brought_before_every_site_that_needs_it():
    def function(x, w, v):
        y, stacked = x.sin(), w.view(2, 64, K)
        first, second = x @ v.T, y @ v.T
        late = stacked[1].T
        return first.sin(), second.sin(), (x @ late).sin(), (y @ late).sin()

    assert steps_of(function) == ["weights_2_1"] * 2


def test_a_sum_that_is_kept_in_float32_is_not_rounded():
    def function(x, w, r):
        return (x @ w.T).float() + r.float()

    assert steps_of(function, runs=False, dtype=torch.bfloat16) == [""]


def is_first_constant(function):
    rewritten, given = Rewritten(function, runs=False), operands()
    rewritten(given["x"], given["w"], given["v"])
    return rewritten.steps[0] == "constant_weight"


def test_a_weight_is_constant_only_if_nothing_can_still_be_writing_it():
    assert is_first_constant(lambda x, w, v: x.sin() @ w.T @ v)
    assert not is_first_constant(lambda x, w, v: x @ w.T @ v), "the caller's kernel may write it"
    assert not is_first_constant(lambda x, w, v: x.unbind()[1].chunk(2)[0] @ w.T @ v)
    assert not is_first_constant(lambda x, w, v: x.sin() @ w.cos().T @ v)
    assert not is_first_constant(lambda x, w, v: (x.sin() @ w.T @ v, w.mul_(2)))
    with torch.enable_grad():
        trained = torch.zeros(N, K, requires_grad=True)
        assert not is_first_constant(lambda x, w, v: x.sin() @ trained.T @ v)


def test_a_weight_is_not_read_early_between_two_kernels_of_pytorchs():
    assert not is_first_constant(lambda x, w, v: (x.sin() @ w.T).sin() @ v)


def test_a_scaled_sum_is_left_with_its_reason():
    rewritten, given = Rewritten(lambda b, x, w: torch.addmm(b, x, w.T, beta=2)), operands()
    inputs = given["b"], given["x"][0], given["w"]
    torch.testing.assert_close(rewritten(*inputs), 2 * inputs[0] + inputs[1] @ inputs[2].T)
    assert rewritten.refusals == ["it adds or scales in a way that has no fused form"]


def test_sizes_change_without_another_graph():
    def function(x, w, v, g):
        x = x + gated(F.silu, F.linear(F.rms_norm(x, [K], g, 0.5), w))
        return F.linear(x, v) * F.linear(x, w)

    rewritten, given = Rewritten(function), operands()
    for batch, length in [(2, 7), (3, 9), (2, 11), (2, 7)]:
        x = torch.randn(batch, length, K)
        torch._dynamo.mark_dynamic(x, [0, 1])
        inputs = x, given["w"], given["v"], given["g"]
        torch.testing.assert_close(rewritten(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)
    assert rewritten.graphs == 1
    assert rewritten.steps == [
        "weights_1_1+rms_norm+swiglu+residual",
        "constant_weight+weights_1_1",
    ]


@pytest.mark.parametrize(("rows", "steps"), [(1, ["weights_1_1_1"]), (64, ["weights_1_1", ""])])
def test_a_large_result_is_not_computed_long_before_it_is_needed(rows, steps):
    def attention(x, q, k, v):
        return ((x @ q.T) @ (x @ k.T).T).softmax(-1) @ (x @ v.T)

    rewritten = Rewritten(attention, runs=False)
    rewritten(torch.randn(rows, K), *torch.randn(3, N, K))
    assert rewritten.steps[: len(steps)] == steps
