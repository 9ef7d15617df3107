"""Gates, several weights, the norm, staged residuals and constant weights, on Hopper."""

import random

import pytest
from helpers import assert_all_soak, built_in_variant, family_of, tunable_and_problem
from ptx import build

from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces, narrow
from autotune.core.device import H100
from autotune.core.plan import IllegalConfigError

GATE, RESIDUAL = "constant_weight+rms_norm+swiglu", "constant_weight+bias+residual"
STREAMING = {"room": 1, "prefetch": 4, "release": 2, "early_start": 1}
WIDE = {"block_m": 128, "block_n": 256, "consumers": 2}
SMALL = {"block_m": 32, "block_n": 128, "consumers": 1}


def variant(name, shape, epilogue, dtype="bfloat16", layout="nt", **changes):
    config = {**family_of("matmul", name).starts[0], **changes}
    return built_in_variant("matmul", shape, name, config, dtype, layout, epilogue=epilogue)


@pytest.mark.parametrize(
    ("name", "shape", "epilogue", "changes"),
    [
        ("wgmma", "4096x16384x2048", GATE, WIDE),
        ("wgmma", "32x16384x2048", f"weights_1_1+{GATE}", SMALL | STREAMING),
        ("wgmma", "4096x2048x2048", RESIDUAL, WIDE | {"staged_residual": 1}),
        ("wgmma_one_tile", "32x3072x2048", "weights_4_1_1+rms_norm", SMALL | {"cluster_k": 4}),
    ],
)
def test_a_layers_kernels_are_one_launch_without_spills(name, shape, epilogue, changes):
    fused = variant(name, shape, epilogue, **changes)
    assert (len(fused.plan.steps), fused.plan.workspaces) == (1, {})
    assert "wgmma.mma_async" in build(fused.source, "sm_90a")


def test_only_a_constant_weight_is_asked_for_before_the_wait():
    def before_the_producers_wait(epilogue, **changes):
        ptx = build(variant("wgmma", "32x4096x2048", epilogue, **SMALL, **changes).source, "sm_90a")
        loads = ptx.index("cp.async.bulk.tensor.3d.shared::cluster")
        # The producer's instructions lie together, from where it is elected.
        return "griddepcontrol.wait" not in ptx[ptx.rindex("elect.sync", 0, loads) : loads]

    assert not before_the_producers_wait("swiglu")
    assert before_the_producers_wait("constant_weight+swiglu", **STREAMING)


@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [("wgmma", "float16", "nt"), ("wgmma", "bfloat16", "tn"), ("wgmma_stream_k", "bfloat16", "nt")],
)
def test_the_norm_is_a_first_pass_where_the_main_loop_cannot_take_it(name, dtype, layout):
    plan = variant(name, "512x512x512", "rms_norm", dtype, layout).plan
    assert plan.entries == ("normalise_rows", "matmul_wgmma")


@pytest.mark.parametrize("name", ["wgmma_repacked", "wgmma_planes"])
def test_a_copy_of_a_constant_weight_is_not_read_early(name):
    dtype, changes = ("tf32", {"unaligned": "ab"}) if "repacked" in name else ("float32x3", {})
    small = {"block_m": 64, "block_n": 64, "consumers": 1, "stages": 4, **changes}
    plain, constant = (
        variant(name, "64x64x1001", epilogue, dtype, **small).source
        for epilogue in ("", "constant_weight")
    )
    assert plain == constant


@pytest.mark.parametrize(
    ("epilogue", "changes", "reason"),
    [
        ("residual", STREAMING, "room needs constant_weight"),
        ("constant_weight", {"release": 2}, "release needs room"),
        ("relu+residual", {"staged_residual": 1}, "alone or after a bias"),
        ("swiglu", {"cluster_k": 2}, "part gates from their ups"),
        ("swiglu", {"block_n": 64}, "multiples of 64 rows"),
        ("weights_3_5", {}, "across two weights"),
    ],
)
def test_what_a_config_cannot_take_is_refused(epilogue, changes, reason):
    with pytest.raises(IllegalConfigError, match=reason):
        variant("wgmma_one_tile", "32x512x512", epilogue, **(SMALL | changes))


@pytest.mark.parametrize("epilogue", [GATE, RESIDUAL])
def test_the_best_estimate_uses_what_the_steps_allow(epilogue):
    family = family_of("matmul", "wgmma")
    _, problem = tunable_and_problem("matmul", "4096x4096x4096", "bfloat16", "nt", 1, epilogue)
    tiles = {"block_m": [128, 208], "block_n": [128, 256], "cluster": [1], "cluster_across": [1]}
    [space] = legal_spaces(narrow([family], ["wgmma"], tiles), problem, H100)
    best = space.configs[min(space.estimates, key=space.estimates.get)]
    assert best == best | WIDE | {"early_start": 1, "staged_residual": int(epilogue == RESIDUAL)}
    assert best in family.candidates(problem)
    assert make_variant(family, problem, best, H100).plan.steps[0].starts_early


def test_a_users_activation_keeps_its_own_output_after_pre_activation(tmp_path):
    (file := tmp_path / "step.py").write_text(
        "from autotune import Step, StepTensor\n"
        "saved = StepTensor('saved', per='element', is_output=True)\n"
        "KEEP = Step('keep', 'x', lambda x: x, tensors=[saved], is_activation=True)\n"
    )
    manner = "bfloat16", "nt", 1, "pre_activation+keep"
    tunable, problem = tunable_and_problem(str(file), "512x512x512", *manner)
    [family] = narrow(tunable.families, ["wgmma"], {})
    source = make_variant(family, problem, family.starts[0], H100).source
    assert "store_global(to.user_saved" in source


@pytest.mark.parametrize("block_m", [128, 120], ids=["unswapped", "swapped"])
def test_a_bias_is_read_before_the_main_loop_in_a_few_loads(block_m):
    tile = WIDE | {"block_m": block_m}
    ptx = build(variant("wgmma", "4096x2304x768", "bias", **tile).source, "sm_90a")
    before, _, after = ptx.partition("wgmma.mma_async")
    assert (before.count("ld.global"), after.count("ld.global")) == (4, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize(
    ("name", "shape", "manner", "values"),
    [
        ("wgmma", "200x1200x328", ("bfloat16", "nt", 2, GATE), {}),
        ("wgmma", "24x40000x328", ("bfloat16", "nt", 1, f"weights_1_1+{GATE}"), {"room": [1]}),
        ("wgmma", "200x1200x328", ("float16", "nn", 2, "rms_norm+bias+pre_activation+geglu"), {}),
        ("wgmma", "2312x2056x72", ("float16", "tn", 1, RESIDUAL), {"staged_residual": [1]}),
        ("wgmma", "2312x1152x72", ("bfloat16", "nt", 1, "weights_1_1_1+bias+gelu_erf"), {}),
        ("wgmma", "2312x2056x72", ("bfloat16", "nn", 1, "bias+pre_activation+gelu"), {}),
        ("wgmma_one_tile", "200x328x328", ("float16", "nt", 2, "pre_activation+relu"), {}),
        ("wgmma", "200x1204x72", ("tf32", "nn", 2, "column_scale+bias"), {}),
        ("wgmma_one_tile", "200x328x1000", ("float16", "nt", 1, "bias"), {"cluster_k": [2, 3]}),
        ("wgmma_one_tile", "72x1200x72", ("bfloat16", "nt", 1, "column_scale+bias+swiglu"), {}),
        (
            "wgmma_one_tile",
            "40x200x1000",
            ("bfloat16", "nt", 2, RESIDUAL),
            {"staged_residual": [1]},
        ),
        ("wgmma_one_tile", "40x200x1000", ("bfloat16", "nt", 2, "rms_norm"), {"cluster_k": [3, 4]}),
        ("wgmma_one_tile", "40x768x328", ("bfloat16", "nt", 1, "weights_4_1_1+rms_norm+bias"), {}),
        (
            "wgmma_stream_k",
            "200x296x4104",
            ("bfloat16", "nt", 1, RESIDUAL),
            {"staged_residual": [1]},
        ),
        ("wgmma_stream_k", "200x592x1008", ("float8_e4m3", "nt", 1, "weights_1_1+swiglu"), {}),
        ("wgmma_split_k", "24x256x4104", ("bfloat16", "nt", 2, f"weights_1_1+{GATE}"), {}),
        ("wgmma_repacked", "67x768x257", ("bfloat16", "nt", 2, "weights_4_1_1+rms_norm"), {}),
        ("wgmma_planes", "67x768x521", ("float32x3", "nn", 2, "weights_4_1_1+rms_norm"), {}),
        ("wgmma_planes", "67x262x521", ("float32x3", "tn", 1, "weights_1_1+bias+swiglu"), {}),
    ],
)
def test_on_a_gpu(session, name, shape, manner, values):
    if session.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    _, problem = tunable_and_problem("matmul", shape, *manner)
    families = narrow([family_of("matmul", name)], [name], values)
    [space] = legal_spaces(families, problem, session.device)
    configs = random.Random(shape).sample(space.configs, 6)
    assert_all_soak(session, problem, space.family, configs)
