"""What people see in a terminal."""

import io
import os
import pty
import random
import re
import subprocess
import termios
from contextlib import suppress

import pandas as pd
import pytest
from helpers import AUTOTUNE, store_winner, tunable_and_problem
from rich.console import Console

import autotune
from autotune.cli import display
from autotune.cli.table import Column, lay_out
from autotune.tuner.progress import ProgressBar

TILED = {"tile": 16, "pad": 0, "bounds_check": 1}


def in_terminal(*arguments, columns=80):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": ""}
    shown = b""
    with subprocess.Popen([*AUTOTUNE, *arguments], stdin=theirs, stdout=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # That is how a terminal's output ends.
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;]*m", "", shown.decode()).splitlines()


def printed(show, records):
    console = Console(file=io.StringIO(), width=80)
    show(console, records)
    return console.file.getvalue().splitlines()


def test_query_fits_80_columns_with_every_shape_and_parameter_whole():
    manner = {"dtype": "fp8", "layout": "nt", "batch": 1000, "epilogue": "alpha+beta+bias+gelu"}
    store_winner("matmul", "2048x4096x14336", "tiled", TILED, peer_us=12.0, **manner)
    lines = in_terminal("query")
    assert max(map(len, lines)) <= 80
    words = set(" ".join(lines).split())
    assert {"2048x4096x14336", "1000", "alpha+beta+bias+gelu", "1.20x"} <= words
    for winner in autotune.query().to_dict("records"):
        parameters = (f"{name}={value}" for name, value in winner["config"].items())
        assert {"x".join(map(str, winner["shape"])), winner["family"], *parameters} <= words


def test_doctor_and_run_fit_80_columns_and_the_winner_is_shown_once():
    assert max(len(line) for line in in_terminal("doctor") if len(line.split()) > 1) <= 80
    families = ("--family=naive,tiled", "--trials=6", "--device=cpu", "--db=t.db")
    lines = in_terminal("run", "transpose", "16x16", *families)
    assert max(map(len, lines)) <= 80
    trials, [winner] = autotune.query(all=True, db="t.db"), autotune.query(db="t.db")["family"]
    words = " ".join(lines).split()
    assert words.count("winner") == words.count(winner) == 1
    assert all(words.count(family) == 1 for family in trials["family"])


def test_round_trips_fit_80_columns():
    record = {
        **{"op": "matmul", "shape": (16384, 16384, 14336), "dtype": "float8_e4m3", "layout": "nt"},
        **{"batch": 64, "epilogue": "bias+gelu", "memory": "managed", "max_difference": 1.2e-5},
        **{"time_us": 1234.5, "round_trip_us": 98765.0, "numpy_us": 123456789.0},
    }
    lines = printed(display.show_round_trips, pd.DataFrame([record]))
    assert max(map(len, lines)) <= 80
    assert {"16384x16384x14336", "123457", "1250.01x", "1.2e-05"} <= set(" ".join(lines).split())


def test_the_progress_bar_cuts_no_number():
    _, problem = tunable_and_problem("matmul", "16384x16384x14336", "fp8", "nt", 64, "bias+gelu")
    console, bar = Console(file=io.StringIO(), width=80, soft_wrap=True), ProgressBar(visible=False)
    bar.show(str(problem))
    bar.update_search(0.5, 0, 1234.0)
    console.print(bar._bar)
    assert {"16384x16384x14336", "64", "bias+gelu", "1234"} <= set(console.file.getvalue().split())


@pytest.mark.parametrize(
    ("shape", "dtype", "rate"),
    [
        ("16x4096x4096", "bfloat16", "3382 GB/s"),
        ("4096x4096x4096", "bfloat16", "13744 TFLOP/s"),
        ("256x256x256", "bfloat16", "39.32 GB/s"),
        ("256x256x256", "float32", "3.355 TFLOP/s"),
    ],
)
def test_the_rate_is_of_memory_where_that_is_the_limit(cli, shape, dtype, rate):
    store_winner("matmul", shape, "tiled", TILED, dtype=dtype, db=cli.db)
    assert f" 10 us  {rate} " in printed(display.show_records, autotune.query(db=cli.db))[3]


def test_a_wide_table_keeps_each_row_on_one_line(cli):
    cli.db = None
    lines = cli("query", "transpose", "--gpu=h100").stdout.splitlines()
    assert len(lines) == 3 + len(autotune.query("transpose", gpu="h100"))


def test_any_table_in_any_width_loses_no_word():
    rng = random.Random(0)

    def cell():
        return " ".join(
            str(rng.randrange(10 ** rng.randint(1, 18))) for _ in range(rng.randrange(5))
        )

    for _ in range(300):
        kinds = rng.choices(["stays", "wraps", "moves"], k=rng.randint(1, 7))
        columns = [Column("heading", kind, is_figure=rng.random() < 0.3) for kind in kinds]
        rows, width = [[cell() for _ in columns] for _ in range(3)], rng.randint(20, 120)
        lines = lay_out(columns, rows, width)
        assert max(map(len, lines)) <= width
        given = " ".join(cell for row in rows for cell in row).split()
        assert sorted(re.findall(r"\d+", " ".join(lines))) == sorted(given)
