"""The `torch.compile` backend on whole models, `tune_model` and `explain`."""

import copy
import gc
from collections import Counter
from unittest.mock import Mock

import pytest

import autotune
from autotune.runtime.prepared_call import forget_results

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from rewriting import Rewritten, assert_as_accurate, relative_error, take_every_site  # noqa: E402

from autotune.pytorch.compiler.operators import CompiledCall  # noqa: E402

SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 2, "vocab_size": 96}
SIZES |= {"num_hidden_layers": 1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
DECODER = SIZES | {"num_key_value_heads": 1, "head_dim": 64, "use_cache": False}
GPT2 = {"n_embd": 64, "n_layer": 1, "n_head": 2, "vocab_size": 96, "use_cache": False}
GPT2 |= {"resid_pdrop": 0, "attn_pdrop": 0, "embd_pdrop": 0, "bos_token_id": 1, "eos_token_id": 2}
GATE, QKV = "weights_1_1+rms_norm+swiglu", "weights_2_1_1+rms_norm"


def build(name, dtype=torch.bfloat16, **sizes):
    torch.manual_seed(0)
    model_type = getattr(transformers, name)
    model = model_type(model_type.config_class(**sizes))
    for parameter in model.parameters():  # Biases of 0 and norms of 1 would hide mistakes.
        if parameter.dim() == 1:
            parameter.data += torch.randn_like(parameter) / 4
    return model.to(dtype).eval()


def tokens(*shape):
    return torch.randint(3, 96, shape)


def without_constant(steps):
    return Counter(each.removeprefix("constant_weight").lstrip("+") for each in steps)


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def takes_every_site(monkeypatch):
    """Gives the verdicts."""
    return take_every_site(monkeypatch)


@pytest.mark.parametrize(
    ("name", "sizes", "steps"),
    [
        ("LlamaForCausalLM", DECODER, {QKV: 1, GATE: 1, "residual": 2, "rms_norm": 1}),
        ("Qwen2Model", DECODER, {f"{QKV}+bias": 1, GATE: 1, "residual": 2}),
        ("Phi3Model", DECODER, {"rms_norm": 1, GATE: 1, "residual": 2}),
        ("GemmaModel", DECODER, {"weights_2_1_1": 1, "weights_1_1+geglu": 1, "residual": 2}),
        ("GPT2Model", GPT2, {"bias": 1, "bias+gelu": 1, "bias+residual": 2}),
        (
            "BertModel",
            SIZES,
            {"weights_1_1_1+bias": 1, "bias+residual": 2, "bias+gelu_erf": 1, "bias": 1},
        ),
    ],
)
def test_a_model_is_fused_and_as_accurate(name, sizes, steps):
    model = build(name, **sizes)
    rewritten = Rewritten(model)
    assert_as_accurate(rewritten, model, tokens(2, 9))
    assert without_constant(rewritten.steps) == steps


def test_a_real_checkpoint():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16).eval()
    text = transformers.AutoTokenizer.from_pretrained(name)(
        ["Kernels are tuned."], return_tensors="pt"
    )
    rewritten = Rewritten(model)
    assert_as_accurate(rewritten, model, text["input_ids"])
    assert without_constant(rewritten.steps)["weights_1_1_1+bias"] == 6


def test_lora_and_tied_weights():
    peft = pytest.importorskip("peft")
    base = build("LlamaForCausalLM", **DECODER, tie_word_embeddings=True)
    adapters = peft.LoraConfig(r=8, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    model = peft.get_peft_model(base, adapters).bfloat16().eval()
    rewritten = Rewritten(model)
    assert_as_accurate(rewritten, model, tokens(2, 9))
    assert without_constant(rewritten.steps)["residual"] == 4


def test_gradients_under_autocast_are_as_accurate():
    model, ids = build("GPT2LMHeadModel", torch.float32, **GPT2).train(), tokens(2, 16)

    def gradients(model, run, narrow):
        with torch.enable_grad():
            with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
                loss = run(ids, labels=ids).loss
            return torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])]
            )

    wide, rewritten = copy.deepcopy(model).double(), Rewritten(model)
    exact = gradients(wide, wide, narrow=False)
    ours, theirs = (relative_error(gradients(model, f, True), exact) for f in (rewritten, model))
    assert ours <= 1.25 * theirs
    steps = Counter(rewritten.steps)
    assert (steps["float32_output"], steps["bias+pre_activation+gelu"]) == (4, 1)
    assert not any("constant" in steps for steps in rewritten.steps)


def test_inductor_compiles_around_our_kernels_and_they_read_the_models_own_weights(
    takes_every_site,
):
    model, ids = build("LlamaForCausalLM", **DECODER), tokens(2, 9)
    compiled = torch.compile(model, backend="autotune")
    assert_as_accurate(compiled, model, ids)
    assert len(takes_every_site) == 5
    model.load_state_dict({name: -value for name, value in model.state_dict().items()})
    assert_as_accurate(compiled, model, ids)
    assert len(takes_every_site) == 5


@pytest.mark.parametrize(("rows", "looked_up"), [((6, 6, 6), [3, 0, 0]), ((6, 9, 6), [3, 3, 3])])
def test_a_site_finds_its_launch_once_unless_a_size_is_dynamic(
    rows, looked_up, takes_every_site, monkeypatch
):
    def products(x, wide, weight, items):  # The first two differ in their strides alone.
        return (x @ weight).relu(), (wide[:, :16] @ weight).relu(), items @ items.mT

    compiled, counts = torch.compile(products, backend="autotune"), []
    prepare = Mock(wraps=CompiledCall.prepare)
    monkeypatch.setattr(CompiledCall, "prepare", lambda *given: prepare(*given))
    for m in rows:
        inputs = [torch.randn(shape) for shape in ((m, 16), (m, 24), (16, 8), (2, 5, 7))]
        torch.testing.assert_close(compiled(*inputs), products(*inputs))
        counts.append(prepare.call_count - sum(counts))
    assert counts == looked_up
    forget_results()
    compiled(*inputs)
    assert prepare.call_count == sum(counts) + 3


def test_inductor_compiles_around_a_site_with_two_results(takes_every_site):
    nn, x = torch.nn, torch.randn(5, 8)
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(run(x).square().sum(), [*model.parameters()])
            for run in (torch.compile(model, backend="autotune"), model)
        )
    torch.testing.assert_close(ours, theirs)
    assert any(verdict.site.keeps_input for verdict in takes_every_site)


def test_without_a_gpu_a_model_runs_as_inductor_runs_it_and_explain_says_why():
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU()), torch.randn(3, 8)
    assert torch.equal(torch.compile(model, backend="autotune")(x), torch.compile(model)(x))
    site, whole = autotune.explain(model, x).to_dict("records")
    described = [site[column] for column in ("site", "shape", "steps", "taken", "reason")]
    assert described == ["0", "3x16x8", "bias+gelu_erf", False, "it does not run on an NVIDIA GPU"]
    assert (whole["site"], whole["reason"]) == ("whole model", "0 of 1 sites taken")
    assert whole["speedup"] == pytest.approx(whole["peer_us"] / whole["time_us"], abs=0.02)


def test_tune_model_counts_what_runs_and_writes_it_as_a_workload():
    layer = torch.nn.Linear(64, 32)

    def calls(x):
        return [layer(x[:rows]).relu() for rows in (100, 100, 110, 81, 1, 2)]

    listed = autotune.tune_model(calls, torch.randn(110, 64), seconds=0, workload="w.csv")
    counts = dict(zip(listed["shape"], listed["count"], strict=True))
    assert counts == {(100, 32, 64): 4, (2, 32, 64): 1, (1, 32, 64): 1}
    assert set(listed["epilogue"]) == {"bias+relu"}
    assert autotune.tune(workload="w.csv", dry_run=True).equals(listed)
    with pytest.raises(autotune.AutotuneError, match="not on a GPU"):
        autotune.tune_model(layer, torch.randn(3, 64))


def test_tune_model_records_the_backward_pass_and_leaves_no_gradients():
    model = torch.nn.Linear(64, 32, bias=False)
    with torch.enable_grad():
        listed = autotune.tune_model(torch.compile(model), torch.randn(5, 64), seconds=0)
    assert sorted(listed["layout"]) == ["nt", "tn"]
    assert model.weight.grad is None
    gc.collect()
    kept = (x for x in gc.get_objects() if type(x) is torch.Tensor and x.shape == (5, 32))
    assert not any(x.grad_fn for x in kept), "a later CUDA graph would meet this graph's stream"


def test_generate_with_a_static_cache():
    model, prompt = build("LlamaForCausalLM", torch.float32, **DECODER), tokens(2, 5)
    options = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    wanted = model.generate(prompt, use_cache=True, **options)
    model.forward = rewritten = Rewritten(model.forward)
    assert torch.equal(model.generate(prompt, use_cache=True, **options), wanted)
    assert without_constant(rewritten.steps)[GATE] == rewritten.graphs == 2


@pytest.mark.parametrize("how", ["method", "forward", "loop"])
def test_tune_model_sees_a_model_that_is_already_compiled(how):
    model = torch.nn.Sequential(torch.nn.Linear(8, 4))
    if how == "method":
        model.compile(backend="autotune")
    else:
        model.forward = torch.compile(model.forward, backend="autotune")
    before = dict(vars(model))

    def loop(x):
        return [model(x).tolist() for _ in range(3)]

    listed = autotune.tune_model(loop if how == "loop" else model, torch.ones(2, 8), seconds=0)
    assert list(listed["count"]) == [3 if how == "loop" else 1]
    assert vars(model) | before == vars(model)
