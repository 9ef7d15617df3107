"""Winners that ship for two cards, from made-up tables."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import store_winner

import autotune
from autotune.core.device import H100, H200
from autotune.core.problem import Kind
from autotune.exporters.report.page import write_report
from autotune.runtime.kernel_cache import KernelCache
from autotune.store import shipped
from autotune.store.database import Database
from autotune.store.query import Query
from autotune.store.results import Results
from autotune.tuner.bench_variants import stored_winners

TILES = {H100.name: {"64x64x64": 8, "512x512x512": 16}, H200.name: {"64x64x64": 4, "8x8x8": 2}}
UNRATED = {"peak_tflops": {}, "peak_gb_per_s": None, "launch_us": 0.0}


@pytest.fixture(autouse=True)
def two_tables(in_scratch_folder, tmp_path, monkeypatch):
    (folder := tmp_path / "shipped").mkdir()
    for device, word in ((H100, "h100"), (H200, "h200")):
        for shape, tile in TILES[device.name].items():
            config = {"tile": tile, "pad": 0, "bounds_check": 1}
            store_winner("matmul", shape, "tiled", config, device, peer_us=20.0, db="made-up.db")
        autotune.export(gpu=word, output=folder / f"winners-{word}.csv", db="made-up.db")
    monkeypatch.setattr(shipped, "SHIPPED", folder)
    monkeypatch.setattr(shipped, "SHIPPED_HASHES", folder / "templates.hash")
    shipped.write_hashes()


def tiles(records):
    return [(record["device"], record["config"]["tile"]) for record in records]


@pytest.mark.parametrize("shape", ["64x64x64", "72x72x72"])
def test_query_answers_for_the_h100_unless_a_card_is_named(shape):
    assert tiles(autotune.query("matmul", shape).to_dict("records")) == [(H100.name, 8)]
    assert tiles(autotune.query("matmul", shape, gpu="h200").to_dict("records")) == [(H200.name, 4)]


def test_a_card_with_results_of_your_own_is_answered_from_its_shipped_winners_too():
    store_winner("matmul", "2048x2048x2048", "linear", {"block": 64}, H200)
    answers = autotune.query("matmul", "72x72x72").to_dict("records")
    assert tiles(answers) == [(H100.name, 8), (H200.name, 4)]


def test_your_own_result_competes_with_its_cards_shipped_winner():
    store_winner("matmul", "64x64x64", "linear", {"block": 64}, H200, peer_us=5.0)
    assert tiles(autotune.query("matmul", "64x64x64").to_dict("records"))[1] == (H200.name, 4)


def test_a_part_of_a_name_means_your_own_card_or_the_h100_first():
    assert set(autotune.query(gpu="nvidia")["device"]) == {H100.name}
    store_winner("matmul", "8x8x8", "linear", {"block": 64}, replace(H200, name="NVIDIA H200 NVL"))
    assert set(autotune.query(gpu="h200")["device"]) == {"NVIDIA H200 NVL"}
    assert set(autotune.query(gpu=H200.name)["device"]) == {H200.name}


def test_a_call_prefers_its_own_cards_winner_and_borrows_the_h100s():
    def tile(device, size):
        kernels = KernelCache("matmul", None).kernels(
            device, Kind("matmul", "float32", "nn", False, "")
        )
        return kernels.decide((size, size, size, 1), {}).choice.config["tile"]

    assert [tile(device, 64) for device in (H100, H200)] == [8, 4]
    assert [tile(device, 72) for device in (H100, H200)] == [8, 4]
    assert (tile(H200, 512), tile(H200, 8), tile(H100, 8)) == (16, 2, 8)


def test_each_cards_export_can_be_imported(cli):
    for gpu, device in ((None, H100), ("h200", H200)):
        exported = tiles(json.loads(autotune.export(gpu=gpu, output="winners.json")))
        assert set(exported) == {(device.name, tile) for tile in TILES[device.name].values()}
        cli("import", "winners.json")
    assert len(autotune.query(db=cli.db)) == 4


def test_a_header_is_for_the_h100_unless_something_says_otherwise():
    def card(*asked, **filters):
        header = autotune.export(*asked, **filters, format="cuda")
        return header.partition("\n")[0].removeprefix("// Kernels that autotune chose for ")[:-1]

    assert card() == H100.name
    assert card(gpu="h200") == H200.name
    store_winner("matmul", "16x16x16", "linear", {"block": 64}, H200)
    assert card() == H200.name


def test_bench_takes_the_winners_of_the_card_that_it_runs_on():
    for device in (H100, H200):
        benched = {entry.variant.config["tile"] for entry in stored_winners(Query(), device)}
        assert benched == set(TILES[device.name].values())


def test_the_report_draws_each_cards_own_roof():
    for gpu, roof in ((None, "3,020 GB"), ("h200", "4,337 GB")):
        write_report(Query(gpu=gpu), Path("report.html"))
        assert roof in Path("report.html").read_text()


def test_cards_that_were_stored_without_rates_still_get_answers():
    unknown = replace(H100, name="NVIDIA H100 PCIe", sm_count=114, **UNRATED)
    for device in (replace(H200, **UNRATED), unknown):
        store_winner(
            "matmul", "16x16x16", "linear", {"block": 64}, device, db="old.db", dtype="bf16"
        )
    with Database(Path("old.db"), create=False) as database:
        devices = Results(database, with_shipped=False).devices()
    assert (devices[H200.name], devices[unknown.name]) == (H200, unknown)
    answers = autotune.query("matmul", "1000x4096x4096", db="old.db")
    assert [family.startswith("wgmma") for family in answers["family"]] == [True, True]
