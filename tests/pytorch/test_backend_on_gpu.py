"""The backend as users run it: its own choice of sites, Inductor around them, and CUDA graphs."""

import pytest

import autotune

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from rewriting import assert_as_accurate  # noqa: E402

pytestmark = pytest.mark.gpu
SIZES = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8, "vocab_size": 512}
OUR_KERNELS = ("matmul_wgmma", "matmul_few_rows")


@pytest.fixture
def model():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    torch.compiler.reset()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_hidden_layers=2, use_cache=False)
    with torch.no_grad():
        yield transformers.LlamaForCausalLM(config).cuda().bfloat16().eval()


def tokens(length):
    return torch.randint(3, 512, (2, length), device="cuda")


def count_our_launches(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(any(name in event.name for name in OUR_KERNELS) for event in profile.events())


def test_in_cuda_graphs_it_is_as_accurate_and_sees_new_weights(model):
    compiled, ids = torch.compile(model, backend="autotune", mode="reduce-overhead"), tokens(9)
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
    ids = tokens(9)
    winners = autotune.tune_model(model, ids, seconds=5)
    assert sum(winners["dtype"] == "bfloat16") == 5
    report = autotune.explain(model, ids).query("steps != ''")
    assert len(report) == 9
    assert (report["basis"] == "measured").all()
    assert report["taken"].any()
