"""The steps that fuse a layer, in options, workloads, queries and imports."""

import json
from pathlib import Path

import pytest
from helpers import store_winner

import autotune
from autotune import AutotuneError
from autotune.store.imports.files import merge_files

QKV = "constant_weight+weights_4_1_1+rms_norm"
NAIVE = {"block_x": 16, "block_y": 16}


@pytest.mark.parametrize(
    "cell",
    [
        QKV,
        "rms_norm + weights_2048_512_512 + constant_weight",
        '"Constant-Weight, Weights-8-2-2, RMS_Norm"',
        "constant_weight_weights_4_1_1_rms_norm",
    ],
)
def test_a_workload_may_spell_the_weights_by_their_sizes(cell):
    Path("w.csv").write_text(f"m,n,k,epilogue\n16,3072,64,{cell}\n")
    assert autotune.tune(workload="w.csv", dry_run=True)["epilogue"].tolist() == [QKV]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("weights", "weights takes the sizes of 2 to 4 weights"),
        ("weights_1_0", "weights takes the sizes of 2 to 4 weights"),
        ("weights_5_2", "n must be a multiple of 7, not 12"),
        ("weights_1_1+weights_2_1", "only one of weights_1_1 and weights_2_1"),
        ("weights_2_1+swiglu", "swiglu takes one merged weight, or two of the same size"),
        ("rmsnorm", "did you mean 'rms_norm'"),
        ("int4_16", "unknown epilogue step 'int4_16'"),
    ],
)
def test_a_bad_step_is_named_with_its_line(cell, message):
    Path("w.csv").write_text(f"m,n,k,epilogue\n8,12,8,{cell}\n")
    with pytest.raises(AutotuneError, match=f"line 2: .*{message}"):
        autotune.tune(workload="w.csv", dry_run=True)


def test_the_help_names_the_quantised_forms(cli):
    text = cli("run", "--help").stdout
    assert all(step in text for step in ("int4_128", "zero_points", "blockwise", "rowwise"))


def test_a_query_says_why_nothing_could_match(cli):
    refused = cli("query", "matmul", "8x13x8", "--epilogue=swiglu", expect=1)
    assert "n must be a multiple of 2, not 13" in refused.stderr


@pytest.mark.parametrize(
    ("shape", "given", "message"),
    [
        ("8x8x128", {"dtype": "bf16", "layout": "nt"}, "`autotune run` tunes a problem"),
        ("8x8x128", {}, "`autotune run` tunes a problem"),
        ("8x8x100", {}, "k must be a multiple of 64, not 100"),
        ("8x8x128", {"layout": "tn"}, "takes the layout nt, not tn"),
        ("8x8x128", {"batch": 2}, "int4_64 takes no batch"),
    ],
)
def test_a_query_blames_only_what_it_was_given(cli, shape, given, message):
    options = [f"--{name}={value}" for name, value in given.items()]
    assert message in cli("query", "matmul", shape, "--epilogue=int4_64", *options, expect=1).stderr


def test_an_import_and_a_query_agree_on_the_weights_however_they_are_spelled():
    store_winner("matmul", "16x96x64", "naive", NAIVE, epilogue=QKV, db="a.db")
    [record] = json.loads(autotune.export(db="a.db"))
    Path("a.json").write_text(json.dumps([record | {"epilogue": QKV.replace("4_1_1", "8_2_2")}]))
    list(merge_files([Path("a.json")], Path("b.db")))
    found = autotune.query(epilogue="rms_norm+constant_weight+weights_64_16_16", db="b.db")
    assert found[["epilogue", "stale"]].to_numpy().tolist() == [[QKV, False]]
