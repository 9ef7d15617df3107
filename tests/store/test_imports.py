"""Importing databases and exports."""

import csv
import io
import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import ROOT, built_in_variant, tunable_and_problem

import autotune
from autotune.core.device import H100
from autotune.core.plan import Launch, Plan
from autotune.core.trial import Finalist, Recipe, Status, Trial, Variant
from autotune.store.database import Database
from autotune.store.imports import files as import_files
from autotune.store.imports.files import merge_files
from autotune.store.imports.merge import Tally

SHAPE = "64x96x128"
MATMUL = tunable_and_problem("matmul", SHAPE)
CARD = replace(H100, name="=Ada's card", sm_count=7)
FORMS = ("db", "json", "csv")


def tiled(tile):
    return built_in_variant("matmul", SHAPE, "tiled", {"tile": tile, "pad": 0, "bounds_check": 1})


def own(text, template="/nowhere/mine.cu"):
    source = f'#line 1 "mine.cu"\n\n\n\n// {text}, "quoted"; é\n__global__ void k() {{}}\n'
    plan = Plan([Launch("k", [1], [32], ["x", 0.1])])
    return Variant("@mine.cu", {"T": text}, Recipe(str(template), {}), source, plan)


def summing(definition):
    tunable, problem = tunable_and_problem(str(ROOT / "examples/reduction.py"), "1000")
    return replace(tunable, definition=definition), problem


def store(db, day, variant, status=Status.OK, final_us=None, of=MATMUL, device=CARD, message=""):
    """A trial on that day, and its finals an hour later."""
    time_us = 10 / 3 + day if status is Status.OK else None
    trial = Trial(variant, "nvcc", status, message, time_us, 1 / 7, 32)
    with Database(Path(db), create=True) as database:
        problem = database.add_problem(device, *of)
        with patch("autotune.store.database._now", lambda: f"2026-01-{day:02}T10:00:00+00:00"):
            database.add_trial(problem, trial)
        with patch("autotune.store.database._now", lambda: f"2026-01-{day:02}T11:00:00+00:00"):
            finals = [Finalist(trial, final_us, 0.01, "cublas", 9.1, ["-hot"])] if final_us else []
            database.add_finals(problem, finals, 0)


def shared(db, form, every_trial=True):
    if form == "db":
        return Path(db)
    autotune.export(db=db, all=every_trial, output=f"{db}.{form}")
    return Path(f"{db}.{form}")


def merge(*files, db="target.db"):
    return list(merge_files([Path(file) for file in files], db))


def records(db="target.db", every_trial=True):
    return json.loads(autotune.export(db=db, all=every_trial))


def contents(db):
    """All that a database holds, but for its row numbers."""
    queries = (
        "SELECT * FROM devices",
        "SELECT * FROM sources",
        """SELECT * FROM problems p JOIN trials t ON t.problem = p.id
           LEFT JOIN finalists f ON trial = t.id LEFT JOIN signatures s ON s.problem = p.id""",
    )
    found = set()
    with closing(sqlite3.connect(db)) as connection:
        for cursor in map(connection.execute, queries):
            kept = [name not in ("id", "problem", "trial") for name, *_ in cursor.description]
            found |= {tuple(itertools.compress(row, kept)) for row in cursor}
    return found


@pytest.fixture
def varied():
    store("varied.db", 1, tiled(4))
    store("varied.db", 2, tiled(8), final_us=2 / 3)
    store("varied.db", 3, tiled(9), Status.WRONG_RESULT, message="=1+1'); DROP TABLE trials;\nNA")
    store("varied.db", 4, replace(tiled(16), source="// as it once was\n"), final_us=0.1)
    store("varied.db", 5, own("kernel file"), final_us=5.0, device=H100)
    store("varied.db", 6, own("old"), final_us=1.0, of=summing("first"))
    store("varied.db", 7, own("new"), of=summing("second"))
    return "varied.db"


@pytest.mark.parametrize("form", FORMS)
def test_an_import_loses_nothing_and_a_second_changes_nothing(varied, form):
    file = shared(varied, form)
    original = file.read_bytes()
    assert merge(file) == [Tally(added=7)]
    assert contents("target.db") == contents(varied)
    assert records() == records(varied)
    before = Path("target.db").read_bytes()
    assert merge(file, "target.db") == [Tally(unchanged=7)] * 2
    assert (Path("target.db").read_bytes(), file.read_bytes()) == (before, original)
    assert merge(file, db=varied) == [Tally(unchanged=7)]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_winners_alone_keep_their_flags(varied, form):
    store(varied, 8, own("outdated"), final_us=1.0, of=summing("second"), device=H100)
    store(varied, 9, own("wrong"), Status.CRASHED, of=summing("third"))
    merge(shared(varied, form, every_trial=False))
    assert records() == records(varied, every_trial=False)
    assert [record["stale"] for record in records() if record["op"] == "sum"] == [True, True]


def test_a_result_stays_stale_where_its_changed_file_is_absent(tmp_path):
    (tmp_path / "mine.cu").write_text("// changed since\n")
    store("a.db", 1, own("x", tmp_path / "mine.cu"), final_us=1.0)
    exported = json.loads(shared("a.db", "json").read_text())
    (tmp_path / "mine.cu").unlink()
    merge("a.db.json")
    assert exported[0]["stale"] and records() == exported


def test_the_shipped_winners_import_as_they_are():
    lines = (ROOT / "results/winners-h100.csv").read_text().splitlines()
    Path("some.csv").write_text("\n".join(lines[:1] + lines[1::20]))
    merge("some.csv")
    shipped = autotune.query(gpu="h100").set_index(["variant_hash", "shape"])["time_us"]
    imported = records()
    assert len(imported) == len(lines[1::20])
    for record in imported:
        assert record["time_us"] == shipped[record["variant_hash"], tuple(record["shape"])]
        assert record["source"] and not (record["exact_source"] or record["provisional"])


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_schema_imports_and_is_left_alone(version):
    fixture = ROOT / f"tests/fixtures/schema-{version}.db"
    shutil.copy(fixture, "odd ?#% name.db")
    merge("odd ?#% name.db")
    assert records() == records("odd ?#% name.db")
    assert Path("odd ?#% name.db").read_bytes() == fixture.read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_conflicts_end_the_same_way_in_any_order(form):
    store("a.db", 1, tiled(4), final_us=1.0)
    store("b.db", 2, tiled(4), Status.WRONG_RESULT)
    store("a.db", 1, tiled(8), final_us=3.0)
    store("c.db", 3, tiled(8), device=replace(CARD, sm_count=8))
    store("b.db", 1, tiled(16), Status.TIMEOUT)
    store("c.db", 2, tiled(16), final_us=4.0, device=replace(CARD, sm_count=8))
    store("a.db", 1, own("old"), final_us=1.0, of=summing("first"))
    store("b.db", 2, own("new"), final_us=2.0, of=summing("second"))
    files = [shared(f"{name}.db", form) for name in "abc"]
    for number, order in enumerate(itertools.permutations(files)):
        merge(*order, db=f"{number}.db")
        assert contents(f"{number}.db") == contents("0.db")
    assert [tally.added + tally.updated for tally in merge(*files, db="0.db")] == [0, 0, 0]
    assert [(r["config"], r["time_us"]) for r in records("0.db", every_trial=False)] == [
        (tiled(8).config, 3.0),
        ({"T": "new"}, 2.0),
    ]
    fates = [(r["status"], r["provisional"], r["stale"]) for r in records("0.db")]
    ok, failed, stale = ("ok", False, False), ("wrong_result", False, False), ("ok", False, True)
    assert fates == [ok, ok, failed, ok, stale]
    assert records("0.db")[0]["device_description"]["sm_count"] == 8


def test_exports_pasted_together_merge_like_separate_ones():
    store("a.db", 1, tiled(4), final_us=1.0)
    store("b.db", 2, tiled(4), Status.WRONG_RESULT)
    Path("both.csv").write_text("".join(shared(db, "csv").read_text() for db in ("b.db", "a.db")))
    merge("both.csv")
    assert contents("target.db") == contents("b.db")


def resaved(text, change=lambda rows: rows, separator=","):
    output = io.StringIO()
    csv.writer(output, delimiter=separator).writerows(change(list(csv.reader(io.StringIO(text)))))
    return output.getvalue()


def with_cells(change):
    return lambda rows: [[change(cell) for cell in row] for row in rows]


def decimal_comma(cell):
    return cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell


def test_a_resaved_csv_reads_the_same(varied):
    text = shared(varied, "csv").read_text()
    for number, variant in enumerate(
        [
            "\N{BYTE ORDER MARK}" + resaved(text, separator="\t"),
            resaved(text, with_cells(decimal_comma), separator=";"),
            resaved(text, lambda rows: [["Winners, May"], [], *rows, ["", ""]]),
            resaved(text, lambda rows: [[f" {name.upper()}" for name in rows[0]], *rows[1:]]),
            resaved(text, separator="\a").replace("\a", "| "),
            resaved(text, lambda rows: [row[::-1] for row in rows]),
            resaved(text, with_cells(lambda c: c.upper() if c in ("True", "False") else c)),
        ]
    ):
        Path("resaved.csv").write_text(variant)
        merge("resaved.csv", db=f"{number}.db")
        assert contents(f"{number}.db") == contents(varied)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": {"T": "other"}}, "variant_hash does not match"),
        ({"family": "other"}, "variant_hash does not match"),
        ({"exact_source": "// other"}, "source_hash does not match exact_source"),
        ({"source": "// other"}, "source_hash does not match source"),
        ({"source": None, "exact_source": None}, "the source of '@mine.cu' is missing"),
        ({"plan": {"@type": "os.system"}}, "plan must be the JSON object"),
        ({"recipe": {"template": "../../x", "constants": {}}}, "cannot be a template"),
        ({"time_us": None}, "time_us has no value"),
        ({"time_us": "nan"}, "time_us must be a plain number"),
        ({"status": "fine"}, "unknown status"),
        ({"shape": [1, 2]}, "bad shape"),
        ({"measured_at": "1/2/2026"}, "measured_at must be a date and time"),
        ({"device_description": None}, "has no description"),
        ({"op": "other.py"}, "is not built in"),
        ({"exact": False, "time_us": None}, "nearest-shape answer"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_written(change, message):
    store("a.db", 1, own("x"), final_us=1.0)
    [record] = records("a.db")
    Path("bad.json").write_text(json.dumps([record, record | change]))
    with pytest.raises(autotune.AutotuneError, match=rf"^bad\.json, index 1: .*{message}"):
        merge("a.db", "bad.json")
    assert not Path("target.db").exists()


def test_a_comma_that_may_mark_thousands_is_refused():
    store("a.db", 1, tiled(4), final_us=1234.0)
    Path("bad.csv").write_text(shared("a.db", "csv").read_text().replace(",1234.0,", ',"1,234",'))
    with pytest.raises(autotune.AutotuneError, match=r"line 2: time_us must be .* not '1,234'"):
        merge("bad.csv")


def test_a_bad_row_is_named_by_its_line_past_cells_of_several_lines(varied):
    text = shared(varied, "csv").read_text()
    Path("bad.csv").write_text(f"title\n{text}matmul,1x1x1\n")
    with pytest.raises(autotune.AutotuneError, match=f"line {text.count(chr(10)) + 2}: the header"):
        merge("bad.csv")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE trials SET config = '{}' WHERE id = 2", "row 2 of trials: variant_hash"),
        ("UPDATE sources SET source = '// other'", "row 1 of sources: source_hash"),
        ("UPDATE trials SET recipe = '['", "row 1 of trials: its recipe"),
        ("UPDATE devices SET description = '{}'", "row 1 of devices: its description"),
        ("PRAGMA user_version = 99", "newer autotune"),
        ("PRAGMA application_id = 1", "not an autotune database"),
    ],
)
def test_a_damaged_database_is_refused(varied, damage, message):
    with closing(sqlite3.connect(varied, isolation_level=None)) as connection:
        connection.execute(damage)
    with pytest.raises(autotune.AutotuneError, match=message):
        merge(varied)
    assert not Path("target.db").exists()


def test_a_merge_that_fails_midway_leaves_the_database_as_it_was(varied):
    store("target.db", 1, tiled(32))
    before = contents("target.db")
    full = sqlite3.OperationalError("database or disk is full")
    with (
        patch("autotune.store.imports.merge._merge_finalists", side_effect=full),
        pytest.raises(autotune.AutotuneError, match="disk is full"),
    ):
        merge(varied)
    assert contents("target.db") == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\x1f\x8b\x08", "nor UTF-8 text"),
        (b"print('hello')", "no header names"),
        (b'[{"op": ', "not valid JSON"),
        (b'{"cache": {}}', "an array of records"),
        (b'{"schema_version": "1.0.0", "results": []}', "is a T4 file"),
        (b"op,shape,dtype\nmatmul,1x1x1,float32\n", "line 2: it lacks layout"),
    ],
)
def test_a_foreign_file_gets_a_message(data, message):
    Path("foreign").write_bytes(data)
    with pytest.raises(autotune.AutotuneError, match=message):
        merge("foreign")


@pytest.mark.parametrize("form", FORMS)
def test_a_file_cannot_name_itself_as_a_template(tmp_path, form):
    store("a.db", 1, own("x", tmp_path / ("a.db" if form == "db" else f"a.db.{form}")))
    with pytest.raises(autotune.AutotuneError, match="cannot be a template"):
        merge(shared("a.db", form))


@pytest.mark.parametrize(
    ("form", "limit"), [("db", "MAX_DATABASE_BYTES"), ("csv", "MAX_EXPORT_BYTES")]
)
def test_a_file_beyond_the_limit_is_refused(varied, monkeypatch, form, limit):
    monkeypatch.setattr(import_files, limit, 100)
    with pytest.raises(autotune.AutotuneError, match="is larger than"):
        merge(shared(varied, form))


def test_a_carriage_return_does_not_start_a_row_with_a_formula():
    store("a.db", 1, tiled(4), Status.CRASHED, message="x\r=1+1")
    [row] = csv.DictReader(io.StringIO(autotune.export(db="a.db", all=True, format="csv"), None))
    assert row["message"] == "x\n=1+1"


def test_the_command_reports_each_file(cli, varied):
    assert cli.json("import", varied) == [
        {"file": varied, "added": 7, "updated": 0, "unchanged": 0}
    ]
    assert cli("import", "absent", expect=2).stderr == "error: there is no file absent\n"
