"""The backend as users run it: its own choice of sites, Inductor around them, and CUDA graphs."""

import copy

import pytest

import autotune

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from rewriting import assert_as_accurate, relative_error  # noqa: E402

pytestmark = pytest.mark.gpu
SIZES = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8, "vocab_size": 512}
OUR_KERNELS = ("matmul_wgmma", "matmul_few_rows")


@pytest.fixture(autouse=True)
def on_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def model():
    config = transformers.LlamaConfig(**SIZES, num_hidden_layers=2, use_cache=False)
    with torch.no_grad():
        yield transformers.LlamaForCausalLM(config).cuda().bfloat16().eval()


def tokens(length):
    """Unless a static product's rows are a multiple of 8, Inductor may pad it and hide steps."""
    return torch.randint(3, 512, (2, length), device="cuda")


def count_our_launches(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(any(name in event.name for name in OUR_KERNELS) for event in profile.events())


def test_in_cuda_graphs_it_is_as_accurate_and_sees_new_weights(model):
    compiled, ids = torch.compile(model, backend="autotune", mode="reduce-overhead"), tokens(8)
    for _ in range(4):  # A warm-up, the capture, and replays.
        model.load_state_dict({name: -value for name, value in model.state_dict().items()})
        assert_as_accurate(compiled, model, ids)
    assert count_our_launches(lambda: compiled(ids)) == 9


def test_every_length_runs_our_kernels_from_one_graph(model):
    compiled = torch.compile(model, backend="autotune")
    compiled(tokens(5)), compiled(tokens(7))  # The second length makes it dynamic.
    with torch.compiler.set_stance("fail_on_recompile"):
        for ids in map(tokens, (9, 11, 7)):
            assert_as_accurate(compiled, model, ids)
            assert count_our_launches(lambda ids=ids: compiled(ids)) == 9


def test_after_tune_model_explain_reports_measured_sites(model):
    ids = tokens(8)
    winners = autotune.tune_model(model, ids, seconds=5)
    assert sum(winners["dtype"] == "bfloat16") == 6  # The first layer's q, k and v follow no site.
    report = autotune.explain(model, ids).query("steps != ''")
    assert len(report) == 9
    assert (report["basis"] == "measured").all()
    assert report["taken"].any()
    assert_as_accurate(torch.compile(model, backend="autotune", mode="reduce-overhead"), model, ids)


def test_generate_runs_our_kernels_for_each_token(model):
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "use_cache": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    options |= {"cache_implementation": "static"}
    options |= {"compile_config": transformers.CompileConfig(backend="autotune")}
    found = model.generate(prompt := tokens(5), **options)
    exact, theirs = (
        each(found.sequences).logits[:, 4:-1] for each in (copy.deepcopy(model).double(), model)
    )
    ours = torch.stack(found.logits, dim=1)
    assert relative_error(ours, exact) <= 1.25 * relative_error(theirs, exact)
    assert count_our_launches(lambda: model.generate(prompt, **options)) == 7 * 9


@torch.no_grad()
def test_an_encoder_is_as_accurate():
    config = transformers.BertConfig(**SIZES, num_hidden_layers=2)
    model, ids = transformers.BertModel(config).cuda().bfloat16().eval(), tokens(100)
    for bias in (parameter for parameter in model.parameters() if parameter.dim() == 1):
        bias += torch.randn_like(bias) / 4
    compiled = torch.compile(model, backend="autotune", options={"autotune.graphs": True})
    assert_as_accurate(compiled, model, ids)
    assert count_our_launches(lambda: compiled(ids)) >= 8


def test_gradients_under_autocast_are_as_accurate():
    nn, labels = torch.nn, torch.randint(2051, (1024,), device="cuda")
    layers = nn.Linear(256, 1024), nn.GELU("tanh"), nn.Linear(1024, 256), nn.Linear(256, 2051)
    model, x = nn.Sequential(*layers).cuda(), torch.randn(1024, 256, device="cuda")

    def gradients(model, run, narrow=True):
        with torch.autocast("cuda", torch.bfloat16, enabled=narrow):
            loss = nn.functional.cross_entropy(run(x if narrow else x.double()), labels)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])

    wide = copy.deepcopy(model).double()
    exact = gradients(wide, wide, narrow=False)
    compiled = torch.compile(model, backend="autotune", options={"autotune.graphs": True})
    ours, theirs = (relative_error(gradients(model, run), exact) for run in (compiled, model))
    assert ours <= 1.25 * theirs
    assert count_our_launches(lambda: gradients(model, compiled)) >= 5
