"""A user's step must match its twin on sums of every size, whatever shape it is tuned on."""

from pathlib import Path

import pytest
from helpers import ROOT, measure, tunable_and_problem

import autotune
from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.trial import Status

SWEEP = "exact sums from very small to very large"
STEPS = """
import numpy as np
from autotune import Coefficient, Step


def clip(name, cuda, limit):
    twin = lambda x, **given: np.clip(x, -given[name + "_at"], given[name + "_at"])
    cuda = cuda.replace("LIMIT", f"${name}_at")
    return Step(name, cuda, twin, [Coefficient(name + "_at", limit)])

def clipped_gate(name, cuda):
    twin = lambda x, up: np.clip(x, 0, 3000) * np.minimum(up, 3000)
    return Step(name, cuda, twin, is_gated=True)

CLIP = clip("clip", "fmin(fmax(x, -LIMIT), LIMIT)", 100.0)
LEAKY = Step("leaky", "x < 0 ? x * 0.01f : x", lambda x: np.where(x < 0, x / 100, x),
             is_activation=True)
SQUARE = Step("square", "x * x", lambda x: x * x, gain=200)
SINE = Step("sine", "sin(x / 10)", lambda x: np.sin(x / 10))
GATE = clipped_gate("gate", "fminf(fmaxf(x, 0), 3000) * fminf($up, 3000)")

HIGH = clip("high", "fmin(fmax(x, -LIMIT), 2 * LIMIT)", 10000.0)
LOW = clip("low", "fmin(fmax(x, -2 * LIMIT), LIMIT)", 10000.0)
OVERFLOW = Step("overflow", "x < 1e4f ? log(1 + exp(x)) : x", lambda x: np.logaddexp(0, x))
CAPPED = Step("capped", "fminf(x * x, 30000)", lambda x: x * x, gain=200)
WRONG_GATE = clipped_gate("wrong_gate", "fminf(fmaxf(x, 0), 6000) * fminf($up, 3000)")
WRONG_UP = clipped_gate("wrong_up", "fminf(fmaxf(x, 0), 3000) * fminf($up, 6000)")
FLUSH = Step("flush", "Signed(x) == 3 ? 0 : x", lambda x: x)
"""
HUGE = """
import numpy as np, autotune as at
S = at.Step("huge", "fminf(x, 2 * $hi)", lambda x, hi: np.minimum(x, hi),
            [at.Coefficient("hi", 1e20)])
"""
FLOATS = ["float32", "bfloat16", "float16"]
FAMILIES = [f.name for f in load_tunable("matmul").families]


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "steps.py"
    path.write_text(STEPS)
    return str(path)


def trials(session, file, shape, dtype, epilogue, layout="nn", batch=1, families=("naive",)):
    """One of each family that takes the problem."""
    tunable, problem = tunable_and_problem(file, shape, dtype, layout, batch, epilogue)
    session.begin(tunable, problem, seed=0)
    chosen = [family for family in tunable.families if family.name in families]
    spaces = [space for space in legal_spaces(chosen, problem, session.device) if space.configs]
    variants = [make_variant(s.family, problem, s.configs[0], session.device) for s in spaces]
    for variant in variants:
        session.compile(variant)  # Side by side.
    assert variants
    return [measure(session, variant) for variant in variants]


@pytest.mark.parametrize(
    ("epilogue", "shape", "dtype", "layout"),
    [
        ("high", "1x1x1", "float32", "nn"),
        ("low", "1x1x1", "float16", "nn"),
        ("high", "4x8x8", "bfloat16", "tt"),
        ("high", "4x8x8", "float64", "nt"),
        ("low", "200x3x5", "float32", "tn"),
        ("low", "4x8x8", "float8_e4m3", "nt"),
        ("weights_1_1+rms_norm+bias+gelu+high+residual", "9x4x8", "bfloat16", "nt"),
        ("overflow", "4x8x8", "float32", "nn"),
        ("capped", "4x200x2", "float16", "nn"),
        ("wrong_gate", "1x2x4", "float32", "nn"),
        ("wrong_up", "1x2x4", "float32", "nn"),
        ("flush", "4x8x8", "int32", "nn"),
    ],
)
def test_a_step_that_is_wrong_beyond_the_usual_sums_fails(
    session, steps, epilogue, shape, dtype, layout
):
    [trial] = trials(session, steps, shape, dtype, epilogue, layout)
    assert trial.status is Status.WRONG_RESULT
    assert SWEEP in trial.message


def test_the_sums_pass_a_huge_coefficient_and_the_step_is_then_not_served(device):
    Path("huge.py").write_text(HUGE.replace("2 * $hi", "$hi"))
    manner = {"epilogue": "huge", "device": device, "db": "t.db"}
    autotune.tune("huge.py", "4x8x8", family="naive", trials=1, **manner)
    Path("huge.py").write_text(HUGE)
    with pytest.raises(autotune.NoResultError):
        autotune.tune("huge.py", "4x8x8", family="naive", trials=3, **manner)
    with pytest.raises(autotune.NoResultError, match="failed verification on 4x8x8"):
        autotune.load("huge.py", "4x8x8", **manner)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("epilogue", ["bias+softcap", "clip", "leaky", "square"])
def test_a_right_step_passes_in_every_family(session, steps, epilogue, dtype):
    file = str(ROOT / "examples/softcap.py") if "softcap" in epilogue else steps
    for trial in trials(session, file, "8x48x72", dtype, epilogue, "nt", families=FAMILIES):
        assert trial.status is Status.OK, f"{trial.variant.family}: {trial.message}"


@pytest.mark.parametrize(
    ("epilogue", "shape", "dtype", "layout"),
    [
        ("bias+sine", "5x130x7", "float32", "nn"),
        ("bias+sine", "5x130x7", "bfloat16", "nn"),
        ("alpha+beta+bias+sine", "130x5x7", "float64", "tn"),
        ("row_scale+pre_activation+gelu_erf+clip+residual", "1x1x1", "float16", "tt"),
        ("weights_1_1+rms_norm+bias+geglu+clip", "3x40x24", "bfloat16", "nt"),
        ("rms_norm+bias+gate", "3x40x7", "float16", "nn"),
        ("bias+clip", "3x40x16", "float8_e4m3", "nt"),
        ("clip+float32_output", "3x40x16", "float16", "nt"),
    ],
)
def test_a_right_step_passes_among_others(session, steps, epilogue, shape, dtype, layout):
    [trial] = trials(session, steps, shape, dtype, epilogue, layout, batch=2)
    assert trial.status is Status.OK, trial.message
