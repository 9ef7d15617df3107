"""`autotune run problem.json`."""

import copy
import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import autotune
from autotune import AutotuneError
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.tuner.kernel_call.t1 import read_t1
from autotune.tuner.kernel_call.value_lists import parse_values
from autotune.tuner.run import tune_jobs
from autotune.tuner.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::autotune.core.errors.Notice")
SOURCE = """
#ifndef kernel_tuner
#error It needs its parameters.
#endif
__constant__ float weights[8];
__global__ void smooth(float* out, const float* in, const float* unused, float gain) {
  for (int j = 0; j < tile; ++j) {
    const int i = (blockIdx.x * tile + j) * block_size_x + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < taps && i < 4000; ++k) sum += weights[k] * in[i + k + READS_ON];
    if (i < 4000) out[i] = gain * sum;
  }
}
"""
VECTOR = {"Type": "float", "MemoryType": "Vector", "AccessType": "ReadOnly", "FillType": "Random"}
PROBLEM = {
    "ConfigurationSpace": {
        "TuningParameters": [
            {"Name": "block_size_x", "Values": "[16] + list(range(32, 64+1, 32))", "Default": 32},
            {"Name": "taps", "Values": "[2, 3]", "Default": [3]},
            {"Name": "tile", "Values": "[2**i for i in range(2)]", "Default": 2},
        ],
        "Conditions": [{"Expression": "16 < block_size_x * tile / 1 <= 64 and tile <= 5 - taps"}],
    },
    "KernelSpecification": {
        "Language": "CUDA",
        "CompilerOptions": ["-std=c++11", "-DREADS_ON=0"],
        "KernelName": "smooth",
        "KernelFile": "smooth.cu",
        "LocalSize": {"X": "block_size_x", "Y": "1"},
        "GlobalSize": {"X": "1"},
        "GridDivX": ["block_size_x", "tile"],
        "ProblemSize": [4000],
        "Stream": None,
        "Arguments": [
            {**VECTOR, "Name": "out", "AccessType": "WriteOnly", "Size": "ProblemSize[0]"},
            {**VECTOR, "Name": "in", "Size": "ProblemSize[0] + max(taps) - 1"},
            {**VECTOR, "Name": "weights", "MemType": "Constant", "Size": 3},
            {"Name": "gain", "Type": "float", "MemoryType": "Scalar", "FillValue": 0.5},
        ],
    },
}


def write(change=None, **kernel):
    """`change` edits a copy of the problem. `kernel` replaces fields of its specification."""
    problem = copy.deepcopy(PROBLEM)
    problem["KernelSpecification"] |= kernel
    if change:
        change(problem)
    Path("kernels").mkdir(exist_ok=True)
    Path("kernels/smooth.cu").write_text(SOURCE)
    (path := Path("kernels/smooth.json")).write_text(json.dumps(problem))
    return path


def launches(path):
    job = read_t1(path)
    [space] = legal_spaces(job.tunable.families, job.problem, H100)
    return [space.family.plan(job.problem, config, H100) for config in space.configs]


def test_it_tunes_against_the_default_config_and_resumes(cli, device):
    ran = cli("run", write(), "--device", device)
    assert "measured 8 configs" in ran.stdout
    trials = cli.json("query", "smooth", "--all")
    assert {(t["config"]["taps"], t["status"]) for t in trials} == {(3, "ok"), (2, "wrong_result")}
    [winner] = cli.json("query", "smooth")
    assert "default config (block_size_x=32 taps=3 tile=2)" in winner["warning"]
    assert "lengthened" not in winner["warning"]
    assert "measured 0 configs" in cli("run", write(), "--device", device).stdout


def test_set_restrict_and_the_files_own_budget_narrow_it():
    path = write(lambda p: p.update(Budget=[{"Type": "ConfigurationCount", "BudgetValue": 1}]))
    options = {"params": {"taps": 3}, "restrict": "tile == 1", "device": "cpu"}
    assert autotune.tune(path, **options)["config"].item()["tile"] == 1
    assert len(autotune.query("smooth", all=True)) == 1
    autotune.tune(path, trials=9, **options)
    assert len(autotune.query("smooth", all=True)) == 2


def test_narrowing_the_space_does_not_make_a_wrong_config_the_default():
    with pytest.raises(autotune.NoResultError, match="no valid kernel"):
        autotune.tune(write(), params={"taps": 2, "tile": 1}, device="cpu")


def test_a_folder_of_headers_is_relative_to_the_file():
    job = read_t1(write(CompilerOptions=["-I 'my headers'"]))
    assert job.tunable.families[0].include_dirs == [str(Path("kernels/my headers").resolve())]


def test_an_illegal_default_gives_way_in_its_last_parameters(device):
    path = write(lambda p: p["ConfigurationSpace"]["TuningParameters"][0].update(Default=64))
    winner = autotune.tune(path, params={"taps": 3, "block_size_x": [32, 64]}, device=device)
    assert "default config (block_size_x=64 taps=3 tile=1)" in winner["warning"].item()


def test_inputs_that_the_kernel_reads_past_are_lengthened_and_the_record_says_so(device):
    one = {"params": {"taps": 3, "block_size_x": 32, "tile": 1}, "device": device}
    winner = autotune.tune(write(CompilerOptions=["-DREADS_ON=2"]), **one)
    assert "its inputs were lengthened" in winner["warning"].item()
    with pytest.raises(autotune.NoResultError, match="outside its buffers"):
        autotune.tune(write(CompilerOptions=["-DREADS_ON=4000"]), **one)


def test_data_files_give_the_inputs_and_the_reference():
    def with_data(problem):
        kernel = problem["KernelSpecification"]
        kernel["Arguments"][1] |= {"FillType": "BinaryRaw", "DataSource": "../in.raw"}
        kernel["Arguments"][2] |= {"FillType": "Constant", "FillValue": 2}
        reference = {"TargetName": "out", "FillType": "BinaryRaw", "DataSource": "../out.raw"}
        kernel["ReferenceArguments"] = [reference | {"ValidationThreshold": 1e-3}]

    x = np.arange(4002, dtype=np.float32)
    x.tofile("in.raw"), (x[:-2] + x[1:-1]).tofile("out.raw")
    winner = autotune.tune(write(with_data), params={"block_size_x": 64}, device="cpu")
    assert winner["config"].item()["taps"] == 2
    assert "default config" not in winner["warning"].item()


@pytest.mark.parametrize(
    ("kind", "size"), [("CUDA", "cdiv(4000, block_size_x * tile)"), ("opencl", "4000 / tile")]
)
def test_without_grid_divisors_the_global_size_gives_the_same_grid(kind, size):
    plans = launches(write())
    assert launches(write(GridDivX=None, GlobalSizeType=kind, GlobalSize={"X": size})) == plans
    assert plans[0].steps[-1].grid == [125, 1, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_in_another_encoding_or_letter_case_reads_alike(encoding):
    plans, path = launches(write()), write()
    path.write_text(
        json.dumps(PROBLEM, indent=2)
        .lower()
        .replace("dreads_on", "DREADS_ON")
        .replace("problemsize[", "ProblemSize["),
        encoding,
        newline="\r\n",
    )
    assert launches(path) == plans


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[1, 2] + list(range(32, 96+1, 32))", [1, 2, 32, 64, 96]),
        ("[2**i for i in range(0, 4) if i != 1]", [1, 4, 8]),
        ("['float', -0.5]", ["float", -0.5]),
        ("1, 2", [1, 2]),
    ],
)
def test_lists_of_values(text, values):
    assert parse_values("Values", text) == values


@pytest.mark.parametrize(
    "text",
    [
        "[open('made', 'w')]",
        "[i.real for i in range(2)]",
        "__import__('os').listdir()",
        "list(range(10**30))",
        "[9**9**9]",
        "[1] * 10**12",
        "range(0, 5, 0)",
        "[j for i in range(2) for j in range(2)]",
        "[1] + " * 5000 + "[1]",
    ],
    ids=lambda text: text[:20],
)
def test_values_are_never_run_as_python(text):
    with pytest.raises(AutotuneError, match=r"^Values"):
        parse_values("Values", text)
    assert not Path("made").exists()


def argument(number, **fields):
    return lambda problem: problem["KernelSpecification"]["Arguments"][number].update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.pop("ConfigurationSpace"), "ConfigurationSpace is missing"),
        (lambda p: p["KernelSpecification"].update(Language="OpenCL"), "'OpenCL'; supported: CUDA"),
        (lambda p: p["KernelSpecification"].update(KernelFile="x.cu"), "no kernel file"),
        (lambda p: p["KernelSpecification"].update(LocalSize=32), "LocalSize must be an object"),
        (lambda p: p["KernelSpecification"].update(ProblemSize=[0]), "Size is 0"),
        (lambda p: p["KernelSpecification"].update(CompilerOptions=["--run"]), "--run"),
        (lambda p: p["ConfigurationSpace"]["Conditions"].append({"Expression": "til"}), "'tile'"),
        (lambda p: p.update(Budget=[{"Type": "ConfigurationFraction"}]), r"Budget\[0\].Type"),
        (lambda p: p.update(Budget=[{"Type": "TuningDuration", "BudgetValue": 0}]), "BudgetValue"),
        (
            lambda p: p["ConfigurationSpace"]["TuningParameters"][0].update(Default="32"),
            "not among",
        ),
        (argument(1, Size="1 / 0"), "Size divides by zero"),
        (argument(1, FillType="Script"), r"Arguments\[1\].FillType is 'Script'"),
        (argument(1, Type="custom"), r"Arguments\[1\].Type is 'custom'"),
        (argument(1, Size="10**12"), "all arrays may take 16 GiB"),
        (argument(1, Size="len(taps)"), "is not supported"),
        (argument(1, Name="out"), "needs a C\\+\\+ name of its own"),
        (argument(1, FillType="BinaryRaw", DataSource="smooth.cu"), "bytes, not 16,008"),
        (argument(3, Type="int8", FillValue=300), "out of bounds for int8"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(change, message):
    with pytest.raises(AutotuneError, match=f"^kernels/smooth.json: .*{message}"):
        autotune.tune(write(change), dry_run=True)


def test_it_takes_no_shape_no_scheduler_and_only_json(cli):
    assert "leave those out" in cli("run", write(), "64", expect=2).stderr
    with pytest.raises(AutotuneError, match="on one device"):
        next(tune_jobs([read_t1(write())], Settings(), Mock(uses_dask=True), None, None, None))
    write().write_text("Tuning problem\n{}")
    assert "it is not JSON" in cli("run", "kernels/smooth.json", expect=2).stderr
