"""The scales, the activations and the residual: in each family, and the mistakes that must show."""

import random
from dataclasses import replace

import pytest
from autotune.templates.matmul.definition.unfused import REST, divide_steps
from helpers import assert_sample_passes, built_in_variant, family_of, measure, tunable_and_problem

from autotune import AutotuneError
from autotune.codegen.source import make_variant
from autotune.core.device import H100
from autotune.core.strides import Strides
from autotune.core.trial import Status
from autotune.device.gpu.nvrtc import Nvrtc

EVERY_TENSOR = "row_scale+column_scale+bias+silu+residual"
NAIVE = {"block_x": 8, "block_y": 4}


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "epilogue"),
    [
        ("naive", "9x13x7", "float64", "alpha+row_scale+beta+gelu_erf+residual"),
        ("linear", "9x13x7", "int32", "bias+relu+residual"),
        ("tiled", "33x17x20", "float16", EVERY_TENSOR),
        ("few_rows", "3x40x72", "bfloat16", EVERY_TENSOR),
        ("register_tiled", "68x36x40", "float32", "row_scale+column_scale+gelu_erf+residual"),
        ("warp_tiled", "68x36x40", "float32", EVERY_TENSOR),
        *(
            pytest.param(name, shape, dtype, EVERY_TENSOR, marks=pytest.mark.gpu)
            for name, shape, dtype in [
                ("mma", "333x200x520", "bfloat16"),
                ("wgmma", "333x200x520", "bfloat16"),
                ("wgmma_one_tile", "333x200x520", "bfloat16"),
                ("wgmma_one_tile", "40x208x528", "float8_e4m3"),
                ("wgmma_stream_k", "333x200x520", "float16"),
                ("wgmma_split_k", "70x72x4104", "bfloat16"),
                ("wgmma_repacked", "333x201x517", "bfloat16"),
                ("wgmma_planes", "333x200x520", "float32x3"),
            ]
        ),
    ],
)
def test_a_family_takes_the_steps(session, name, shape, dtype, epilogue):
    if session.device.is_cpu and "mma" in name:
        pytest.skip("the CPU device has no tensor cores")
    _, problem = tunable_and_problem("matmul", shape, dtype, "nt", 2, epilogue)
    count = 1 if session.device.is_cpu else 4
    assert_sample_passes(session, random.Random(name), family_of("matmul", name), problem, count)


def test_a_residual_has_strides_of_its_own(session):
    _, problem = tunable_and_problem("matmul", "9x13x7", "float32", "nn", 2, "residual")
    strided = replace(problem, strides={"c": Strides(200, 17), "residual": Strides(0, 29)})
    assert_sample_passes(session, random.Random(0), family_of("matmul", "naive"), strided, 1)


ADD_RESIDUAL = "x += Accumulator(residual.at[i]);"
TANH_FORM = "x *= (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x))) / 2;"


@pytest.mark.parametrize(
    ("epilogue", "right", "wrong"),
    [
        ("residual", ADD_RESIDUAL, 2 * ADD_RESIDUAL),
        (
            "relu+residual",
            "if (Signed(x) < 0) x = 0;",
            f"{ADD_RESIDUAL} x = fmaxf(x, 0); continue;",
        ),
        ("residual", "offset(place.item, place.row", "offset(0, place.row"),
        ("row_scale", "to.rows + place.row]", "to.rows + place.col]"),
        ("row_scale", "place.item * to.rows + ", ""),
        ("column_scale", "column_scale + place.col", "column_scale + place.row"),
        ("column_scale+bias", "(bias.at[i])", "(bias.at[i] * column_scale.at[i])"),
        ("silu", "__expf(-x)", "__expf(-1.702f * x)"),
        ("gelu_erf", "x *= normal_cdf(x);", TANH_FORM),
    ],
    ids=[
        *("a residual added twice", "before the activation", "the first item's residual"),
        *("row scales for columns", "the first item's row scales", "column scales for rows"),
        *("a scaled bias", "quick GELU for SiLU", "the tanh form for the exact one"),
    ],
)
def test_a_plausible_mistake_is_caught(session, epilogue, right, wrong):
    manner = {"batch": 2, "epilogue": epilogue}
    variant = built_in_variant("matmul", "12x12x33", "naive", NAIVE, **manner)
    session.begin(*tunable_and_problem("matmul", "12x12x33", **manner), seed=0)
    assert variant.source.count(right) == 1
    mistaken = replace(variant, source=variant.source.replace(right, wrong))
    assert measure(session, mistaken).status is Status.WRONG_RESULT


def test_a_kernel_must_be_right_when_its_output_is_the_residual(session):
    variant = built_in_variant("matmul", "12x12x33", "naive", NAIVE, epilogue="residual")
    session.begin(*tunable_and_problem("matmul", "12x12x33", epilogue="residual"), seed=0)
    assert measure(session, variant).status is Status.OK
    clears_c = "c.c[c_strides.offset(0, row, col)] = 0; Accumulator acc = 0;"
    source = variant.source.replace("Accumulator acc = 0;", clears_c)
    trial = measure(session, replace(variant, source=source))
    assert trial.status is Status.WRONG_RESULT
    assert trial.message.endswith("with c given as residual too")


@pytest.mark.parametrize("step", ["row_scale", "column_scale", "silu", "gelu_erf"])
def test_a_step_for_floats_is_refused_by_name_for_integers(step):
    with pytest.raises(AutotuneError, match=f"{step} needs a floating-point dtype"):
        tunable_and_problem("matmul", "8x8x8", "int8", epilogue=step)


@pytest.mark.parametrize(
    ("epilogue", "left_over"),
    [
        ("alpha+beta+bias+gelu", []),
        ("bias+residual", []),
        ("bias+relu+residual", ["residual"]),
        ("beta+residual", ["residual"]),
        ("bias+silu", ["silu"]),
        ("alpha+row_scale+bias", ["row_scale", "bias"]),
        ("bias+pre_activation+gelu", []),
        ("bias+pre_activation+swiglu", ["swiglu"]),
        ("row_scale+pre_activation+relu", ["row_scale", "pre_activation", "relu"]),
    ],
)
def test_the_baseline_leaves_the_library_all_that_it_can_take(epilogue, left_over):
    _, problem = tunable_and_problem("matmul", "8x8x8", "bfloat16", epilogue=epilogue)
    fused, rest = divide_steps(problem)
    assert (fused + rest, rest) == (problem.steps, left_over)


@pytest.mark.parametrize(
    ("dtype", "epilogue"),
    [
        *((dtype, EVERY_TENSOR) for dtype in ("float64", "bfloat16", "float8_e4m3")),
        ("bfloat16", "weights_1_1+rms_norm+column_scale+swiglu+float32_output"),
    ],
)
def test_the_baselines_kernels_build(dtype, epilogue):
    _, problem = tunable_and_problem("matmul", "8x16x16", dtype, epilogue=epilogue)
    variant = make_variant(REST, problem, {}, H100)
    assert b"apply_steps" in Nvrtc.find("sm_90").compile(variant.source, variant.plan.entries)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("epilogue", "peer"),
    [
        ("bias+residual", "cublas"),
        ("bias+silu", "cublas+elementwise"),
        ("weights_2_1_1+rms_norm", "normalise_rows+cublas"),
        ("rms_norm+swiglu", "normalise_rows+cublas+elementwise"),
    ],
)
def test_the_record_says_what_the_baseline_was(cli, epilogue, peer):
    options = ("--dtype", "bf16", "--epilogue", epilogue, "--family", "naive", "--trials", 1)
    [record] = cli.json("run", "matmul", "64x64x64", *options, "--device", "cuda:0")
    assert record["peer"] == peer
