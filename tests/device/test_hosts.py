"""Hosts with an old driver or a limit on addresses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import AUTOTUNE, limited

import autotune
from autotune.device.gpu.nvrtc import Nvrtc

CALL = """import autotune, numpy
a = numpy.ones((64, 64), "float32")
try:
    print(autotune.matmul(a, a).sum())
except autotune.AutotuneError as error:
    print(error)"""
STRAY = """__global__ void transpose(const float* in, float* out, int rows, int cols) {
  out[threadIdx.x * rows + threadIdx.y] = in[threadIdx.y * cols + threadIdx.x];
  if (STRAY) out[STRAY] = 0;
}"""

# CUDA itself does not start in 8 GB of addresses.
FEW = {"cpu": "-v 6000000", "cuda:0": "-v 32000000"}


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    """For child processes: a library that gives its version, and can do nothing else."""

    def install(version):
        source = f'extern "C" int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}'
        build = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", "libcuda.so.1"]
        subprocess.run(build, input=source, text=True, check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)

    return install


def test_an_old_driver_gets_one_line_with_the_minimum(cli, install_driver):
    install_driver(12020)
    refusal = "it supports CUDA 12.2, and autotune needs CUDA 12.4 (driver 550) or later"
    for command in (["run", "transpose", "4x4"], ["bench"]):
        [line] = cli(*command, expect=2).stderr.splitlines()
        assert line.endswith(refusal)
    findings = {f["item"]: f for f in cli.json("doctor", expect=2)}
    assert not findings["NVIDIA driver"]["ok"] and refusal in findings["NVIDIA driver"]["detail"]
    assert refusal in subprocess.check_output([sys.executable, "-c", CALL], text=True)
    assert cli.json("run", "transpose", "4x4", "--trials=1", "--device=cpu")[0]["status"] == "ok"


@pytest.mark.parametrize("majors_behind", [0, 1])
def test_doctor_sees_whether_the_driver_loads_the_compilers_binaries(
    cli, install_driver, majors_behind
):
    major = int(Nvrtc.find("").name.split()[1].partition(".")[0]) - majors_behind
    install_driver(major * 1000 + 40)
    findings = {f["item"]: f for f in cli.json("doctor", "--device=cpu")}
    assert findings["NVIDIA driver"]["ok"] == (major >= 12)
    assert f"CUDA {major}.4" in findings["NVIDIA driver"]["detail"]
    assert findings["NVRTC"]["ok"] == (not majors_behind)


def test_with_few_addresses_a_run_still_catches_stray_accesses(device):
    Path("stray.cu").write_text(STRAY)
    launch = ["--args=input,output,rows,cols", "--block=cols,rows", "--grid=1"]
    tuning = ["run", "transpose", "32x32", "--kernel=stray.cu", "--set=STRAY=0,1024,-500000"]
    run = limited(FEW[device], *AUTOTUNE, *tuning, *launch, f"--device={device}", "--db=t.db")
    assert run.returncode == 0, run.stderr
    trials = autotune.query(all=True, db="t.db").to_dict("records")
    statuses = {trial["config"]["STRAY"]: trial["status"] for trial in trials}
    assert statuses == {0: "ok", 1024: "out_of_bounds", -500000: "out_of_bounds"}


def test_with_few_addresses_the_most_buffers_and_threads_still_fit(device):
    problem = ["matmul", "64x64x64", "--dtype=fp8", "--epilogue=alpha+beta+bias+gelu"]
    options = ["--family=tiled", "--set=tile=32", "--trials=1", f"--device={device}", "--json"]
    run = limited(FEW[device], *AUTOTUNE, "run", *problem, *options, "--db=t.db")
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)[0]["status"] == "ok"


@pytest.mark.gpu
def test_with_too_few_addresses_for_cuda_one_line_says_so():
    run = limited("-v 6000000", *AUTOTUNE, "run", "matmul", "8x8x8", "--db=t.db")
    assert run.returncode == 2
    [line] = run.stderr.splitlines()
    assert "ulimit -v allows only 5.7 GiB" in line


def test_with_few_addresses_a_call_works_and_doctor_gives_the_fences():
    call = limited("-v 6000000", sys.executable, "-c", CALL)
    assert call.stdout == f"{64.0**3}\n", call.stderr
    doctor = limited("-v 6000000", *AUTOTUNE, "doctor", "--device=cpu")
    assert "5.7 GiB (ulimit -v), so fences are 4 MiB" in doctor.stdout


def test_a_problem_that_needs_more_addresses_gets_one_line(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    problem = ["transpose", "5600x5600", "--family=naive", "--trials=1", "--device=cpu"]
    run = limited("-v 600000", *AUTOTUNE, "run", *problem)
    [line] = run.stderr.splitlines()
    assert run.returncode == 2 and "does not fit" in line
