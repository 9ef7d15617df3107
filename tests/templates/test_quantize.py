"""Quantising activations: the definition, the kernels, and mistakes that must be caught."""

import random
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import (
    HOPPER,
    assert_sample_passes,
    built_in_variant,
    family_of,
    measure,
    nvcc,
    store_winner,
    tunable_and_problem,
)
from ptx import build

import autotune
from autotune.core.trial import Status

USUAL = {"per_thread": 16, "threads": 128}


def by_definition(x, length):
    """One group at a time."""
    x = x.astype(np.float32)
    blocks = [x[:, start : start + length] for start in range(0, x.shape[1], length)]
    amax = [np.abs(block).max(axis=1, initial=2.0**-100) for block in blocks]
    scaled = [block * (448 / most)[:, None] for block, most in zip(blocks, amax, strict=True)]
    return np.hstack(scaled).astype(ml_dtypes.float8_e4m3fn), np.array(amax) / 448


def test_the_reference_on_a_worked_example():
    tunable, problem = tunable_and_problem("quantize", "2x130", "bfloat16", epilogue="blockwise")
    x = np.zeros((2, 130))
    x[0, :4], x[0, 128:] = [-896, 34, 38, 2**-8], [7, -1]
    found = tunable.operation.reference(problem, input=x)
    # 17 and 19 are ties, and 2^-9 is the least subnormal.
    assert found["output"][0, [0, 1, 2, 3, 128, 129]].tolist() == [-448, 16, 20, 2**-9, 448, -64]
    assert not found["output"][1].any()
    assert found["scale"][:, 0].tolist() == [2, 1 / 64]
    assert (found["scale"][:, 1] == np.float32(2**-100 / 448)).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("epilogue", ["", "blockwise"])
@pytest.mark.parametrize(
    ("name", "shapes"), [("plain", ["1x1", "7x301"]), ("vectorized", ["1x8", "7x1096"])]
)
def test_kernels_are_exact(session, name, shapes, epilogue, dtype):
    rng = random.Random(name + epilogue + dtype)
    for shape in shapes:
        _, problem = tunable_and_problem("quantize", shape, dtype, epilogue=epilogue)
        assert_sample_passes(session, rng, family_of("quantize", name), problem, 1)


def vectorized(session, shape, epilogue):
    session.begin(*tunable_and_problem("quantize", shape, "bfloat16", epilogue=epilogue), seed=0)
    manner = {"device": session.device, "epilogue": epilogue}
    return built_in_variant("quantize", shape, "vectorized", USUAL, "bfloat16", **manner)


MISTAKES = {
    "the neighbouring block's scale": ("4x512", "blockwise", "block * m", "(block ^ 1) * m", ""),
    "scales row by row": ("4x512", "blockwise", "block * m + row", "index", ""),
    "one scale for two blocks": ("4x512", "blockwise", "<BLOCK / PER_THREAD>(", "<16>(", ""),
    "a rounded reciprocal": ("64x64", "", "amax / LARGEST_FLOAT8", "amax * (1 / 448.f)", ""),
    "no least amax": ("4x512", "blockwise", "amax = LEAST_AMAX", "amax = 0", "zeros"),
    "an amax that is capped": (
        *("4x512", "", "max_of_team(amax)", "fminf(max_of_team(amax), 1e30f)"),
        "very small to very large",
    ),
    "a long row's end left out of its amax": (
        *("2x16392", "", "fmaxf(amax, largest_magnitude(load_run(input + at)))", "amax"),
        "last column",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_plausible_mistake_is_caught(session, mistake):
    shape, epilogue, right, wrong, case = MISTAKES[mistake]
    variant = vectorized(session, shape, epilogue)
    assert measure(session, variant).status is Status.OK
    assert variant.source.count(right) == 1
    trial = measure(session, replace(variant, source=variant.source.replace(right, wrong)))
    assert trial.status is Status.WRONG_RESULT
    assert case in trial.message


@pytest.mark.parametrize(("k", "skipped"), [(264, 0), (264, 1), (131, 0)])
@pytest.mark.parametrize("epilogue", ["", "blockwise"])
def test_any_shape_and_alignment_is_served_untuned(epilogue, k, skipped):
    x = np.random.default_rng(0).normal(size=5 * k + skipped).astype(np.float16)
    x = x[skipped:].reshape(5, k)
    kernel = autotune.load("quantize", x.shape, dtype="float16", epilogue=epilogue, device="cpu")
    output, scale = kernel(x)
    want_output, want_scale = by_definition(x, 128 if epilogue else k)
    assert output.tobytes() == want_output.tobytes()
    assert np.array_equal(scale, want_scale if epilogue else want_scale[0])


def test_untuned_shapes_hold_few_values_for_few_rows_and_whole_rows_if_they_can():
    store_winner("quantize", "64x64", "vectorized", USUAL, dtype="bfloat16", db="t.db")

    def per_thread(shape):
        [config] = autotune.query("quantize", shape, dtype="bfloat16", db="t.db")["config"]
        return config["per_thread"]

    assert per_thread("1x4096") == 8
    assert per_thread("1x14336") == 16
    assert per_thread("4096x4096") >= 32
    assert per_thread("1x65536") == 64


@pytest.mark.parametrize("epilogue", ["", "blockwise"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_hopper_gets_wide_loads_after_the_wait_and_no_spills(dtype, epilogue):
    config = {"per_thread": 64, "threads": 512}
    variant = built_in_variant("quantize", "8x4096", "vectorized", config, dtype, epilogue=epilogue)
    before, _, after = build(variant.source, "sm_90a").partition("griddepcontrol.wait")
    assert "ld.global" not in before
    assert after.count("ld.global.v4") == after.count("ld.global") >= 8


def test_the_header_compiles_with_every_kind():
    for dtype, epilogue in [("bfloat16", ""), ("float16", "blockwise")]:
        manner = {"dtype": dtype, "epilogue": epilogue, "db": "t.db"}
        store_winner("quantize", "16x4096", "vectorized", USUAL, **manner)
    autotune.export("quantize", output="tuned.cuh", db="t.db")
    Path("main.cu").write_text("""#include "tuned.cuh"
        cudaError_t both(const __nv_bfloat16* x, const __half* y, __nv_fp8_e4m3* q, float* scale) {
          quantize_bf16(x, q, scale, 3, 1000, nullptr, nullptr);
          return quantize_f16_blockwise(y, q, scale, 3, 1001, nullptr, nullptr);
        }""")
    nvcc(HOPPER, "-c", "main.cu")
