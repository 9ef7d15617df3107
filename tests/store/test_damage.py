"""A damaged database gets one line, and is left as it is."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import ROOT, store_winner

import autotune
from autotune.store.database import Database

TILED = {"tile": 16, "pad": 0, "bounds_check": 1}


@pytest.mark.parametrize(
    ("lost", "message"), [(1, "cut short"), (100, "cut short"), (5000, "malformed")]
)
def test_a_cut_database_gets_one_line_and_is_left_as_it_is(cli, lost, message):
    cut = (ROOT / "tests/fixtures/schema-2.db").read_bytes()[:-lost]
    cli.db.write_bytes(cut)
    shutil.copy(cli.db, "other.db")
    for command in ("query", "export --all", "run transpose 4x4 --device=cpu", "import other.db"):
        [line] = cli(*command.split(), expect=2).stderr.splitlines()
        assert message in line
    assert cli.db.read_bytes() == cut


def test_a_damaged_row_gets_one_line(cli):
    store_winner("matmul", "32x32x32", "tiled", TILED, db=cli.db)
    with closing(sqlite3.connect(cli.db)) as sql, sql:
        sql.execute("UPDATE trials SET recipe = substr(recipe, 1, 20)")
    for command in ("query", "export", "report"):
        [line] = cli(command, expect=2).stderr.splitlines()
        assert "is damaged" in line


def test_zeroed_bytes_anywhere_give_an_answer_or_one_line():
    whole, refusals = (ROOT / "tests/fixtures/schema-2.db").read_bytes(), []
    for start in range(0, len(whole), 512):
        if any(whole[start : start + 512]):
            Path("zeroed.db").write_bytes(whole[:start] + bytes(512) + whole[start + 512 :])
            try:
                autotune.export(all=True, db="zeroed.db")
            except autotune.AutotuneError as error:
                refusals.append(str(error))
    assert any(line.startswith("zeroed.db is damaged") for line in refusals)
    assert all("\n" not in line for line in refusals)


def test_an_error_of_ours_is_not_blamed_on_a_sound_database():
    with pytest.raises(KeyError), Database(Path("sound.db"), create=True):
        raise KeyError
