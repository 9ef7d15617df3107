"""Most tests fork a process that has imported everything, which would hide a missing import."""

from pathlib import Path

from helpers import Cli

from autotune.cli.app import app

NAIVE = "transpose 4x4 --family naive"
COMMANDS = [
    (f"run {NAIVE} --trials 1 --device cpu --db t.db", "measured 1 configs"),
    ("query --db t.db", "naive"),
    ("bench --device cpu --db t.db", "naive"),
    ("export --db t.db", "transpose_naive"),
    ("import t.db --db copy.db", "1 added"),
    ("report --db t.db", "Wrote report.html"),
    (f"source {NAIVE}", "transpose_naive"),
    ("soak transpose --family naive --draws 1 --device cpu", "All 1 draws passed"),
    ("replay space.csv", "Best: 1 ms"),
    ("doctor --device cpu", "C++ compiler"),
]


def test_every_command_works_in_a_new_interpreter(real_processes):
    names = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert {command.split()[0] for command, _ in COMMANDS} == names
    Path("space.csv").write_text("x,time_ms\n1,2\n2,1\n")
    for command, printed in COMMANDS:
        assert printed in Cli(None)(*command.split()).stdout
