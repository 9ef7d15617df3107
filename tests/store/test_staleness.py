"""Stored winners are still served after the built-in families have been edited."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, built_in_variant, store_winner, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.trial import Finalist, Status, Trial
from autotune.device.backends import open_runner
from autotune.store import results
from autotune.store.database import Database, database_path

RELEASED = ROOT / "tests/fixtures/every-family.db"
TILES = {"block_m": 128, "block_n": 256, "consumers": 2, "stages": 4}
WGMMA = {**TILES, "cluster": 1, "resident": 1, "group": 8}

_SURVEY = """
import functools, json, sys, autotune
from autotune.codegen.catalog import load_tunable
from autotune.core.device import H100
from autotune.core.problem import Kind
from autotune.runtime.kernel_cache import KernelCache

KernelCache = functools.cache(KernelCache)
for family in load_tunable("matmul").families:  # So that a winner must serve the near shape.
    vars(family)["candidates"] = None

def served(record, db):
    kind = Kind(record["op"], record["dtype"], record["layout"], False, "")
    decision = KernelCache(record["op"], db).kernels(H100, kind).decide((*record["shape"], 1), {})
    return decision.distance == 1 and record["config"].items() <= decision.choice.config.items()

def survey(db):
    records = autotune.query(db=db).to_dict("records")
    return [[r["op"], r["family"], r["stale"], not db or served(r, db)] for r in records]

near = autotune.query("matmul", "4000x4096x4096", dtype="bfloat16", db=sys.argv[1]).iloc[0]
found = {"released": survey(sys.argv[1]), "own": survey("own.db"), "shipped": survey(None)}
print(json.dumps({**found, "near": near["from_shape"], "from": autotune.__file__}))
"""
WGMMA_FILE = "matmul/hopper/wgmma.py"
EDITS = {
    "a comment": [("matmul/definition/operands.j2", "// ", "// Indeed, ")],
    "a parameter": [
        (WGMMA_FILE, "\nWGMMA = ", "\nWIDER = {**SPACE, 'new': [0, 1]}\nWGMMA = "),
        (WGMMA_FILE, "space=SPACE,", "space=WIDER,"),
        (WGMMA_FILE, "defaults={", "defaults={'new': 0, "),
    ],
    "a template's name": [(WGMMA_FILE, "beside(__file__)", "beside(__file__ + '2.py')")],
    "a constant of the source": [
        ("matmul/hopper/pipeline/epilogue.py", "if self.is_aligned else 1", "and 1")
    ],
    "a launch": [("matmul/hopper/pipeline/cluster.py", "device.sm_count", "(device.sm_count - 4)")],
}


def in_edited_copy(edits, *arguments):
    shutil.copytree(ROOT / "autotune", "site/autotune", dirs_exist_ok=True)
    for folder in ("templates", "results"):
        shutil.copytree(ROOT / folder, f"site/autotune/{folder}", dirs_exist_ok=True)
    templates = Path("site/autotune/templates")
    hopper = templates / "matmul/hopper"
    shutil.copy(hopper / "wgmma.cu.j2", hopper / "wgmma.py2.cu.j2")
    for name, old, new in edits:
        text = (templates / name).read_text()
        assert old in text
        (templates / name).write_text(text.replace(old, new, 1))
    path = os.pathsep.join([str(Path("site").resolve()), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


@pytest.mark.parametrize("edit", EDITS)
def test_winners_are_served_and_only_changed_code_is_stale(edit):
    store_winner("matmul", "4096x4096x4096", "wgmma", WGMMA, dtype="bfloat16", db="own.db")
    found = json.loads(in_edited_copy(EDITS[edit], "-c", _SURVEY, str(RELEASED)))
    assert "/site/" in found["from"]

    assert len({(op, family) for op, family, *_ in found["released"]}) == 17
    assert all(served for *_, served in found["released"])
    assert found["near"] == [4096, 4096, 4096]

    runs_other_code = edit in ("a constant of the source", "a launch")
    assert found["own"] == [["matmul", "wgmma", runs_other_code, True]]
    stale = {family for _, family, is_stale, _ in found["shipped"] if is_stale}
    assert len(found["shipped"]) == len(autotune.query())
    assert bool(stale) == runs_other_code
    assert all(family.startswith("wgmma") for family in stale)


def test_after_an_edit_to_comments_the_exports_still_import_fresh():
    store_winner("matmul", "4096x4096x4096", "wgmma", WGMMA, dtype="bfloat16")
    script = """
import autotune, subprocess, sys
for name in ("all.csv", "all.json"):
    open(name, "w").write(autotune.export(format=name[4:]))
    command = [sys.executable, "-m", "autotune", "import", name, "--db", name + ".db"]
    subprocess.run(command, check=True, capture_output=True)
    print(autotune.query(db=name + ".db")["stale"].sum())
"""
    assert in_edited_copy(EDITS["a comment"], "-c", script).split() == ["0", "0"]


def test_a_run_resumes_with_a_parameter_added():
    options = {"family": "linear", "sampler": "exhaustive", "device": "cpu"}
    autotune.tune("matmul", "5x6x7", **options, params={"block": 64}, db="t.db")
    linear = "matmul/cuda_cores/linear.py"
    edits = [(linear, "space={", "defaults={'new': 0}, space={'new': [0, 1], ")]
    run = "-m autotune run matmul 5x6x7 --set block=64 --set new=0,1 --device cpu --db t.db"
    assert "measured 1 configs" in in_edited_copy(edits, *run.split())


def test_a_run_of_other_families_does_not_lose_a_stale_winner():
    tunable, problem = tunable_and_problem("matmul", "32x32x64")
    cpu, config = open_runner("cpu").device, {"block": 64}
    variant = built_in_variant("matmul", problem.shape, "linear", config, device=cpu)
    old = Trial(replace(variant, source=variant.source + "struct Old;"), "c++", Status.OK, "", 1.0)
    with Database(Path("t.db"), create=True) as database:
        problem_id = database.add_problem(cpu, tunable, problem)
        database.add_trial(problem_id, old)
        database.add_finals(problem_id, [Finalist(old, 1.0, 0.0)], 0)
    autotune.tune("matmul", problem.shape, family="tiled", trials=1, device="cpu", db="t.db")
    trials = autotune.query(all=True, db="t.db")
    finalists = trials[~trials["provisional"]]
    assert sorted(finalists["family"]) == ["linear", "tiled"]
    assert not finalists["stale"].any()


def test_a_kernel_that_was_wrong_stays_wrong_whatever_its_comments():
    config = {"tile": 8, "pad": 0, "bounds_check": 1}
    store_winner("matmul", "64x64x64", "tiled", config, db="t.db")
    store_winner("matmul", "72x72x72", "tiled", config, db="t.db", status=Status.WRONG_RESULT)
    script = "import autotune; print(autotune.query('matmul', '80x80x80', db='t.db').family[0])"
    assert in_edited_copy(EDITS["a comment"], "-c", script).strip() == "register_tiled"


@pytest.mark.parametrize(
    ("tail", "shipped_is_stale", "status", "stands"),
    [
        ("// An older comment.", False, Status.WRONG_RESULT, False),
        ("struct OlderCode;", False, Status.WRONG_RESULT, True),
        ("", False, Status.OK, True),
        ("", True, Status.OK, False),
    ],
)
def test_a_trial_of_todays_code_overrides_a_shipped_winner(
    monkeypatch, tail, shipped_is_stale, status, stands
):
    asked = {"op": "transpose", "shape": "3x8388608", "dtype": "bfloat16"}
    [shipped] = autotune.query(**asked, gpu="h100").to_dict("records")
    variant = built_in_variant(**asked, family=shipped["family"], config=shipped["config"])
    trial = Trial(replace(variant, source=variant.source + tail), "nvcc", status, time_us=999.0)
    with Database(database_path(None), create=True) as database:
        database.add_trial(database.add_problem(H100, *tunable_and_problem(**asked)), trial)
    if shipped_is_stale:
        older = results.read_winners().assign(source_hash="older", variant_hash="older")
        monkeypatch.setattr(results, "read_winners", lambda: older)
        monkeypatch.setattr(results, "read_hashes", lambda: (False, {}))
    assert (autotune.query(**asked, gpu="h100")["time_us"][0] == shipped["time_us"]) == stands


def test_a_users_results_stay_fresh_when_their_family_gains_a_parameter():
    for name in ("reduction.py", "reduction.cu.j2"):
        shutil.copy(ROOT / "examples" / name, name)
    autotune.tune("reduction.py", "500", trials=1, device="cpu", db="t.db")
    for name, old, new in [
        ("reduction.py", "space={", "defaults={'pad': 0}, space={'pad': [0, 1], "),
        ("reduction.cu.j2", "sums[WARPS]", "sums[WARPS{{ ' + 1' if pad | default(0) else '' }}]"),
    ]:
        Path(name).write_text(Path(name).read_text().replace(old, new))
    assert autotune.query(db="t.db")["stale"].tolist() == [False]
    assert autotune.query("reduction.py", "6000", db="t.db")["config"][0]["pad"] == 0
