"""An output file is written whole or not at all."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
from helpers import AUTOTUNE, limited, store_winner

import autotune
from autotune.exporters.output import write_output

TILED = {"tile": 16, "pad": 0, "bounds_check": 1}


@pytest.mark.parametrize(
    "command", ["export -o old.json", "export --all -o old.csv", "export -o old.cuh", "report"]
)
def test_a_write_that_fails_midway_leaves_the_old_file(command):
    store_winner("matmul", "32x32x32", "tiled", TILED, db="t.db")
    store_winner("matmul", "64x32x32", "tiled", TILED, db="t.db")
    old = Path(command.partition("-o ")[2] or "report.html")
    old.write_text("precious")
    run = limited("-f 1", *AUTOTUNE, *command.split(), "--db=t.db")
    assert (run.returncode, run.stderr) == (2, f"error: cannot write {old}: File too large\n")
    assert old.read_text() == "precious"
    assert {path.name for path in Path().iterdir()} == {"t.db", old.name}


def test_an_interrupted_write_leaves_nothing_behind():
    def pieces():
        yield "half"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_output(Path("new.json"), pieces())
    assert not list(Path().iterdir())


def test_a_replaced_file_keeps_its_mode_and_its_links():
    Path("real.csv").touch(0o640)
    Path("link.csv").symlink_to("real.csv")
    text = autotune.export("transpose", output="link.csv")
    assert Path("link.csv").is_symlink() and Path("real.csv").read_text() == text
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o640
    Path("plain").touch()
    autotune.export("transpose", output="new.csv")
    assert Path("new.csv").stat().st_mode == Path("plain").stat().st_mode


def test_pipes_and_open_files_are_written_as_they_are():
    wanted = autotune.export("transpose", format="csv")
    command = [*AUTOTUNE, "export", "transpose", "--format=csv", "-o"]
    os.mkfifo("pipe")
    with subprocess.Popen([*command, "pipe"]):
        assert Path("pipe").read_text() == wanted
    with Path("log").open("w+") as log:
        subprocess.run([*command, "/dev/stdout"], stdout=log, check=True)
        assert log.read() == wanted
