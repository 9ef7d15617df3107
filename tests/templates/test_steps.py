"""A new epilogue step is one record in one file."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from autotune.templates.matmul.definition.cublaslt import CUBLASLT
from autotune.templates.matmul.definition.cupy_peer import CUPY
from helpers import ROOT, tunable_and_problem

from autotune import AutotuneError
from autotune.codegen.catalog import built_in_operations
from autotune.core.operation import PeerUnavailableError
from autotune.core.problem import split_epilogue
from autotune.core.step import Coefficient, Step, StepTensor

RECORDS = """
SCALED_BIAS = Step(
    name="scaled_bias",
    cuda="x += $weight * $shift;",
    numpy=lambda x, weight, shift: x + weight * shift,
    coefficients=[Coefficient("weight", for_floats=0.5)],
    tensors=[StepTensor("shift")],
)
HALF_RELU = Step(
    name="half_relu",
    cuda="if (x < 0) x /= 2;",
    numpy=lambda x: np.where(x < 0, x / 2, x),
    floats_only=True,
    is_activation=True,
)
WRONG_RELU = Step(name="wrong_relu", cuda=RELU.cuda, numpy=HALF_RELU.numpy, is_activation=True)

STEPS = ((SCALED_BIAS,), """

SCRIPT = """
import json, numpy as np, autotune

def tune(epilogue):
    options = {"family": "naive", "trials": 1, "device": "cpu", "db": "t.db"}
    try:
        autotune.tune("matmul", "5x6x7", epilogue=epilogue, **options)
    except autotune.AutotuneError:
        pass
    [record] = autotune.query(epilogue=epilogue, all=True, db="t.db").to_dict("records")
    return record["epilogue"], record["status"]

found = {"tuned": [tune("half_relu_scaled_bias"), tune("wrong_relu")]}
autotune.export("matmul", output="tuned.cuh", db="t.db")
x = np.array([[-4, 6]], np.float32)
found["linear"] = autotune.linear(x, np.eye(2, dtype=np.float32), None, "half_relu").tolist()
print(json.dumps(found))
"""


def test_a_new_step_is_verified_served_and_exported():
    shutil.copytree(ROOT / "autotune", "site/autotune")
    for folder in ("templates", "results"):
        shutil.copytree(ROOT / folder, f"site/autotune/{folder}")
    steps = Path("site/autotune/templates/matmul/definition/steps.py")
    text = steps.read_text().replace("\nSTEPS = (", RECORDS)
    steps.write_text(text.replace("(RELU, ", "(HALF_RELU, WRONG_RELU, RELU, "))

    path = os.pathsep.join([str(Path("site").resolve()), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path}
    found = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))
    assert found["tuned"] == [["scaled_bias+half_relu", "ok"], ["wrong_relu", "wrong_result"]]
    assert found["linear"] == [[-2, 6]]

    header = Path("tuned.cuh").read_text()
    parameters = header.split(" matmul_f32_nn_scaled_bias_half_relu(")[-1].partition(")")[0]
    assert "const float* shift" in parameters
    assert "double weight" in parameters
    assert "if (x < 0) x /= 2;" in header


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("bias_relu", ["bias", "relu"]),
        ("bias_leaky_relu", ["bias", "leaky_relu"]),
        ("Leaky-ReLU, bias", ["leaky_relu", "bias"]),
        ("gelu_erf_bias", ["gelu_erf", "bias"]),
        ("gelu+erf", ["gelu", "erf"]),
        ("relux_bias", ["relux", "bias"]),
        (["leaky_relu", "none"], ["leaky_relu"]),
    ],
)
def test_an_underscore_separates_steps_unless_a_name_holds_it(text, steps):
    assert split_epilogue(text, ["bias", "relu", "leaky_relu", "gelu", "gelu_erf"]) == steps


def test_an_operation_may_give_its_steps_as_plain_names():
    tunable, _ = tunable_and_problem("transpose", "2x3")
    operation = replace(tunable.operation, epilogue_steps=(("row_scale",), ("abs", "neg")))
    assert operation.problem("2x3", "float32", epilogue="neg_row_scale").steps == [
        "row_scale",
        "neg",
    ]


@pytest.mark.parametrize(("peer", "dtype"), [(CUBLASLT, "bfloat16"), (CUPY, "int32")])
def test_a_peer_declines_a_step_that_it_cannot_fuse(peer, dtype):
    _, problem = tunable_and_problem("matmul", "8x8x8", dtype)
    with pytest.raises(PeerUnavailableError, match="fuse"):
        peer.prepare(replace(problem, epilogue="row_scale+beta"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cuda": "x *= $slop;"}, "the step leaky has no coefficient or tensor [$]slop"),
        ({"numpy": lambda x, slop: x}, "numpy of the step leaky must take x, slope"),
        (
            {"tensors": [StepTensor("bias")], "numpy": lambda x, **_: x},
            "leaky needs another name than 'bias'",
        ),
        (
            {"tensors": [StepTensor("n")], "numpy": lambda x, **_: x},
            "leaky needs another name than 'n'",
        ),
    ],
)
def test_a_mistake_in_a_step_is_named(changes, message):
    matmul = built_in_operations()["matmul"]
    leaky = Step("leaky", "x *= $slope;", lambda x, slope: x * slope, [Coefficient("slope", 0.5)])
    with pytest.raises(AutotuneError, match=message):
        replace(matmul, epilogue_steps=[*matmul.epilogue_steps, replace(leaky, **changes)])


def test_a_lone_step_is_a_group_of_one():
    operation = replace(
        built_in_operations()["transpose"], epilogue_steps=["scale", ["a", "b", "c"]]
    )
    assert operation.problem("2x3", "float32", epilogue="b+scale").epilogue == "scale+b"
    with pytest.raises(AutotuneError, match=r"only one of a and c$"):
        operation.problem("2x3", "float32", epilogue="a+c")
