"""Row scales, block scales, int4 weights and experts: their kernels, and the mistakes to catch."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import family_of, measure, tunable_and_problem
from ptx import build

from autotune import AutotuneError
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.core.family import make_plan
from autotune.core.plan import IllegalConfigError
from autotune.core.trial import WRONG, Status
from autotune.tuner.soak.draws import Draw
from autotune.tuner.soak.loop import soak

BLOCKS = ("matmul", "9x260x300", "fp8", "nt", 1, "blockwise")
INT4 = ("matmul", "9x40x192", "bf16", "nt", 1, "int4_64+zero_points")
EXPERTS = ("grouped_matmul", "70x40x33", "bf16", "nt", 5, "bias")
EXPERT_BLOCKS = ("grouped_matmul", "70x140x140", "fp8", "nt", 3, "blockwise")
PORTABLE = {"warps": 2, "thread_m": 4}

B_BLOCK = "own / SCALE_COLUMNS"
END = "end = max(start, min(offsets[tile.item], m));"
MISTAKES = {
    "A's scale one block off": (BLOCKS, "(row, kk / SCALE_K)", "(row, max(kk / SCALE_K - 1, 0))"),
    "B's scale one block off along K": (BLOCKS, "kk / SCALE_K * col", "kk / 256 * col"),
    "B's scale one block off along N": (BLOCKS, B_BLOCK, f"min({B_BLOCK}, 1)"),
    "a block that begins one column late": (BLOCKS, B_BLOCK, "max(own - 1, 0) / SCALE_COLUMNS"),
    "exchanged nibbles": (INT4, "kk / 8 % 4 * 4", "(kk / 8 % 4 ^ 1) * 4"),
    "exchanged halves of a word": (INT4, "kk % 2 * 16", "(kk + 1) % 2 * 16"),
    "a zero point one too small": (INT4, "= column.zero[group]", "= column.zero[group] - 1"),
    "groups of another size": (INT4, "SCALE_K = 64", "SCALE_K = 128"),
    "one row given to the next expert": (
        EXPERTS,
        END,
        "end = max(start, min(offsets[tile.item] - (tile.item == 1), m));",
    ),
    "the first expert's bias for all": (EXPERTS, "place.item * to.columns", "0"),
    "the first expert's scales for all": (EXPERT_BLOCKS, "item * cdiv(width", "0 * cdiv(width"),
}
# Ordinary offsets and short scales do not show these.
HIDDEN_MISTAKES = {
    "offsets taken to be in range": (
        EXPERTS,
        "min(offsets[tile.item], m)",
        "min(offsets[tile.item], m + 1)",
    ),
    "offsets taken to be in order": (EXPERTS, "max(start, min(", "max(0, min("),
    "stopping at an empty expert": (EXPERTS, END, f"{END} if (end == start) break;"),
    "scales cut to bfloat16": (
        ("matmul", "9x40x128", "fp16", "nt", 1, "int4_64"),
        "float(column.scale[group])",
        "__uint_as_float(__float_as_uint(float(column.scale[group])) & ~0xFFFFu)",
    ),
}


def portable(session, manner):
    tunable, problem = tunable_and_problem(*manner)
    session.begin(tunable, problem, seed=0)
    return make_variant(family_of(problem.op, "dequantizing"), problem, PORTABLE, session.device)


def edited(variant, right, wrong):
    assert variant.source.count(right) == 1
    return replace(variant, source=variant.source.replace(right, wrong))


@pytest.mark.parametrize("mistake", [*MISTAKES, *HIDDEN_MISTAKES])
def test_a_plausible_mistake_is_caught(session, mistake):
    manner, right, wrong = (MISTAKES | HIDDEN_MISTAKES)[mistake]
    variant = portable(session, manner)
    assert measure(session, variant).status is Status.OK
    trial = measure(session, edited(variant, right, wrong))
    assert trial.status in WRONG, trial


def test_the_reference_unpacks_the_documented_layout():
    """Weight 10 of a run is nibble 1 of word 1, and weight 31 is nibble 7 of word 3."""
    tunable, problem = tunable_and_problem("matmul", "32x1x32", "bf16", "nt", 1, "int4_32")
    words = np.array([[0x88888888, 0x888888B8, 0x88888888, 0x08888888]], np.uint32).view(np.int32)
    given = {"a": np.eye(32), "b": words, "b_scale": np.array([[0.5]])}
    [weights] = tunable.operation.reference(problem, **given)["c"].T
    assert {k: weight for k, weight in enumerate(weights) if weight} == {10: 1.5, 31: -4}


def test_tuning_meets_uneven_groups_that_cover_every_row():
    tunable, problem = tunable_and_problem("grouped_matmul", "4096x8x8", "bf16", "nt", 16)
    offsets = tunable.operation.inputs(problem, np.random.default_rng(0))["offsets"]
    counts = np.diff(offsets, prepend=0)
    assert offsets[-1] == 4096
    assert counts.max() > 1.2 * counts.min() > 0


@pytest.mark.parametrize(
    ("manner", "message"),
    [
        (("matmul", "8x8x128", "int4"), "--epilogue int4_128"),
        (("matmul", "8x8x96", "bf16", "nt", 1, "int4_64"), "k must be a multiple of 64"),
        (("matmul", "8x8x128", "fp32", "nt", 1, "int4_64"), "bfloat16 or float16, not float32"),
        (("matmul", "8x8x128", "bf16", "nn", 1, "int4_64"), "the layout nt, not nn"),
        (("matmul", "8x8x128", "bf16", "nt", 1, "zero_points"), "needs one of int4_32"),
        (("matmul", "8x8x128", "bf16", "nt", 1, "blockwise"), "for float8_e4m3, not bfloat16"),
        (("matmul", "8x8x128", "fp8", "nt", 2, "blockwise"), "takes no batch"),
        (("matmul", "8x8x128", "fp8", "nt", 1, "blockwise+rowwise"), "only one of"),
        (("grouped_matmul", "8x8x128", "fp8", "nt", 2), "only with the step blockwise"),
    ],
)
def test_what_does_not_go_together_is_refused_by_name(manner, message):
    with pytest.raises(AutotuneError, match=message):
        tunable_and_problem(*manner)


@pytest.mark.parametrize(("dtype", "step"), [("fp8", "blockwise"), ("bf16", "int4_128")])
@pytest.mark.parametrize("shape", ["4x1024x4096", "130x1001x128"])
def test_only_families_that_read_the_scales_take_them(shape, dtype, step):
    tunable, problem = tunable_and_problem("matmul", shape, dtype, "nt", 1, step)
    for space in legal_spaces(tunable.families, problem, H100):
        assert "b_scale" in make_plan(space.family, problem, space.configs[0], H100).names


# fmt: off
HOPPER = [
    ("300x1000x1168 fp8 nt 1 rowwise+bias", "wgmma", (128, 192, 2), {}),
    ("37x1024x1168 fp8 nt 1 rowwise", "wgmma_one_tile", (40, 64, 1), {"cluster_k": 2}),
    ("301x1000x1168 fp8 nt 1 blockwise", "wgmma", (128, 192, 2), {"cluster": 2}),
    ("301x768x1168 fp8 nt 1 blockwise+swiglu", "wgmma", (256, 128, 2), {}),
    ("3x768x1168 fp8 nt 1 constant_weight+weights_4_1_1+blockwise", "wgmma_one_tile", (8, 64, 1),
     {"cluster_k": 2}),
    ("13x1000x1184 bf16 nt 1 int4_32+zero_points", "wgmma_one_tile", (16, 64, 1), {"cluster_k": 4}),
    ("13x1024x1152 fp16 nt 1 constant_weight+weights_1_1+int4_128+swiglu", "wgmma_one_tile",
     (16, 128, 1), {"early_start": 1}),
    ("300x1000x1152 bf16 nt 1 int4_128+residual", "wgmma", (256, 128, 2), {"staged_residual": 1}),
    ("99x1000x1152 bf16 nt 1 constant_weight+int4_128+bias+residual", "wgmma",
     (64, 192, 3), {"staged_residual": 1}),
    ("300x1000x1216 fp16 nt 1 int4_64+zero_points", "wgmma_stream_k", (128, 192, 3), {}),
    ("5000x400x200 bf16 nt 40 row_scale", "wgmma_grouped", (160, 128, 2),
     {"trim": 1, "ping_pong": 1}),
    ("900x640x200 bf16 nn 3 bias+swiglu", "wgmma_grouped", (128, 256, 2), {"cluster": 2}),
    ("90x400x272 fp8 nt 70 blockwise", "wgmma_grouped", (16, 64, 1), {"early_start": 1}),
]
# fmt: on


def hopper_draw(manner, name, tile, changes):
    shape, dtype, layout, batch, steps = manner.split()
    op = "grouped_matmul" if name == "wgmma_grouped" else "matmul"
    tunable, problem = tunable_and_problem(op, shape, dtype, layout, int(batch), steps)
    family = family_of(op, name)
    sizes = dict(zip(("block_m", "block_n", "consumers"), tile, strict=True))
    return Draw(tunable, problem, family, {**family.starts[0], **sizes, **changes})


def describe(case):
    return f"{case[1]}-{case[0].split()[-1]}"


@pytest.mark.parametrize("case", HOPPER, ids=describe)
def test_hoppers_kernels_build_without_spills(case):
    draw = hopper_draw(*case)
    source = make_variant(draw.family, draw.problem, draw.config, H100).source
    assert "wgmma.mma_async" in build(source, "sm_90a")


@pytest.mark.parametrize("case", HOPPER, ids=describe)
def test_hoppers_kernels_pass_the_soak(session, case):
    if session.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    assert [failure for _, failure in soak(session, [hopper_draw(*case)], 0)] == [None]


def test_a_tile_of_ups_must_not_lie_across_two_blocks_of_scales():
    draw = hopper_draw("256x480x256 fp8 nt 1 blockwise+swiglu", "wgmma", (128, 128, 2), {})
    with pytest.raises(IllegalConfigError, match="the gates must be a multiple of 64"):
        make_plan(draw.family, draw.problem, draw.config, H100)
