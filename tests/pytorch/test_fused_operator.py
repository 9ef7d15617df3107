"""`linear`'s norm, gates, separate weights and further outputs, under autograd and the compiler."""

import pytest

import autotune
from autotune import AutotuneError

torch = pytest.importorskip("torch")
F = torch.nn.functional
ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "swiglu": lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "geglu": lambda x: F.gelu(x.chunk(2, -1)[0], approximate="tanh") * x.chunk(2, -1)[1],
}


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    torch.compiler.reset()

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, device=device).to(dtype).requires_grad_()

    return make


def compiled(function, device, **options):
    backend = "aot_eager" if device == "cpu" else "inductor"
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def with_gradients(function, inputs):
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(output.sin().sum() for output in outputs)
    return *outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)


def every_step(name, count, pre_activation):
    """Ours and PyTorch's, which take `count` weights and then as many biases."""

    def ours(x, norm, rows, columns, residual, *parts):
        steps = {"row_scale": rows, "column_scale": columns, "residual": residual}
        steps |= {"norm_weight": norm, "eps": 0.25, "pre_activation": pre_activation}
        return autotune.linear(x, parts[:count], parts[count:], name, **steps)

    def theirs(x, norm, rows, columns, residual, *parts):
        product = F.linear(F.rms_norm(x, norm.shape, norm, 0.25), torch.cat(parts[:count]))
        before = product * rows[..., None] * columns + torch.cat(parts[count:])
        output = ACTIVATIONS[name](before) + residual
        return (output, before) if pre_activation else output

    return ours, theirs


def inputs_of_every_step(random, rows, name, widths):
    columns = sum(widths) // (2 if name in ("swiglu", "geglu") else 1)
    vectors = random(8), random(*rows), random(sum(widths)), random(*rows, columns)
    return random(*rows, 8), *vectors, *(random(n, 8) for n in widths), *map(random, widths)


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("name", "widths", "pre_activation"),
    [
        ("swiglu", [12], False),
        ("geglu", [6, 6], True),
        ("relu", [8, 2, 2], True),
        (None, [2, 4, 2, 4], False),
    ],
)
def test_every_input_has_its_gradient(random, device, way, name, widths, pre_activation):
    ours, theirs = every_step(name, len(widths), pre_activation)
    ours = compiled(ours, device) if way == "compiled" else ours
    for rows in (3, 5, 7):  # The second makes it compile for any number.
        inputs = inputs_of_every_step(random, (2, rows), name, widths)
        torch.testing.assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))
    assert way == "compiled" or torch.autograd.gradgradcheck(ours, inputs, fast_mode=True)


def test_the_pre_activation_alone_has_gradients(random):
    ours, theirs = (lambda *x, f=f: f(*x)[1] for f in every_step("geglu", 2, True))
    inputs = inputs_of_every_step(random, (3,), "geglu", [6, 6])
    torch.testing.assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


def test_one_graph_serves_every_size_of_a_merged_weight(random, device):
    def ours(x, weight, norm):
        return autotune.linear(x, weight, None, "swiglu", norm_weight=norm, eps=1e-5)

    def theirs(x, weight, norm):
        return ACTIVATIONS["swiglu"](F.linear(F.rms_norm(x, norm.shape, norm, 1e-5), weight))

    ours = compiled(ours, device, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m, n, k in ((3, 12, 8), (5, 20, 16)):
            inputs = random(m, k), random(n, k), random(k)
            torch.testing.assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_a_float32_output_gives_each_input_a_gradient_of_its_own_type(random, device, way):
    def ours(x, weight, bias):
        return autotune.linear(x, weight, bias, "relu", out_dtype=torch.float32)

    x, weight = (random(n, 8, dtype=torch.bfloat16) for n in (5, 4))
    inputs = x, weight, random(4, dtype=torch.float32)
    output = (compiled(ours, device) if way == "compiled" else ours)(*inputs)
    wanted = F.linear(x.float(), weight.float(), inputs[2]).relu()
    gradient = torch.randint_like(wanted, -3, 4)  # Exact in bfloat16, in which ours multiplies it.
    torch.testing.assert_close(output, wanted)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, gradient) for y in (output, wanted))
    )


def test_a_loaded_kernel_has_the_gradients_of_a_norm_and_a_gate(random, device):
    manner = {"dtype": "float64", "layout": "tn", "batch": 2, "device": device}
    steps = "weights_1_1+rms_norm+swiglu"
    kernel = autotune.load("matmul", "5x12x8", epilogue=steps, **manner)

    def theirs(a, gate, up, norm):
        normed = F.rms_norm(a.mT, (8,), norm, 0.25)
        return F.silu(normed @ gate) * (normed @ up)

    inputs = random(2, 8, 5), random(2, 8, 6), random(2, 8, 6), random(8)
    ours = with_gradients(lambda *x: kernel(*x, eps=0.25), inputs)
    torch.testing.assert_close(ours, with_gradients(theirs, inputs))
    constant = autotune.load("matmul", "5x12x8", epilogue=f"{steps}+constant_weight", **manner)
    with pytest.raises(AutotuneError, match="a weight that is trained is not constant"):
        constant(*inputs, eps=0.25)


def test_pytorchs_own_checks_of_the_operator_pass(random):
    from autotune.pytorch import operators

    tensors = [random(3, 8), random(4, 8), random(4, 8), random(8)]
    steps = ("a b b2 norm_weight", "+rms_norm+pre_activation", "eps", [0.25], "swiglu")
    results = torch.library.opcheck(operators.fused_linear, (tensors, *steps, None, None, None))
    assert set(results.values()) == {"SUCCESS"}


def test_vmap_and_export_see_the_call(random):
    ours, theirs = every_step("geglu", 2, True)
    inputs = tuple(x.detach() for x in inputs_of_every_step(random, (2, 3), "geglu", [6, 6]))
    mapped = torch.vmap(ours, (0, None, 0, None, 0, *[None] * 4))
    torch.testing.assert_close(mapped(*inputs), theirs(*inputs))

    class Layer(torch.nn.Module):
        def forward(self, inputs):
            return ours(*inputs)

    exported, negated = torch.export.export(Layer(), (inputs,)), tuple(-x for x in inputs)
    torch.testing.assert_close(exported.module()(negated), theirs(*negated))


def test_bad_arguments_are_named_where_gradients_are_wanted(random):
    x, weight = random(3, 8), random(4, 8)
    with pytest.raises(AutotuneError, match=r"weight\[1\] must be a tensor, not a list"):
        autotune.linear(x, (weight, [1.0]))
    with pytest.raises(AutotuneError, match="unknown activation"):
        autotune.linear(x, weight, None, "mish")


def test_a_trained_layer_with_an_activation_can_be_traced():
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return autotune.linear(x, self.weight, self.bias, "gelu")

    layer, x = Layer(8, 4), torch.randn(3, 8)
    wanted = F.gelu(F.linear(x, layer.weight, layer.bias), approximate="tanh")
    outputs = [torch.jit.trace(layer, x)(x), wanted]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in outputs))


@pytest.mark.parametrize("compiled", [False, True])
def test_linear_follows_autocast(compiled):
    x, weight, bias = (torch.randn(s, requires_grad=True) for s in ((3, 8), (4, 8), (4,)))
    residual, linear = torch.randn(3, 4), autotune.linear
    linear = torch.compile(linear, fullgraph=True, backend="aot_eager") if compiled else linear
    with torch.autocast("cpu", torch.bfloat16):
        found, wanted = linear(x, weight, bias), F.linear(x, weight, bias)
        with_residual = linear(x, weight, bias, residual=residual)
        assert linear(x, weight, dtype="float32").dtype is torch.float32
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(with_residual, wanted + residual, atol=0.05, rtol=0.01)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in (found, wanted)))
