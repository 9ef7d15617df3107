"""Verification must catch a plausible mistake in each of a layer's steps, and accept rounding."""

from dataclasses import replace

import pytest
from helpers import built_in_variant, measure, tunable_and_problem

from autotune.core.trial import Status

TWO_ROWS = {"block_m": 2, "block_n": 4, "threads": 128, "loads": 2}
WEIGHTED = "given * from_norm[step][i]"
MEAN_SQUARE = "sum_of_squares / k + Accumulator(eps)"
STORE_C = "store_global(to.c + offset, convert<Result>(run));"
KEEP_X = "pre_activation.at[i] = Result(x);"
ADD_RESIDUAL = "x += Accumulator(residual.at[i]);"

MISTAKES = {
    "gate and up exchanged": ("swiglu", "{sums[0]}, {sums[1]}", "{sums[1]}, {sums[0]}"),
    "separate gate and up exchanged": ("weights_1_1+geglu", "{b, ups.b}", "{ups.b, b}"),
    "the gates' bias for the ups": ("bias+swiglu", "place.col + int(to.gates)", "place.col"),
    "SiLU for GELU in a gate": ("geglu", "x = gelu(x);", "x /= 1 + __expf(-x);"),
    "a norm over N": ("rms_norm", "sum_of_squares / k", "sum_of_squares / n"),
    "a norm over padded K": ("rms_norm", "sum_of_squares / k", "sum_of_squares / (k + 8)"),
    "a norm without eps": ("rms_norm", MEAN_SQUARE, "sum_of_squares / k"),
    "another row's norm": (
        "rms_norm",
        "sum_of_squares += partial[r]",
        "sum_of_squares += *partial",
    ),
    "the norm's weight dropped": ("rms_norm", WEIGHTED, "given"),
    "the norm's weight in the squares": ("rms_norm", "given * given", "value * value"),
    "ups without the norm": (
        "rms_norm+swiglu",
        "for (Accumulator& sum : sums) sum *=",
        "sums[0] *=",
    ),
    "a residual added twice": ("rms_norm+swiglu+residual", ADD_RESIDUAL, 2 * ADD_RESIDUAL),
    "the first weight's bias for all": ("weights_1_1+bias", "found = parts[i]", "found = parts[0]"),
    "pre_activation after the activation": (
        "pre_activation+relu",
        KEEP_X,
        "pre_activation.at[i] = Result(fmaxf(x, 0));",
    ),
    "float32_output rounded to 16 bits": (
        "float32_output",
        STORE_C,
        f"run = convert<Accumulator>(convert<Element>(run)); {STORE_C}",
    ),
}


def few_rows(session, shape, dtype, epilogue):
    session.begin(*tunable_and_problem("matmul", shape, dtype, "nt", 1, epilogue), seed=0)
    return built_in_variant(
        "matmul", shape, "few_rows", TWO_ROWS, dtype, "nt", session.device, epilogue=epilogue
    )


def edited(variant, right, wrong):
    assert variant.source.count(right) == 1
    return replace(variant, source=variant.source.replace(right, wrong))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_plausible_mistake_is_caught(session, mistake):
    """In bfloat16, whose bounds are the widest that take a norm."""
    epilogue, right, wrong = MISTAKES[mistake]
    variant = few_rows(session, "4x48x264", "bfloat16", epilogue)
    assert measure(session, variant).status is Status.OK
    assert measure(session, edited(variant, right, wrong)).status is Status.WRONG_RESULT


def test_weights_in_the_wrong_order_are_caught(session):
    variant = few_rows(session, "4x48x264", "bfloat16", "weights_4_1_1")
    assert measure(session, variant).status is Status.OK
    [launch] = variant.plan.steps
    *others, more = launch.args
    exchanged = [{"b2": "b3", "b3": "b2"}.get(member, member) for member in more]
    plan = replace(variant.plan, steps=[replace(launch, args=(*others, exchanged))])
    assert measure(session, replace(variant, plan=plan)).status is Status.WRONG_RESULT


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("epilogue", ["rms_norm", "rms_norm+swiglu", "rms_norm+float32_output"])
@pytest.mark.parametrize("k", [8, 4096])
def test_an_operand_may_be_rounded_to_16_bits_with_the_norm_in_it(session, dtype, epilogue, k):
    """Tensor cores take nothing wider, and PyTorch rounds the normalised A too."""
    shape = (8, 32, k)
    with_weight = edited(
        few_rows(session, shape, dtype, epilogue), WEIGHTED, f"Accumulator(Element({WEIGHTED}))"
    )
    manner = (dtype, "nt", session.device)
    normalised = built_in_variant(
        "matmul", shape, "linear", {"block": 64}, *manner, epilogue=epilogue
    )
    for variant in (with_weight, normalised):
        trial = measure(session, variant)
        assert trial.status is Status.OK, trial.message
