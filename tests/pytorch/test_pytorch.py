"""The custom operators, and models whose linear layers have been replaced."""

import copy

import pytest
from helpers import ROOT, family_of, store_winner

import autotune
from autotune.core.device import H100
from autotune.core.problem import Kind
from autotune.runtime.kernel_cache import KernelCache

torch = pytest.importorskip("torch")
F, nn = torch.nn.functional, torch.nn
ACTIVATIONS = {"relu": F.relu, "gelu": nn.GELU("tanh"), "gelu_erf": F.gelu, "silu": F.silu}
TILED = {"tile": 16, "pad": 0, "bounds_check": 1}


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def assert_same_with_gradients(ours, theirs, *inputs):
    results = []
    for function in (ours, theirs):
        output = function(*inputs)
        results.append([output, *torch.autograd.grad(output.sin().sum(), inputs)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("left", "right"), [((5, 8), (8, 4)), ((3, 5, 8), (8, 4)), ((8,), (8, 4)), ((5, 8), (8,))]
)
def test_matmul_has_gradients(random, left, right):
    assert_same_with_gradients(autotune.matmul, torch.matmul, random(*left), random(*right))


@pytest.mark.parametrize(
    ("name", "activation"),
    [(None, nn.Identity()), *ACTIVATIONS.items()],
)
def test_linear_has_gradients(random, name, activation):
    assert_same_with_gradients(
        lambda *inputs: autotune.linear(*inputs, name),
        lambda *inputs: activation(F.linear(*inputs)),
        *(random(2, 3, 8), random(4, 8), random(4)),
    )


@pytest.mark.parametrize("way", ["linear", "compiled", "load"])
@pytest.mark.parametrize("name", ["relu", "silu"])
def test_the_scales_and_the_residual_have_gradients(random, device, way, name):
    def linear(x, w, rows, columns, bias, residual):
        steps = {"row_scale": rows, "column_scale": columns, "residual": residual}
        return autotune.linear(x, w, bias, name, **steps)

    def theirs(x, w, rows, columns, bias, residual):
        return ACTIVATIONS[name](F.linear(x, w) * rows[:, None] * columns + bias) + residual

    ours = torch.compile(linear, backend="aot_eager", fullgraph=True) if way != "linear" else linear
    if way == "load":
        steps = ["row_scale", "column_scale", "bias", name, "residual"]
        manner = {"dtype": "float64", "layout": "nt", "epilogue": steps, "device": device}
        ours = autotune.load("matmul", "5x4x8", **manner)
    inputs = random(5, 8), random(4, 8), random(5), random(4), random(4), random(5, 4)
    assert_same_with_gradients(ours, theirs, *inputs)
    assert way == "compiled" or torch.autograd.gradgradcheck(ours, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("layout", "batch", "epilogue"),
    [
        ("nn", (), ""),
        ("nt", (), "bias+relu"),
        ("tn", (3,), "alpha+bias+gelu"),
        ("tt", (), "alpha"),
    ],
)
def test_a_loaded_matmul_has_gradients(random, device, layout, batch, epilogue):
    manner = {"layout": layout, "batch": batch[0] if batch else 1, "epilogue": epilogue}
    kernel = autotune.load("matmul", "5x4x8", dtype="float64", device=device, **manner)
    numbers = {"alpha": -0.5} if "alpha" in epilogue else {}

    def theirs(a, b, bias=0):
        a, b = (x.mT if letter == "t" else x for x, letter in zip((a, b), layout, strict=True))
        c = numbers.get("alpha", 1) * a @ b + bias
        c = F.gelu(c, approximate="tanh") if "gelu" in epilogue else c
        return c.relu() if "relu" in epilogue else c

    a = random(*batch, *((5, 8) if layout[0] == "n" else (8, 5)))
    b = random(*batch, *((8, 4) if layout[1] == "n" else (4, 8)))
    inputs = [a, b, *([random(4)] if "bias" in epilogue else [])]
    assert_same_with_gradients(lambda *x: kernel(*x, **numbers), theirs, *inputs)
    assert torch.autograd.gradgradcheck(lambda *x: kernel(*x, **numbers), inputs, fast_mode=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_weight_gets_its_gradient_through_loaded_kernels(random, device, compiled):
    multiply = autotune.load("matmul", "5x4x8", dtype="float64", device=device)
    turn = autotune.load("transpose", "5x4", dtype="float64", device=device)

    def loss(x, w, b):
        return (turn(multiply(x, b=w)) + b).sum()

    x, w, b = random(5, 8).detach(), random(8, 4), random(5)
    (torch.compile(loss, backend="aot_eager") if compiled else loss)(x, w, b).backward()
    torch.testing.assert_close(w.grad, x.sum(0)[:, None].expand(8, 4))


def test_gradients_stay_finite_where_only_the_scaled_product_fits_float16(device):
    x, weight = (torch.full((rows, 8), 100.0, device=device).half() for rows in (1, 4))
    scale = torch.full((1,), 2.0**-10, device=device, requires_grad=True)
    manner = {"dtype": "float16", "layout": "nt", "epilogue": "row_scale+silu", "device": device}
    for output in (
        autotune.linear(x.requires_grad_(), weight, None, "silu", row_scale=scale),
        autotune.load("matmul", "1x4x8", **manner)(x, weight, scale),
    ):
        of_x, of_scale = torch.autograd.grad(output.sum(), (x, scale))
        assert (of_x.unique().item(), of_scale.item()) == (400 / 1024, 4 * 8 * 100 * 100)


def test_an_activation_without_a_gradient_is_refused():
    from autotune.pytorch.gradients import require_gradients

    with pytest.raises(autotune.AutotuneError, match="half_relu has no gradient"):
        require_gradients(["weights_2_1", "bias", "half_relu"], "")


def test_a_loaded_kernel_refuses_what_would_lose_a_gradient(random, device):
    autotune.tune(ROOT / "examples/reduction.py", "16", trials=1, device=device, db="t.db")
    total = autotune.load("sum", "16", device=device, db="t.db")
    plain, update = (
        autotune.load("matmul", "4x4x4", dtype="float64", epilogue=steps, device=device)
        for steps in ("", "beta")
    )
    scaled = autotune.load("matmul", "4x4x4", dtype="fp8", device=device)
    a, c, scale = random(4, 4), random(4, 4).detach(), random(1).float()
    narrow = c.to(torch.float8_e4m3fn)
    for call in (
        lambda: total(a.float().flatten()),
        lambda: plain(a, a, c),
        lambda: plain(c, c, 2 * a),
        lambda: update(a, a, c, beta=0),
        lambda: scaled(narrow, narrow, scale, scale),
    ):
        with pytest.raises(autotune.AutotuneError, match="has no gradient"):
            call()
    with torch.no_grad():
        torch.testing.assert_close(total(a.float().flatten()), a.sum().float().reshape(1))
        torch.testing.assert_close(plain(a, a, c), a @ a)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_loaded_kernel_refuses_tracers_but_not_observers(random, device):
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    kernel = autotune.load("matmul", "4x4x4", dtype="float64", device=device)
    a = random(4, 4).detach()

    def square(x):
        return kernel(x, x)

    for call in (
        lambda: make_fx(square)(a),
        lambda: torch.jit.trace(square, a),
        lambda: torch.vmap(square)(a[None]),
        lambda: torch.func.grad(lambda x: square(x).sum())(a),
        lambda: torch.func.jvp(square, (a,), (a,)),
    ):
        with pytest.raises(autotune.AutotuneError, match=r"cannot be traced|forward-mode"):
            call()
    with FlopCounterMode(display=False):
        torch.testing.assert_close(square(a), a @ a)


def test_the_calls_compile_into_one_graph(random, device):
    def ours(x, weight):
        return autotune.matmul(autotune.transpose(autotune.linear(x, weight)), x)

    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    for rows in (6, 7, 9):  # The second makes it compile for any number.
        inputs = random(rows, 8), random(4, 8)
        assert_same_with_gradients(compiled, lambda x, weight: (x @ weight.T).T @ x, *inputs)


def test_pytorchs_own_checks_of_an_operator_pass(random):
    from autotune.pytorch import operators

    arguments = (random(3, 8), random(4, 8), random(4), "relu", None, None)
    assert set(torch.library.opcheck(operators.linear, arguments).values()) == {"SUCCESS"}


def test_tracers_and_transforms_see_the_call(random):
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b, batch = (random(*shape).detach() for shape in ((5, 8), (8, 4), (3, 5, 8)))
    for mode in ("real", "fake"):
        traced = make_fx(lambda a, b: autotune.matmul(a, b), tracing_mode=mode)(a, b)
        torch.testing.assert_close(traced(-a, b), -a @ b)
    torch.testing.assert_close(torch.vmap(lambda a: autotune.matmul(a, b))(batch), batch @ b)
    with pytest.raises(autotune.AutotuneError, match="forward-mode"):
        torch.func.jvp(autotune.matmul, (a, b), (a, b))


@pytest.mark.parametrize("shape", [(1, 1), (4, 4)])
def test_a_lazily_negated_tensor_keeps_its_sign(random, device, shape):
    a, b = random(*shape).detach(), random(*shape).detach()
    loaded = autotune.load("matmul", (shape[0],) * 3, dtype="float64", device=device)
    for sign, view in ((1, a), (-1, torch._neg_view(a)), (-1, torch.complex(b, a).conj().imag)):
        torch.testing.assert_close(autotune.matmul(view, b), sign * a @ b)
        torch.testing.assert_close(autotune.matmul(b, view.T), sign * b @ a.T)
        torch.testing.assert_close(autotune.linear(b, b, view[0]), b @ b.T + sign * a[0])
        torch.testing.assert_close(autotune.transpose(view), sign * a.T)
        torch.testing.assert_close(loaded(view, b), sign * a @ b)
    with pytest.raises(autotune.AutotuneError, match="the output must be"):
        autotune.matmul(a, b, out=torch._neg_view(torch.empty_like(a)))


def test_a_replaced_layer_follows_pytorchs_choice_of_tf32():
    from autotune.pytorch import gain

    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32"
    rounded, settings.fp32_precision = gain.dtype_name(torch.float32), before
    assert (rounded, gain.dtype_name(torch.float32)) == ("tf32", "float32")


def test_an_output_cannot_be_given_where_gradients_are_wanted(random):
    with pytest.raises(autotune.AutotuneError, match="gradients"):
        autotune.matmul(random(4, 4), random(4, 4), random(4, 4).detach())


@pytest.mark.parametrize(
    ("peer_us", "shape", "host_us", "gains"),
    [
        (11, (64, 64, 64), 0, True),
        (9, (64, 64, 64), 0, False),
        (10.1, (64, 64, 64), 0, False),
        (None, (64, 64, 64), 0, False),
        (20, (64, 64, 64), 50, False),
        (20, (72, 64, 64), 0, True),
        (11, (72, 64, 64), 0, False),
        (20, (640, 64, 64), 0, False),
    ],
)
def test_pytorchs_kernel_stays_unless_ours_is_known_to_be_faster(peer_us, shape, host_us, gains):
    from autotune.pytorch import gain

    store_winner("matmul", "64x64x64", "tiled", TILED, peer_us=peer_us, db="t.db", layout="nt")
    problem = Kind("matmul", "float32", "nt", False, "").problem(shape, 1)
    assert gain.gains(KernelCache("matmul", "t.db"), H100, problem, host_us) is gains


def test_a_kernel_gains_what_the_near_winner_that_it_displaces_did(set_candidates):
    from autotune.pytorch import gain

    starts, manner = family_of("matmul", "wgmma").starts, {"dtype": "bfloat16", "layout": "nt"}
    set_candidates(wgmma=starts[:1])
    store_winner("matmul", "4096x4096x4096", "wgmma", starts[-1], peer_us=20, db="t.db", **manner)
    cache, kind = KernelCache("matmul", "t.db"), Kind("matmul", "bfloat16", "nt", False, "")
    assert cache.kernels(H100, kind).decide((4000, 4096, 4096, 1), {}).choice.is_candidate
    assert gain.gains(cache, H100, kind.problem((4000, 4096, 4096), 1), 0)
    assert not gain.gains(cache, H100, kind.problem((1500, 4096, 4096), 1), 0)

    store_winner("matmul", "512x512x512", "wgmma", starts[0], peer_us=5, db="t.db", **manner)
    cache = KernelCache("matmul", "t.db")
    assert cache.kernels(H100, kind).decide((4000, 4096, 4096, 1), {}).choice.winner["peer_us"] == 5
    assert gain.gains(cache, H100, kind.problem((4000, 4096, 4096), 1), 0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_replaced_layer_falls_back_and_remembers_that(compiled):
    from autotune.pytorch.layers import TunedLinear

    layer, x = TunedLinear(8, 4), torch.randn(3, 8)
    layer.graphs, layer.db, layer.hopeless = False, None, set()
    model = torch.compile(layer, fullgraph=True, backend="eager") if compiled else layer
    with torch.no_grad():
        assert all(torch.equal(model(x), F.linear(x, layer.weight, layer.bias)) for _ in range(2))
    assert layer.hopeless == (set() if compiled else {24})


def test_a_refusal_ends_with_tuning_or_another_type(monkeypatch):
    from autotune.pytorch import layers
    from autotune.runtime.prepared_call import forget_results

    asked = []
    monkeypatch.setattr(layers, "is_worthwhile", lambda _, dtype, *rest: asked.append(dtype))
    layer, x = layers.TunedLinear(8, 4), torch.randn(3, 8)
    layer.graphs, layer.db, layer.hopeless = False, None, set()
    with torch.no_grad():
        layer(x), layer(x), forget_results(), layer(x), layer.double()(x.double())
    assert asked == ["float32", "float32", "float64"]


def test_a_layer_with_accelerates_hooks_runs_our_kernel(monkeypatch):
    hooks = pytest.importorskip("accelerate.hooks")
    from autotune.pytorch import layers

    monkeypatch.setattr(layers, "_may_gain", lambda *_: True)
    monkeypatch.setattr(layers, "is_worthwhile", lambda *_: True)
    monkeypatch.setattr(layers.operators, "launch_linear", lambda *_: "ours")
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    hooks.add_hook_to_module(model[0], hooks.ModelHook())
    model[1].forward = torch.relu
    assert autotune.replace_linears(model) == ["0"]
    with torch.no_grad():
        assert model[0](torch.ones(1, 4)) == "ours"


def test_a_model_on_the_cpu_is_left_alone():
    assert autotune.replace_linears(nn.Sequential(nn.Linear(4, 4))) == []


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize("compiled", [False, True])
def test_replaced_layers_run_our_kernel_only_where_it_won(session, tmp_path, compiled):
    db, manner = tmp_path / "t.db", {"layout": "nt", "epilogue": "bias", "dtype": "float64"}
    for shape, peer_us in (("32x48x64", 500), ("32x512x48", 5)):
        store_winner(
            "matmul", shape, "tiled", TILED, session.device, peer_us=peer_us, db=db, **manner
        )
    original = nn.Sequential(nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 512)).cuda().double()
    model = copy.deepcopy(original)
    assert autotune.replace_linears(model, db=db) == ["0"]
    model.load_state_dict(original.state_dict())
    model = torch.compile(model, fullgraph=True, dynamic=False) if compiled else model

    for rows, launches in ((16, 1), (2000, 0)):
        x = torch.randn(2, rows, 64, device="cuda", dtype=torch.float64, requires_grad=True)
        assert_same_with_gradients(model, original, x)
        with torch.no_grad():
            model(x)
            with torch.profiler.profile() as profile:
                torch.testing.assert_close(model(x), original(x))
        assert sum("matmul_tiled" in event.name for event in profile.events()) == launches
