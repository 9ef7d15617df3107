"""`autotune run`, and the commands that read what it stored."""

import csv
import json
import signal
import subprocess
import sys

import pytest
from helpers import wait_until

import autotune
from autotune.codegen.source import hash_built_in
from autotune.device.backends import has_driver
from autotune.store import staleness

TILES = ("matmul", "21x14x28", "--family", "tiled", "--set", "pad=0", "--set", "bounds_check=0,1")


def test_run_query_export_and_bench(cli, device, tmp_path):
    run = cli("run", *TILES, "--set", "tile=4,7", "--device", device)
    assert "measured 3 configs" in run.stdout
    assert "Failures: none" in run.stdout

    trials = cli.json("query", "--all")
    configs = sorted((t["config"]["tile"], t["config"]["bounds_check"]) for t in trials)
    assert configs == [(4, 1), (7, 0), (7, 1)]
    [winner] = cli.json("query", "matmul", "21X14X28", "--dtype", "FP32")
    assert (winner["shape"], winner["status"], winner["provisional"]) == ([21, 14, 28], "ok", False)
    assert winner["device"].startswith("CPU") == (device == "cpu")
    assert winner["peer"] == ("" if device == "cpu" else "cublas")

    cli("export", "--format", "json", "-o", "winners.json")
    [exported] = json.loads((tmp_path / "winners.json").read_text())
    assert winner.items() <= exported.items()

    cli("bench", "--device", device, "-o", "bench.csv")
    header, row = csv.reader((tmp_path / "bench.csv").read_text().splitlines())
    assert ",".join(header) == (
        "op,group,m,n,k,dtype,layout,family,config,time_us,peer,peer_us,speedup,floor_us"
        ",tuned_peer_us,batch,epilogue,timing,chained_us,chained_peer_us"
    )
    assert row[:8] == ["matmul", "", "21", "14", "28", "float32", "nn", "tiled"]
    assert float(row[9]) == pytest.approx(cli.json("query")[0]["time_us"], rel=1e-4)
    assert row[17] == "apart" and float(row[18]) > 0


def test_naming_the_winner_renders_no_other_trial_again(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(staleness, "hash_built_in", lambda r: checked.append(r) or hash_built_in(r))
    db = tmp_path / "new.db"
    winners = autotune.tune("transpose", (8, 8), family="tiled", trials=6, device="cpu", db=db)
    assert len(winners) == len(checked) == 1
    assert len(autotune.query(all=True, db=db)) == 6


def test_a_batch_and_an_epilogue_make_a_problem_of_their_own(cli, device):
    run = ("run", "matmul", "5x6x7", "--family", "naive", "--trials", 1, "--device", device)
    cli(*run)
    assert "float32 batch 3 bias+relu" in cli(*run, "--batch", 3, "--epilogue", "ReLU, bias").stdout

    def found(*options):
        return [(r["batch"], r["epilogue"]) for r in cli.json("query", *options)]

    assert found() == [(1, ""), (3, "bias+relu")]
    assert found("--epilogue", "relu_bias") == found("--batch", 3) == [(3, "bias+relu")]
    assert found("--epilogue", "none") == [(1, "")]
    [benched] = cli.json("bench", "--batch", 3, "--device", device)
    assert (benched["status"], benched["epilogue"]) == ("ok", "bias+relu")


def test_a_kernel_file_can_take_the_batch_and_the_coefficients(cli, device, tmp_path):
    (tmp_path / "gemm.cu").write_text("""
        __global__ void gemm(int m, int n, int k, float alpha, const float* a, const float* b,
                             float beta, float* c) {
          const int item = blockIdx.y, row = item * m + blockIdx.x, col = threadIdx.x;
          float sum = 0;
          for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[(item * k + i) * n + col];
          c[row * n + col] = alpha * sum + beta * c[row * n + col];
        }""")
    kernel = ("--kernel", "gemm.cu", "--args", "m,n,k,alpha,a,b,beta,c", "--block", "n")
    problem = ("matmul", "5x6x7", "--dtype", "tf32", "--batch", 2, "--epilogue", "alpha+beta")
    [winner] = cli.json("run", *problem, *kernel, "--grid", "m,batch", "--device", device)
    assert winner["status"] == "ok"


def test_running_again_resumes(cli):
    run = ("run", *TILES, "--set", "tile=4,7", "--device", "cpu")
    assert "measured 2 configs" in cli(*run, "--trials", 2).stdout
    assert "measured 1 configs" in cli(*run).stdout
    before = cli.json("query", "--all")
    assert "measured 0 configs" in cli(*run).stdout
    assert cli.json("query", "--all") == before


def test_a_narrower_run_reports_its_own_best_and_keeps_the_better_winner(cli):
    run = ("run", "matmul", "64x64x64", "--device", "cpu", "--trials", 1)
    [fast] = cli.json(*run, "--family", "register_tiled")
    [slow] = cli.json(*run, "--family", "tiled", "--set", "tile=2")
    assert (fast["family"], slow["family"]) == ("register_tiled", "tiled")
    assert cli.json("query")[0]["family"] == "register_tiled"


@pytest.mark.parametrize(
    ("stop", "code", "provisional"),
    [(signal.SIGINT, 130, False), (signal.SIGTERM, 130, False), (signal.SIGKILL, -9, True)],
)
def test_a_stopped_run_keeps_the_best_so_far(cli, device, stop, code, provisional):
    process = cli.start("run", "matmul", "33x32x31", "--trials", 1000, "--device", device)
    wait_until(lambda: len(autotune.query(db=cli.db, all=True)) >= 2)
    process.send_signal(stop)
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == code, stderr
    [winner] = cli.json("query")
    assert (winner["status"], winner["provisional"]) == ("ok", provisional)


def test_seconds_end_a_run_that_has_more_to_measure(cli):
    cli("run", "matmul", "33x32x31", "--seconds", 1, "--device", "cpu")
    assert 1 <= len(cli.json("query", "--all")) < 100


def test_the_python_api_mirrors_the_commands(tmp_path):
    options = {"family": "tiled", "params": {"tile": 8, "pad": [0, True]}, "device": "cpu"}
    winners = autotune.tune("transpose", (9, 5), "7x3", dtype="int8", db="api.db", **options)
    assert winners["shape"].tolist() == [(9, 5), (7, 3)]
    stored = autotune.query("transpose", "9x5", db="api.db")
    assert stored["config"].tolist() == winners["config"].tolist()[:1]
    assert autotune.query("transpose", "5x9", db="api.db")["exact"].tolist() == [False]
    assert autotune.query("transpose", "5x9", dtype="fp32", db="api.db").empty
    assert autotune.export(output="t.csv", db="api.db") == (tmp_path / "t.csv").read_text()
    with pytest.raises(autotune.NoResultError):
        autotune.export("matmul", db="api.db")


@pytest.mark.skipif(has_driver(), reason="there is a driver")
def test_auto_says_when_it_takes_the_cpu(cli):
    run = cli("run", "transpose", "4x4", "--trials", 1, "--json")
    assert "No NVIDIA driver" in run.stderr
    assert json.loads(run.stdout)[0]["device"].startswith("CPU")


def test_query_and_export_load_neither_pycuda_nor_optuna():
    script = "import sys, autotune; autotune.query(); autotune.export(); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pycuda", "optuna", "cuda.bindings"} & set(run.stdout.split())


def test_source_prints_a_file_that_stands_alone(cli):
    text = cli("source", "matmul", "128x128x128", "--family", "tiled", "--set", "tile=7").stdout
    assert "constexpr int TILE = 7;" in text
    assert "struct Corner" in text
    assert '#include "' not in text
    assert not cli.db.exists()


def test_doctor_names_what_is_missing_and_how_to_get_it(cli, monkeypatch):
    findings = {f["item"]: f for f in cli.json("doctor", "--device", "cpu")}
    assert findings["device"]["ok"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    findings = {f["item"]: f for f in cli.json("doctor", "--device", "cpu", expect=2)}
    assert not findings["C++ compiler"]["ok"]
    assert "install g++" in findings["C++ compiler"]["detail"]
