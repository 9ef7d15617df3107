import gzip
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, Cli, store_winner

import autotune
from autotune.core.errors import AutotuneError
from autotune.core.trial import Status
from autotune.search.replay import files
from autotune.search.replay.formats import read_timings
from autotune.search.replay.recorded_space import read_recorded_space
from autotune.search.replay.replay import replay_table
from autotune.tuner.settings import SAMPLERS

CSV = "tile,mode,fixed,time_ms\n8,row,1,2.5\n16,row,1,1.25\n16,col,1,\n"
CONFIGS = [
    {"tile": 8, "mode": "row", "fixed": 1},
    {"tile": 16, "mode": "row", "fixed": 1},
    {"tile": 16, "mode": "col", "fixed": 1},
    {"tile": 8, "mode": "col", "fixed": 1},
]


def cache(failure="RuntimeFailedConfig"):
    times = [2.5, 1.25, failure, "InvalidConfig"]
    entries = {str(n): {**CONFIGS[n], "time": time, "GB/s": n} for n, time in enumerate(times)}
    return json.dumps({"tune_params_keys": list(CONFIGS[0]), "cache": entries})


def t4(unit="miliseconds", scale=1):
    outcomes = {2.5 * scale: "correct", 1.25 * scale: "correct", 0.1: "runtime", "": "constraints"}
    results = [
        {"configuration": config, "invalidity": why, "measurements": [{"name": "time", "value": t}]}
        for config, (t, why) in zip(CONFIGS, outcomes.items(), strict=True)
    ]
    return json.dumps({"metadata": {"timeunit": unit}, "results": results})


def write(content, name="table"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def bowl(name, bottom, size=12):
    rows = (
        f"{x},{y},{z},{1 + (x - bottom) ** 2 + (y - 3) ** 2 + (z - 9) ** 2}"
        for x, y, z in itertools.product(range(size), repeat=3)
    )
    return write("\n".join(["x,y,z,time_ms", *rows]), name)


SPELLINGS = {
    "gzipped": gzip.compress(CSV.encode()),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "tabs": CSV.replace(",", "\t"),
    "padded": CSV.replace(",", " , "),
    "titled": "Timings, May\n\n" + CSV.replace("time_ms", "Time (ms)") + ",,,\n# the end\n",
    "long title": '"Tiles" of May\n' * 30 + CSV,
    "wrapped heading": CSV.replace("time_ms", '"Time\n(ms)"'),
    "repeated": CSV + CSV,
    "units": CSV.replace("time_ms\n", "time_ms\nthreads,,,[ms]\n"),
    "data frame": ",tile,mode,fixed,time_ms\n0,8.0,row,True,2.5\n1,16.0,row,True,1.25\n"
    "2,16.0,col,True,NaN\n",
    "reordered": "time_us,fixed,mode,tile\nfailed,1,col,16\n1250,1,row,16\n2.5e3,1,row,8",
    "cache": cache(),
    "old cache": cache(failure=1e20),
    "unclosed cache": gzip.compress(f"{cache()[:-2]},\n".encode()),
    "t4": t4(),
    "t4 in seconds": t4("seconds", 1e-3),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_form_of_a_table_reads_the_same(spelling):
    table = read_recorded_space(write(SPELLINGS[spelling]))
    assert [table.time_us("kernel", config) for config in CONFIGS[:3]] == [2500, 1250, None]
    assert table == read_recorded_space(write(CSV))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "parameters and time_ms"),
        ("tile,seconds\n8,1", "parameters and time_ms"),
        ("tile,time_ms\n", "no config in it has a time"),
        ("tile,time_ms\n8,\n", "no config in it has a time"),
        ("tile,tile,time_ms\n8,8,1\n", "line 1: two columns are named tile"),
        (CSV + "4,row,1,1,5\n", "line 5: the header has 4 cells, but this row 5"),
        (CSV + "4,row\n", "line 5: the header has 4 cells, but this row 2"),
        (CSV + "4,row,1,3 ms\n", "line 5: the time is '3 ms'"),
        (CSV + "4,row,1,0\n", "line 5: the time is '0'"),
        (CSV + "4,row,1,-1\n", "line 5: the time is '-1'"),
        (CSV + '4,row,1,"1,250"\n', "line 5: .*'1,250'.* fraction or thousands"),
        (CSV + '"1,024",row,1,1\n', "line 5: tile is '1,024'"),
        (CSV + '4,"row,1,1\n', "line 5: check its quotes .unexpected end"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CSV.encode())[:-9], "gzip data is damaged"),
        (cache()[:-30], "not valid JSON"),
        (cache().replace('"tile": 8,', ""), "entry '0': 'tile' is missing"),
        (t4("fortnights"), "timeunit is 'fortnights'"),
        (t4().replace('"tile": 8,', ""), "only some configs of kernel have tile"),
        ('{"results": [1]}', "index 0: this is not a record"),
        ('{"hello": 1}', "not a Kernel Tuner cache"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_table_gets_one_line_that_names_the_cause(content, complaint):
    with pytest.raises(AutotuneError, match=f"^table: .*{complaint}.*$"):
        read_recorded_space(write(content))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_after_decompression(pack, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(AutotuneError, match="more than 1 MiB"):
        read_recorded_space(write(pack(CSV.encode() + b"\n" * 2**20)))


@pytest.mark.parametrize("format", ["csv", "json", "t4"])
def test_our_own_export_of_one_problem_replays(format):
    def exported():
        autotune.export(format=format, all=True, db=db, output="export")
        return read_recorded_space(Path("export"))

    db, tiled = "test.db", {"tile": 8, "pad": 0, "bounds_check": 1}
    store_winner("matmul", "64x64x64", "tiled", tiled, db=db)
    store_winner("matmul", "64x64x64", "linear", {"block": 64}, status=Status.CRASHED, db=db)
    table = exported()
    assert [space.family.name for space in table.spaces] == ["linear", "tiled"]
    assert (table.time_us("tiled", tiled), table.time_us("linear", {"block": 64})) == (10, None)
    store_winner("matmul", "64x64x128", "tiled", tiled, db=db)
    with pytest.raises(AutotuneError, match="2 problems"):
        exported()


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_small_table_is_evaluated_whole(sampler):
    found = replay_table(write(CSV), sampler, 0, 50, None)
    assert (found.evaluated, found.failed, found.best_ms, found.optimum_ms) == (3, 1, 1.25, 1.25)
    assert found.config == CONFIGS[1]


def test_a_warm_start_needs_the_same_kernel_but_not_the_same_rows():
    table, settings = bowl("ours", bottom=8), (SAMPLERS[0], 0, 10)
    warm = replay_table(table, *settings, bowl("theirs", bottom=7, size=10))
    assert warm.best_ms == 1 < replay_table(table, *settings, None).best_ms
    with pytest.raises(AutotuneError, match="no parameter in common"):
        replay_table(table, *settings, write(CSV))


def test_the_command_reports_and_exits_as_the_others_do():
    cli = Cli(None)
    [record] = cli.json("replay", bowl("bowl.csv", 8), "--trials", 60, "--seed", 1)
    assert (record["evaluated"], record["best_ms"], record["optimum_ms"]) == (60, 1, 1)
    assert "Best: 1.25 ms" in cli("replay", write(CSV), "--sampler", "random").stdout
    [failed] = cli.json("replay", write("x,time_ms\n1,2\n2,\n3,2"), "--trials", 1, expect=1)
    assert (failed["best_ms"], failed["optimum_ms"]) == (None, 2)
    assert "cannot read it" in cli("replay", "absent.csv", expect=2).stderr
    assert "unknown sampler" in cli("replay", "table", "--sampler", "best", expect=2).stderr


def test_the_benchmark_prints_cold_and_warm_curves():
    script, tables = ROOT / "benchmarks/search_curves.py", [bowl("a", 1, 3), bowl("b", 2, 3)]
    command = [sys.executable, script, *tables, "--seeds=2", "--no-cost"]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    names = ["a", "b", "mean", "error", "average"]
    assert [row[0] for row in rows] == ["cold", *names, "warm", *names]
    assert rows[-3][-1] == "1.000"


def test_the_benchmark_counts_the_compiles_beside_the_trials():
    script, options = ROOT / "benchmarks/search_curves.py", "--pace 0.1 0.05 --trials 20 --seeds 1"
    command = [sys.executable, script, bowl("a", 1, 3), *options.split(), "--no-cost"]
    rows = dict(map(str.split, subprocess.check_output(command, text=True).splitlines()))
    assert 20 == float(rows["trials"]) < float(rows["compiles"])


@pytest.mark.parametrize("end", ["", ",", ',\n"3": {"x": 3, "ti'])
def test_a_cache_for_another_objective_may_end_anywhere(end):
    text = """{"tune_params_keys": ["x"], "cache": {
        "1": {"x": 1, "time": 2.0, "GFLOP/s": 9},
        "2": {"x": 2, "GFLOP/s": "CompilationFailedConfig"}"""
    assert [timing.time_us for timing in read_timings(text + end)] == [2000, None]


def test_a_t4_measurement_has_its_own_unit_and_must_be_correct():
    time = {"measurements": [{"name": "time", "value": 100, "unit": "us"}], "invalidity": "correct"}
    results = [{**time, "configuration": {"x": right}, "correctness": right} for right in (1, 0)]
    assert [t.time_us for t in read_timings(json.dumps({"results": results}))] == [100, None]
