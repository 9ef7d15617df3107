"""The database under kills, concurrent runs and full disks, and files that are not ours."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import fork_server
import pytest
from helpers import ROOT, built_in_variant, tunable_and_problem, wait_until

import autotune
from autotune.core.device import H100
from autotune.core.trial import Status, Trial
from autotune.store import database as database_module
from autotune.store import schema
from autotune.store.database import Database

# Commits trials as fast as it can, so that a kill is likely to land inside a transaction.
WRITER = """
import itertools, sys
from pathlib import Path
from autotune.codegen.catalog import load_tunable
from autotune.core.device import H100
from autotune.core.plan import Plan
from autotune.core.trial import Recipe, Status, Trial, Variant
from autotune.store.database import Database

tunable = load_tunable("transpose")
print("ready", flush=True)
with Database(Path("t.db"), create=True) as database:
    problem = database.add_problem(H100, tunable, tunable.operation.problem("8x8", "int8"))
    for number in itertools.count(int(sys.argv[1])):
        variant = Variant("f", {"n": number}, Recipe("/moved.cu", {}), f"// {number % 7}", Plan([]))
        database.add_trial(problem, Trial(variant, "nvcc", Status.OK, time_us=1.0))
        print(number, flush=True)
"""


def test_fifty_kills_lose_no_finished_trial():
    rng, finished, kill = random.Random(0), set(), 0
    while (kill := kill + 1) <= 50 or not finished:
        command = [sys.executable, "-P", "-c", WRITER, str(kill * 10**6)]
        ours, theirs = os.pipe()
        with os.fdopen(theirs, "w") as pipe:
            writer = fork_server.start(command, stdin=subprocess.PIPE, stdout=pipe, stderr=pipe)
        with os.fdopen(ours) as printed, writer.stdin:
            assert printed.readline() == "ready\n"
            time.sleep(rng.uniform(0, 0.0005 * kill))
            writer.kill()
            assert writer.wait() == -signal.SIGKILL
            finished |= {int(line) for line in printed if line.endswith("\n")}
        stored = {config["n"] for config in autotune.query(all=True, db="t.db")["config"]}
        assert finished <= stored
    with closing(sqlite3.connect("t.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_four_runs_share_a_database_while_query_loops(cli):
    run = ("run", "transpose", "9x7", "--family=naive", "--set=block_y=1,2", "--device=cpu")
    processes = [cli.start(*run, f"--set=block_x={width}") for width in (1, 2, 4, 8)]
    counts = []

    def query_until_they_end():
        counts.append(len(autotune.query(all=True, db=cli.db)))
        assert len(autotune.query(db=cli.db)) <= 1
        return all(process.poll() is not None for process in processes)

    wait_until(query_until_they_end)
    for process in processes:
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
    assert counts == sorted(counts)
    assert len(cli.json("query", "--all")) == 8
    assert not cli.json("query")[0]["provisional"]


def test_a_full_disk_gets_one_line_and_keeps_what_was_stored():
    variant = built_in_variant("matmul", "8x8x8", "linear", {"block": 32})
    large = built_in_variant("matmul", "8x8x8", "tiled", {"tile": 2, "pad": 0, "bounds_check": 1})
    with Database(Path("t.db"), create=True) as database:
        problem = database.add_problem(H100, *tunable_and_problem("matmul", "8x8x8"))
        database.add_trial(problem, Trial(variant, "nvcc", Status.OK, time_us=1.0))
        database.select("PRAGMA max_page_count = 1")
        with pytest.raises(autotune.AutotuneError, match=r"t\.db: database or disk is full$"):
            database.add_trial(problem, Trial(large, "nvcc", Status.CRASHED, "x" * 10**5))
    assert autotune.query(all=True, db="t.db")["family"].tolist() == ["linear"]


def test_a_read_only_database_can_be_queried_but_not_tuned_into(monkeypatch):
    shutil.copy(ROOT / "tests/fixtures/schema-1.db", "t.db")

    def read_only(path):  # File permissions would not stop root.
        return sqlite3.connect(f"file:{path}?mode=ro", uri=True, isolation_level=None)

    monkeypatch.setattr(database_module, "_connect", read_only)
    assert len(autotune.query(db="t.db")) == 2
    with pytest.raises(
        autotune.AutotuneError, match=r"t\.db: attempt to write a readonly database$"
    ):
        autotune.tune("transpose", "4x4", device="cpu", db="t.db")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "file is not a database"),
        ("CREATE TABLE trials (x)", "is not an autotune database"),
        (
            f"PRAGMA application_id = {schema.APPLICATION_ID};"
            f"PRAGMA user_version = {schema.VERSION + 1}; CREATE TABLE trials (x)",
            "written by a newer autotune",
        ),
    ],
)
def test_a_foreign_file_is_refused_and_left_untouched(cli, script, message):
    if script is None:
        cli.db.write_text("op,m,n,k\n")
    else:
        with closing(sqlite3.connect(cli.db)) as connection:
            connection.executescript(script)
    before = cli.db.read_bytes()
    for command in (["query"], ["run", "transpose", "4x4", "--device=cpu"]):
        [line] = cli(*command, expect=2).stderr.splitlines()
        assert message in line
    assert cli.db.read_bytes() == before


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_every_schema_version_opens_whole_and_takes_new_results(version):
    shutil.copy(ROOT / f"tests/fixtures/schema-{version}.db", "t.db")
    expected = json.loads((ROOT / f"tests/fixtures/schema-{version}.json").read_text())
    exported = json.loads(autotune.export(all=True, db="t.db"))
    stored = {(r["variant_hash"], r["timing"]): r for r in exported}
    assert len(stored) == len(expected)
    for record in expected:
        assert (
            record.items()
            <= stored[record["variant_hash"], record.get("timing", "chained")].items()
        )
    autotune.tune("transpose", "4x4", trials=1, device="cpu", db="t.db")
    assert len(autotune.query(all=True, db="t.db")) == len(expected) + 1
