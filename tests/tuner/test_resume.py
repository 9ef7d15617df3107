"""What a second run measures, and what an edit makes stale."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import KERNELS, tunable_and_problem

import autotune
from autotune.core.plan import Launch, Plan
from autotune.core.trial import Finalist, Recipe, Status, Trial, Variant
from autotune.device.cpu.runner import describe_cpu
from autotune.store.database import Database

KERNEL = """\
#include "place.cuh"
__global__ void transpose(const float* in, float* out) {
{% if MODE == 2 %}
  __trap();
{% elif MODE == 1 %}
  (void)"only in mode 1";
{% endif %}
  out[TURNED] = in[blockIdx.x * blockDim.x + threadIdx.x];
}
"""


@pytest.fixture(autouse=True)
def kernel_folder(in_scratch_folder):
    Path("mine").mkdir()
    Path("mine/k.cu.j2").write_text(KERNEL)
    Path("mine/place.cuh").write_text("#define TURNED threadIdx.x * gridDim.x + blockIdx.x\n")


def run(cli, modes, *more, grid="rows", expect=0):
    launch = ("--args=input,output", "--block=cols", f"--grid={grid}", "--device=cpu")
    options = ("--kernel=mine/k.cu.j2", f"--set=MODE={modes}", *launch, *more)
    return cli("run", "transpose", "5x7", *options, expect=expect).stdout


def staleness(cli):
    trials = autotune.query(all=True, db=cli.db)
    return sorted((c["MODE"], s) for c, s in zip(trials["config"], trials["stale"], strict=True))


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def test_only_new_values_are_measured_and_crashers_only_on_request(cli):
    assert "measured 2 configs" in run(cli, "0,2")
    assert "measured 1 configs" in (shown := run(cli, "0,2,1"))
    assert "1 crashed" in shown
    assert "measured 1 configs" in run(cli, "0,2,1", "--retry")
    assert len(staleness(cli)) == 3


def test_an_edit_makes_just_the_affected_results_stale_and_they_go_first(cli):
    run(cli, "0")  # Alone, it is a finalist however the noise falls, and so it may serve.
    run(cli, "0,1")
    edit("mine/k.cu.j2", "only in mode 1", "edited")
    assert staleness(cli) == [(0, False), (1, True)]
    assert autotune.query(db=cli.db)["config"][0] == {"MODE": 0}
    run(cli, "3,4,5,0,1", "--trials=1")
    assert staleness(cli) == [(0, False), (1, False), (1, True)]

    edit("mine/place.cuh", "+ blockIdx.x", "+ blockIdx.x + 0")
    assert all(stale for _, stale in staleness(cli))
    assert "stale" in cli("query").stdout


def test_an_edit_to_comments_and_layout_measures_nothing_again(cli):
    run(cli, "0,1")
    edit("mine/place.cuh", "#define", "/* Edited. */\n\n  #define")
    assert staleness(cli) == [(0, False), (1, False)]
    assert "measured 0 configs" in run(cli, "0,1")
    cli("bench", "--device=cpu")
    assert staleness(cli) == [(0, False), (1, False)]


def test_a_winner_exports_and_benches_after_its_file_has_moved(cli):
    run(cli, "1")
    shutil.rmtree("mine")
    [record] = json.loads(cli("export").stdout)
    assert not record["stale"]
    assert "only in mode 1" in record["source"]
    assert "#define TURNED" in record["source"]
    assert record["plan"]["steps"][0]["grid"] == [5]
    assert cli.json("bench", "--device=cpu")[0]["status"] == "ok"


def test_a_mistyped_launch_does_not_cost_the_good_result(cli):
    run(cli, "0")
    run(cli, "0", grid="rows-1", expect=1)
    [winner] = cli.json("query")
    assert (winner["status"], winner["provisional"]) == ("ok", False)


def test_a_result_follows_its_file_to_a_new_place(cli):
    run(cli, "1")
    shutil.copytree("mine", "copy")
    launch = {"args": "input,output", "block": "cols", "grid": "rows", "params": {"MODE": 1}}
    options = {"kernel": "copy/k.cu.j2", "device": "cpu", "db": cli.db, **launch}
    autotune.tune("transpose", "3x4", **options)
    edit("mine/k.cu.j2", "only in mode 1", "edited")
    assert autotune.query(db=cli.db)["stale"].tolist() == [False, True]
    assert not autotune.tune("transpose", "5x7", **options)["stale"][0]
    assert len(staleness(cli)) == 2


def test_editing_only_the_hosts_code_makes_nothing_stale(cli):
    run(cli, "1")
    edit("mine/k.cu.j2", "__global__", "#include <string>\nint main() {}\n__global__")
    assert staleness(cli) == [(1, False)]


def store_as_the_first_release_did(name, config):
    source = json.loads((KERNELS / "sources-0.1.0.json").read_text())[name]
    recipe = Recipe(str(Path(shutil.copy(KERNELS / name, name)).resolve()), config, "flip")
    plan = Plan([Launch("flip", [1], [32], ["input", "output", 4, 7])], config)
    trial = Trial(Variant(name, config, recipe, source, plan), "c++", Status.OK, time_us=1.0)
    with Database(Path("t.db"), create=True) as database:
        problem = database.add_problem(describe_cpu(), *tunable_and_problem("transpose", "4x7"))
        database.add_trial(problem, trial)
        database.add_finals(problem, [Finalist(trial, 1.0, 0.0)], 0)


def test_a_winner_of_the_first_release_is_fresh_and_serves():
    store_as_the_first_release_did("older.cu", {"B": 32, "UNROLL": 2})
    assert autotune.query(db="t.db")["stale"].tolist() == [False]
    x = np.arange(28, dtype=np.float32).reshape(4, 7)
    kernel = autotune.load("transpose", "4x7", device="cpu", db="t.db")
    assert "older.cu B=32" in repr(kernel)
    assert kernel(x).tolist() == x.T.tolist()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("STEP 1", "STEP 2"),
        ("#if STEP", "#if !STEP"),
        ("#pragma unroll UNROLL\n", ""),
        ("in[i];", "in[i]; out[0] = 0;"),
        ("__global__", "#define float int\n__global__"),
    ],
)
def test_an_edit_makes_a_winner_of_the_first_release_stale(old, new):
    store_as_the_first_release_did("older.cu", {"B": 32, "UNROLL": 2})
    edit("older.cu", old, new)
    assert autotune.query(db="t.db")["stale"].tolist() == [True]


def test_a_run_resumes_from_a_winner_of_the_first_release():
    store_as_the_first_release_did("older.cu", {"B": 32, "UNROLL": 2})
    before = autotune.query(all=True, db="t.db")["variant_hash"].tolist()
    launch = {"args": "input,output,rows,cols", "block": "32", "grid": "1"}
    options = {"kernel": "older.cu", "params": {"B": 32, "UNROLL": 2}, "device": "cpu"}
    autotune.tune("transpose", "4x7", **launch, **options, db="t.db")
    assert autotune.query(all=True, db="t.db")["variant_hash"].tolist() == before


def test_a_winner_that_was_compiled_from_the_wrong_branch_is_stale():
    store_as_the_first_release_did("macro_value.cu", {"PATH": "QUICK"})
    assert autotune.query(db="t.db")["stale"].tolist() == [True]


def test_a_short_timeout_does_not_unseat_the_standing_winner(cli):
    slow = ("run", "matmul", "128x128x128", "--family=tiled", "--set=tile=2", "--set=pad=0")
    cli(*slow, "--set=bounds_check=1", "--device=cpu")
    options = {"family": "linear", "params": {"block": 32}, "device": "cpu"}
    autotune.tune("matmul", "4x4x4", db="warm.db", **options)
    with contextlib.suppress(autotune.NoResultError):
        autotune.tune("matmul", "128x128x128", timeout=0.2, db=cli.db, **options)
    assert autotune.query(family="tiled", all=True, db=cli.db)["status"].tolist() == ["ok"]
