"""Which sites the backend takes, judged for an H100 without one."""

from dataclasses import replace

import pytest
from helpers import family_of, store_winner

from autotune.core.device import H100
from autotune.runtime.prepared_call import forget_results

torch = pytest.importorskip("torch")
from autotune.pytorch.compiler import inductor  # noqa: E402
from autotune.pytorch.compiler.chains import Chains  # noqa: E402
from autotune.pytorch.compiler.recording import record  # noqa: E402
from autotune.pytorch.compiler.selection import select_sites  # noqa: E402
from autotune.pytorch.compiler.sites import find_sites  # noqa: E402

F = torch.nn.functional


def verdicts_of(
    function, *shapes, device=H100, has_graphs=True, dtype=torch.bfloat16, is_dynamic=False
):
    """Nothing is computed."""
    verdicts = []

    def judge(module):
        verdicts.extend(select_sites(find_sites(module.graph, True), lambda _: device, has_graphs))
        return lambda *_: [torch.empty(0)] * len(module.graph.output_node().args[0])

    torch.compiler.reset()
    inputs = [torch.empty(shape, dtype=dtype) for shape in shapes]
    if is_dynamic:
        torch._dynamo.mark_dynamic(inputs[0], 0)
    torch.compile(function, backend=lambda m, given: inductor.trace_only(judge, m, given))(*inputs)
    return verdicts


def store_wgmma_winner(shape, start, **more):
    config = family_of("matmul", "wgmma").starts[start]
    store_winner("matmul", shape, "wgmma", config, dtype="bfloat16", layout="nt", **more)
    forget_results()


def mlp(x, norm, gate, up, down):
    normed = F.rms_norm(x, norm.shape, norm, 1e-5)
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def mlp_shapes(rows):
    return (rows, 1280), (1280,), (4864, 1280), (4864, 1280), (1280, 4864)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_untuned_layer_is_taken_whole_by_its_estimates(is_dynamic):
    verdicts = verdicts_of(mlp, *mlp_shapes(12), is_dynamic=is_dynamic)
    assert [(v.problem.epilogue, v.comparison.basis, v.reason) for v in verdicts] == [
        ("weights_1_1+rms_norm+swiglu", "estimated", ""),
        ("constant_weight+residual", "estimated", ""),
    ]


def test_a_large_plain_product_is_left_unless_it_was_measured_to_win():
    def verdict():
        [found] = verdicts_of(F.linear, (5000, 1280), (2560, 1280))
        return found.comparison.basis, found.reason

    assert verdict() == ("estimated", "PyTorch's kernel is about as fast, or faster")
    store_wgmma_winner("5000x2560x1280", 0, peer_us=11)
    assert verdict() == ("measured", "")


def test_a_measured_loss_outweighs_an_estimate():
    assert not verdicts_of(F.linear, (12, 1280), (2560, 1280))[0].reason
    store_wgmma_winner("12x2560x1280", -1, peer_us=9)
    assert verdicts_of(F.linear, (12, 1280), (2560, 1280))[0].reason


@pytest.mark.parametrize(
    "options", [{"device": replace(H100, name="Another card")}, {"dtype": torch.float32}]
)
def test_nothing_is_taken_without_a_measurement_or_a_safe_estimate(options):
    reasons = [verdict.reason for verdict in verdicts_of(mlp, *mlp_shapes(12), **options)]
    assert len(reasons) == 2
    assert all("no safe estimate" in reason for reason in reasons)


def test_without_graphs_the_host_gets_no_more_to_do_unless_the_gpu_hides_it():
    def reasons(function, *shapes):
        return [verdict.reason for verdict in verdicts_of(function, *shapes, has_graphs=False)]

    assert "cost the host more" in reasons(F.linear, (12, 1280), (2560, 1280))[0]
    assert reasons(F.linear, (12, 8192), (65536, 8192)) == [""]
    assert reasons(mlp, *mlp_shapes(12)) == ["", ""]


def test_without_graphs_the_hosts_spare_time_goes_to_the_sites_that_save_most():
    def many_small_and_one_large(x, small, g, y):
        return [(x + shift) @ small.T for shift in range(20)], g.T @ y

    shapes = (12, 1280), (2560, 1280), (8192, 50257), (8192, 768)
    *small, large = verdicts_of(many_small_and_one_large, *shapes, has_graphs=False)
    assert not large.reason
    assert sum("cost the host more" in verdict.reason for verdict in small) > 15


@pytest.mark.parametrize(("rows", "is_taken"), [(8192, True), (8, False)])
def test_a_large_product_with_unaligned_rows_is_taken_untuned(rows, is_taken):
    [verdict] = verdicts_of(lambda g, x: g.T @ x, (rows, 50257), (rows, 768))
    assert (not verdict.reason) == is_taken


def test_a_problem_is_tuned_in_its_longest_chain_unless_it_has_many_rows():
    def chain_of_the_gate(rows):
        def layers(x, norm, gate, up, down):
            return mlp(mlp(x.sin(), norm, gate, up, down), norm, gate, up, down)

        shapes = (rows, 64), (64,), (128, 64), (128, 64), (64, 128)
        recording = record(layers, [torch.zeros(s, dtype=torch.bfloat16) for s in shapes], {})
        gate, down = recording.counts
        return Chains(recording.chains, H100).of(gate), [gate, down]

    chain, layer = chain_of_the_gate(16)
    assert list(chain.problems) == 2 * layer
    assert all(kernel.family.startswith("wgmma") for kernel in chain.serving.values())
    assert len(chain_of_the_gate(1024)[0].problems) == 1


def experts(x, weight):
    gate, up = torch._grouped_mm(x, weight.mT, x[: len(weight), 0].int()).chunk(2, -1)
    return F.silu(gate) * up


@pytest.mark.parametrize(("n", "is_taken"), [(2048, True), (128, False)])
def test_a_grouped_winner_is_held_against_an_estimate_of_pytorchs_time(n, is_taken):
    """Its 10 us are a gain only where the weights take long to read."""
    config = family_of("grouped_matmul", "wgmma_grouped").starts[0]
    manner = {"dtype": "bfloat16", "layout": "nt", "batch": 8, "epilogue": "swiglu"}
    store_winner("grouped_matmul", (32, n, 256), "wgmma_grouped", config, **manner)
    forget_results()
    [found] = verdicts_of(experts, (32, 256), (8, n, 256))
    assert (found.comparison.basis, found.comparison.time_us) == ("ours measured", 10)
    assert (not found.reason) == is_taken


def test_experts_are_tuned_beside_the_kernel_that_serves_them():
    inputs = [torch.zeros(shape, dtype=torch.bfloat16) for shape in ((16, 64), (4, 128, 64))]
    recording = record(experts, inputs, {})
    [problem] = recording.counts
    assert Chains(recording.chains, H100).of(problem).serving[problem].family == "wgmma_grouped"


def test_untuned_experts_are_estimated_only_on_a_known_card():
    shapes = (96, 1024), (24, 2560, 1024)
    assert verdicts_of(experts, *shapes)[0].comparison.basis == "estimated"
    [elsewhere] = verdicts_of(experts, *shapes, device=replace(H100, name="Another card"))
    assert "no safe estimate" in elsewhere.reason


@pytest.mark.parametrize(("peer_us", "is_taken"), [(11, True), (9, False)])
def test_a_scaled_product_is_judged_by_its_own_winner(peer_us, is_taken):
    def scaled(x, weight):
        scales = x[:, :1].float(), weight[:, :1].float().T
        a, b = (each.to(torch.float8_e4m3fn) for each in (x, weight))
        return torch._scaled_mm(a, b.T, *scales, out_dtype=torch.bfloat16)

    config = family_of("matmul", "wgmma").starts[0] | {"block_m": 128, "block_n": 128}
    manner = {"dtype": "float8_e4m3", "layout": "nt", "epilogue": "rowwise"}
    store_winner("matmul", "500x2560x1280", "wgmma", config, peer_us=peer_us, **manner)
    forget_results()
    [found] = verdicts_of(scaled, (500, 1280), (2560, 1280))
    assert (found.comparison.basis, not found.reason) == ("measured", is_taken)


def test_pytorch_runs_an_activation_apart_even_where_the_baseline_fused_it():
    store_wgmma_winner("5000x2560x1280", 0, peer_us=10, epilogue="relu")
    [found] = verdicts_of(lambda x, w: F.linear(x, w).relu(), (5000, 1280), (2560, 1280))
    assert (found.comparison.basis, found.comparison.time_us, found.reason) == ("measured", 10, "")
