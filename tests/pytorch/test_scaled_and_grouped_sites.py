"""The backend on `_scaled_mm` and `_grouped_mm`, and on mixtures of experts."""

from collections import Counter
from contextlib import suppress

import pytest

import autotune

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from quantized import BF16, FLOAT8, assert_near, by_expert, dequantized, scale_like  # noqa: E402
from rewriting import Rewritten, relative_error, take_every_site  # noqa: E402

F = torch.nn.functional
M, N, K = 16, 256, 512
SCALES = {"": ((), ()), "rowwise": ((M, 1), (N, 1)), "blockwise": ((M, 4), (2, 4))}
SIZES = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 96}
SIZES |= {"num_hidden_layers": 1, "use_cache": False, "experts_implementation": "grouped_mm"}
MIXTURES = {
    "Qwen3MoeModel": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
    "MixtralModel": {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 48},
}


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def scaled_mm(x, weight, **options):
    """Each operand is its values and its scale."""
    (a, of_a), (b, of_b) = x, weight
    return torch._scaled_mm(a, b.T, of_a, of_b.t(), **{"out_dtype": BF16} | options)


def scaled_mm_v2(x, weight, **options):
    (a, of_a), (b, of_b), kinds = x, weight, F.ScalingType
    blocks = kinds.BlockWise1x128, kinds.BlockWise128x128
    recipes = {1: [kinds.TensorWise] * 2, M: [kinds.RowWise] * 2, 4 * M: blocks}[of_a.numel()]
    return F.scaled_mm(a, b.T, of_a, recipes[0], of_b.t(), recipes[1], **options)


def exact_mm(x, weight, bias=0, out_dtype=None):
    return F.linear(dequantized(*x), dequantized(*weight)) + bias


def scaled_operands(form, device="cpu"):
    x, w, v = (torch.randn(rows, K, device=device).to(FLOAT8) for rows in (M, N, N))
    of_x, of_weights = SCALES[form]
    x_scale = scale_like(x, *of_x[::-1]).t() if form == "blockwise" else scale_like(x, *of_x)
    weights = [(each, scale_like(x, *of_weights)) for each in (w, v)]
    return (x, x_scale / 32), *weights, torch.randn(M, N, device=device).bfloat16()


def gated(y, order=(0, 1)):
    gate, up = (y.chunk(2, -1)[at] for at in order)
    return F.silu(gate) * up


@pytest.mark.parametrize("form", SCALES)
@pytest.mark.parametrize(
    ("function", "steps", "with_one_scale"),
    [
        (lambda mm, x, w, v, r: mm(x, w, bias=r[0]).relu() + r, ["bias+relu+residual"], None),
        (lambda mm, x, w, v, r: mm(x, w, out_dtype=torch.float32), ["float32_output"], None),
        (lambda mm, x, w, v, r: mm(((3 * x[0].float()).to(FLOAT8), x[1]), w), [""], None),
        (lambda mm, x, w, v, r: gated(mm(x, w) + r[0]), ["bias+swiglu"], None),
        (lambda mm, x, w, v, r: gated(mm(x, w), (1, 0)), [""], None),
        (lambda mm, x, w, v, r: F.silu(mm(x, w)) * mm(x, v), ["weights_1_1+swiglu"], ["", ""]),
        (lambda mm, x, w, v, r: mm(x, w).abs() - mm(x, v), ["weights_1_1"], ["", ""]),
        (lambda mm, x, w, v, r: F.silu(mm(x, w)) * mm((x[0], 2 * x[1]), v), ["", ""], None),
    ],
)
def test_a_scaled_product_takes_the_steps_around_it(form, function, steps, with_one_scale):
    operands, rewritten = scaled_operands(form), Rewritten(function)
    assert_near(rewritten(scaled_mm, *operands), function(exact_mm, *operands), 2e-2)
    wanted = steps if form else with_one_scale or steps
    words = [{*each.split("+")} - {""} for each in rewritten.steps]
    assert words == [{form, *each.split("+")} - {""} for each in wanted]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="Dynamo does not trace it in 2.11")
@pytest.mark.parametrize("form", SCALES)
def test_the_newer_spelling_of_a_scaled_product(form):
    (x, weight, _, rows), rewritten = scaled_operands(form), Rewritten(scaled_mm_v2)
    assert_near(rewritten(x, weight, bias=rows[0]), exact_mm(x, weight, rows[0]))
    assert rewritten.steps == [f"{form}+bias".lstrip("+")]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: scaled_mm(x, w, out_dtype=torch.float16), "to bfloat16 or float32"),
        (lambda x, w: scaled_mm((x[0].to(torch.float8_e5m2), x[1]), w), "from float8_e4m3fn"),
        (lambda x, w: scaled_mm(x, (w[0], w[1].repeat(128, 1))), "its scales are not"),
        (
            lambda x, w: torch._grouped_mm(x[0].bfloat16()[None], w[0].bfloat16().T[None]),
            "a run of rows and a weight for each group",
        ),
    ],
)
def test_other_forms_are_left_with_their_reasons(function, reason):
    rewritten = Rewritten(function)
    with suppress(RuntimeError, ValueError):  # PyTorch has no block scales on the CPU.
        rewritten(*scaled_operands("blockwise")[:2])
    [refusal] = rewritten.refusals
    assert reason in refusal


def experts(mm, x, up, down, routing, mask, other_mask):
    """As `transformers` has written it, where rows may belong to no expert."""
    hidden = gated(mm(x, up).masked_fill(mask, 0))
    return mm(hidden, down).masked_fill(other_mask, 0) * routing[:, None]


def experts_with_one_mask(mm, x, up, down, routing, mask):
    return experts(mm, x, up, down, routing, mask, mask)


def expert_operands(ends, rows, device="cpu"):
    shapes = (rows, K), (len(ends), N, K), (len(ends), K, N // 2), (rows,)
    offsets = torch.tensor(ends, dtype=torch.int32, device=device)

    def grouped_mm(x, weight):
        return torch._grouped_mm(x, weight.mT, offsets)

    def exact(x, weight):
        return F.pad(by_expert(x, weight, ends), (0, 0, 0, rows - ends[-1]))

    given = [(torch.randn(shape, device=device) / 4).bfloat16() for shape in shapes]
    return grouped_mm, exact, [*given, (torch.arange(rows, device=device) >= ends[-1])[:, None]]


def test_masks_of_unwritten_rows_do_not_stand_in_the_way():
    (grouped_mm, exact, given), function = expert_operands([3, 3, 11], M), experts_with_one_mask
    given[0][11:] = torch.nan
    rewritten = Rewritten(function)
    assert_near(rewritten(grouped_mm, *given), function(exact, *given), 2e-2)
    assert rewritten.steps == ["swiglu", "row_scale"]


def test_a_mask_stays_unless_the_same_one_follows():
    grouped_mm, exact, given = expert_operands([3, 3, M], M)
    masks = [(torch.arange(M) % every == 0)[:, None] for every in (2, 3)]
    rewritten = Rewritten(experts)
    assert_near(rewritten(grouped_mm, *given[:4], *masks), experts(exact, *given[:4], *masks), 5e-2)
    assert rewritten.steps == ["", "row_scale"]

    def mixing_rows(mm, x, up, mask):
        return mm(x, up).masked_fill(mask, 0).cumsum(0).masked_fill(mask, 0)

    inputs = *given[:2], masks[0]
    assert_near(Rewritten(mixing_rows)(grouped_mm, *inputs), mixing_rows(exact, *inputs), 2e-2)


def mixture(name):
    model_type = getattr(transformers, name)
    config = model_type.config_class(**SIZES, **MIXTURES[name])
    model = model_type(config).bfloat16().eval()
    for parameter in model.layers[0].mlp.parameters():  # Or the experts would hardly count.
        parameter.normal_(std=0.2)
    return model


@pytest.mark.parametrize("name", MIXTURES)
def test_inductor_compiles_a_mixture_of_experts_around_our_kernels(name, monkeypatch):
    model, verdicts = mixture(name), take_every_site(monkeypatch)
    compiled = torch.compile(model, backend="autotune", fullgraph=True)
    for length in (9, 5, 12):  # The second makes it dynamic.
        ids = torch.randint(96, (2, length))
        errors = map(relative_error, compiled(ids)[0].flatten(0, 1), model(ids)[0].flatten(0, 1))
        assert sorted(errors)[-2] < 0.03  # Rounding may send a token to another expert.
    grouped = [verdict.site for verdict in verdicts if verdict.site.name.endswith("experts")]
    assert [site.activation for site in grouped] == ["swiglu", None] * 2


def test_tune_model_and_explain_list_the_experts():
    model, ids = mixture("Qwen3MoeModel"), torch.randint(96, (2, 9))
    listed = autotune.tune_model(model, ids, seconds=0, workload="w.csv")
    grouped = listed.query("op == 'grouped_matmul'")
    assert Counter(zip(grouped["shape"], grouped["batch"], grouped["layout"], strict=True)) == {
        ((36, 96, 64), 8, "nt"): 1,
        ((36, 64, 48), 8, "nt"): 1,
    }
    assert autotune.tune(workload="w.csv", dry_run=True).equals(listed)
    report = autotune.explain(model.layers[0].mlp, torch.randn(2, 9, 64).bfloat16())
    assert (
        dict(zip(report["shape"], report["steps"], strict=True))["8 experts, 36x96x64"] == "swiglu"
    )


@pytest.mark.gpu
@pytest.mark.parametrize("form", [*SCALES, "grouped"])
def test_in_cuda_graphs_it_agrees_with_eager(form, monkeypatch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("PyTorch has all of these only on Hopper")

    def scaled(mm, x, w, v, r):
        return gated(mm(x, w)), mm(x, v) + r

    function, inputs = scaled, form in SCALES and (scaled_mm, *scaled_operands(form, "cuda"))
    if form == "grouped":
        grouped_mm, _, given = expert_operands([70, 70, 250, 290], 300, "cuda")
        function, inputs = experts_with_one_mask, (grouped_mm, *given)
    verdicts = take_every_site(monkeypatch)
    compiled = torch.compile(function, backend="autotune", mode="reduce-overhead")
    for _ in range(3):  # A warm-up, the capture, and a replay.
        assert relative_error(*(torch.hstack([*f(*inputs)]) for f in (compiled, function))) < 0.01
    assert [verdict.reason for verdict in verdicts] == ["", ""]
