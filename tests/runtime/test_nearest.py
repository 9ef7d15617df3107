"""`query` for shapes that nobody tuned."""

import itertools
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, assert_all_pass, family_of, store_winner, tunable_and_problem

import autotune
from autotune.codegen.catalog import built_in_operations
from autotune.core.device import H100
from autotune.core.family import make_plan
from autotune.core.trial import Status
from autotune.runtime.dispatcher import Dispatcher
from autotune.runtime.kernel_cache import KernelCache
from autotune.runtime.winner_index import WinnerIndex
from autotune.store.database import Database, database_path
from autotune.store.results import Results, Selection

DB = "t.db"


def tiled(shape, tile, bounds_check=1, **options):
    config = {"tile": tile, "pad": 0, "bounds_check": bounds_check}
    store_winner("matmul", shape, "tiled", config, db=DB, **options)


def answer(shape, op="matmul", **filters):
    [record] = autotune.query(op, shape, db=DB, **filters).to_dict("records")
    return record


def test_the_nearest_winner_comes_with_its_shape_and_no_time(cli):
    tiled("64x64x64", 8)
    tiled("512x512x512", 16)
    cli.db = DB
    [record] = cli.json("query", "matmul", "400x400x400")
    assert (record["shape"], record["from_shape"]) == ([400] * 3, [512] * 3)
    assert (record["exact"], record["config"]["tile"]) == (False, 16)
    assert [record[key] for key in ("time_us", "tflops", "peer_us", "speedup")] == [None] * 4
    assert "not measured: the winner of 64x64x64" in cli("query", "matmul", "100x100x100").stdout
    exact = answer("64x64x64")
    assert (exact["exact"], exact["from_shape"], exact["time_us"]) == (True, None, 10.0)


def test_a_winner_that_is_illegal_gives_way_to_the_next_and_then_to_a_fallback():
    tiled("64x64x64", 16, bounds_check=0)
    assert answer("80x64x64")["from_shape"] == (64, 64, 64)
    fallback = answer("65x65x65")
    assert (fallback["family"], fallback["from_shape"]) == ("register_tiled", None)
    tiled("1000x1000x1000", 7)
    assert answer("65x65x65")["from_shape"] == (1000, 1000, 1000)


@pytest.mark.usefixtures("set_candidates")
def test_a_near_winner_whose_tiles_would_need_a_second_wave_gives_way():
    ring = {"consumers": 2, "stages": 4, "cluster": 1, "resident": 1, "group": 8}
    for shape, block_n in (("1024x2048x1024", 128), ("1024x4096x1024", 256)):
        config = {"block_m": 128, "block_n": block_n, **ring}
        store_winner("matmul", shape, "wgmma", config, db=DB, dtype="bfloat16")
    assert answer("1000x2048x1024")["from_shape"] == (1024, 2048, 1024)
    assert answer("1024x2304x1024")["from_shape"] == (1024, 4096, 1024)


def test_an_aligned_shape_prefers_an_aligned_winner():
    tiled("127x127x127", 7)
    tiled("256x256x256", 8)
    assert answer("128x128x128")["from_shape"] == (256, 256, 256)
    assert answer("255x255x255")["from_shape"] == (127, 127, 127)


def test_a_kernel_that_was_wrong_anywhere_is_not_lent():
    tiled("64x64x64", 8)
    tiled("512x512x512", 16)
    tiled("72x72x72", 8, status=Status.TIMEOUT)
    assert answer("72x72x72")["from_shape"] == (64, 64, 64)
    tiled("72x72x72", 8, status=Status.WRONG_RESULT)
    assert answer("72x72x72")["from_shape"] == answer("80x80x80")["from_shape"] == (512, 512, 512)
    assert answer("64x64x64")["exact"]


def test_failures_alone_match_nothing():
    tiled("64x64x64", 8, status=Status.WRONG_RESULT)
    assert autotune.query("matmul", "64x64x64", db=DB).empty


@pytest.mark.usefixtures("set_candidates")
def test_related_kinds_lend_their_winners_but_other_types_do_not():
    tiled("2048x2048x2048", 16, dtype="float16")
    tiled("64x64x64", 8, dtype="bfloat16", layout="nt", epilogue="bias")
    tiled("72x72x72", 4, dtype="float32")
    record = answer("72x72x72", dtype="half", batch=2)
    assert (record["dtype"], record["layout"], record["batch"]) == ("float16", "nn", 2)
    assert record["message"].endswith("64x64x64 bfloat16 nt bias")
    assert autotune.query("matmul", "72x72x72", dtype="int32", db=DB).empty


def test_query_answers_for_a_kind_that_was_never_tuned_as_the_runtime_does():
    manner = {"dtype": "bf16", "layout": "nt", "epilogue": "relu, bias"}
    [record] = autotune.query("matmul", "16x4096x4096", **manner, gpu="h100").to_dict("records")
    _, problem = tunable_and_problem("matmul", "16x4096x4096", **manner)
    served = (
        KernelCache("matmul", None)
        .kernels(H100, problem.kind)
        .decide((*problem.shape, 1), {})
        .choice
    )
    assert (record["family"], record["config"]) == (served.family, served.config)
    assert (record["epilogue"], record["exact"]) == ("bias+relu", False)
    every_type = autotune.query("matmul", "16x64x64", layout="tt", epilogue="beta+gelu")
    assert set(every_type["layout"]) == {"tt"}
    assert "float16" in set(every_type["dtype"]) and "int8" not in set(every_type["dtype"])


@pytest.mark.usefixtures("set_candidates")
def test_a_far_winner_gives_way_to_a_fallback_that_suits_the_shape():
    values = (32, 32, 32, 16, 16, 3, 0, 1, 0)
    small = dict(zip(family_of("matmul", "mma").space, values, strict=True))
    store_winner("matmul", "128x128x128", "mma", small, db=DB, dtype="bfloat16")
    assert answer("256x256x256")["from_shape"] == (128, 128, 128)
    assert answer("1x64x100000")["from_shape"] == (128, 128, 128)
    large = answer("4000x4096x4096")
    assert (large["family"], large["from_shape"]) == ("wgmma", None)
    assert answer("4000x4096x4096", family="mma")["from_shape"] == (128, 128, 128)


def test_only_cards_of_one_architecture_lend_to_each_other():
    tiled("2048x2048x2048", 16)
    tiled("64x64x64", 8, device=replace(H100, name="NVIDIA H200"))
    tiled("72x72x72", 4, device=replace(H100, name="NVIDIA A100", arch="sm_80"))
    assert answer("80x80x80", gpu="h100")["message"].endswith("64x64x64 float32 on NVIDIA H200")


def test_a_users_family_serves_other_shapes_only_through_its_file():
    for name in ("stencil.py", "stencil.cu.j2"):
        shutil.copy(ROOT / "examples" / name, name)
    autotune.tune("stencil.py", "20x30", trials=1, device="cpu", db=DB)
    assert answer("21x33", "stencil.py")["from_shape"] == (20, 30)
    assert autotune.query("stencil", "21x33", db=DB).empty
    assert autotune.query("stencil.py", "2000000000x1", db=DB).empty  # Its grid is too high.
    with Path("stencil.cu.j2").open("a") as template:
        template.write("struct NotVerifiedSince;\n")
    assert autotune.query("stencil.py", "21x33", db=DB).empty


def test_a_wrong_number_of_dimensions_is_bad_input():
    tiled("64x64x64", 8)
    with pytest.raises(autotune.AutotuneError, match="matmul takes m x n x k"):
        answer("64x64")


def required_step(op, dtype):
    return "blockwise" if (op, dtype) == ("grouped_matmul", "float8_e4m3") else ""


@pytest.mark.parametrize("op", built_in_operations())
@pytest.mark.parametrize("arch", ["sm_90", "sm_80", "sm_75", "cpu"])
def test_some_kernel_is_legal_for_every_kind_shape_and_address(op, arch):
    rng, operation, device = random.Random(0), built_in_operations()[op], replace(H100, arch=arch)
    with Database(database_path(DB), create=False) as database:
        index = WinnerIndex(Results(database, with_shipped=True), op, device, Selection())
        for dtype, layout in itertools.product(operation.dtypes, operation.layouts[::3]):
            shape = rng.choices([1, 7, 64, 1000, 4099, 50_000], k=len(operation.dims))
            batch = rng.choice([1, 3]) if operation.takes_batches else 1
            step = required_step(op, dtype)
            problem = operation.problem(shape, dtype, "nt" if step else layout, batch, step)
            tensors = operation.tensors(problem)
            addresses = {t.name: rng.choice([0, t.dtype.size]) for t in tensors}
            dispatcher = Dispatcher(index, problem.kind)
            choice = dispatcher.choose((*shape, problem.batch), addresses).choice
            plan = make_plan(family_of(op, choice.family), problem, choice.config, device)
            assert plan.holds_for(dispatcher.values((*shape, problem.batch), addresses))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize(
    ("op", "dtype"), [(op, d) for op, o in built_in_operations().items() for d in o.dtypes]
)
def test_what_is_lent_passes_verification(session, op, dtype):
    rng, operation = random.Random(dtype), built_in_operations()[op]
    with Database(database_path(DB), create=False) as database:
        index = WinnerIndex(Results(database, with_shipped=True), op, session.device, Selection())
        for layout in rng.choices(operation.layouts, k=3):
            shape = rng.choices([3, 40, 257, 528, 1001, 2560], k=len(operation.dims))
            step = required_step(op, dtype)
            tunable, problem = tunable_and_problem(
                op, shape, dtype, "nt" if step else layout, 1, step
            )
            choice = Dispatcher(index, problem.kind).choose((*shape, 1), {}).choice
            assert_all_pass(
                session, tunable, problem, family_of(op, choice.family), [choice.config]
            )


def test_the_shipped_winners_are_known_to_be_fresh_without_rendering_them():
    script = """
import sys, autotune
assert len(autotune.query("matmul", "100x200x300")) > 5
print(*{"jinja2", "ml_dtypes", "optuna", "pycuda", "plotly", "torch"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_unaligned_rows_get_a_candidate_whose_tile_suits_a_small_shape(layout):
    for shape in itertools.product((40, 41), repeat=3):
        m, n, k = shape
        if {k if layout[0] == "n" else m, n if layout[1] == "n" else k, n} == {40}:
            continue  # The rows of A, B and C are all aligned.
        manner = {"dtype": "bfloat16", "layout": layout, "batch": 1, "epilogue": ""}
        [answer] = autotune.query("matmul", shape, **manner).to_dict("records")
        assert answer["family"] == "wgmma_repacked", shape
        assert answer["config"]["block_m"] * answer["config"]["block_n"] <= 64 * 64, shape


def test_of_one_shapes_winners_the_one_with_most_of_the_steps_serves():
    for tile, epilogue in [(8, ""), (16, "rms_norm+bias"), (32, "rms_norm")]:
        tiled("64x64x64", tile, epilogue=epilogue)
    assert answer("64x64x64", epilogue="rms_norm+bias+relu")["config"]["tile"] == 16


@pytest.mark.parametrize(("rows", "family"), [(1, "few_rows"), (4, "wgmma")])
def test_a_constant_weight_has_candidates_that_start_early(rows, family):
    shape, steps = f"{rows}x11008x1536", "constant_weight+rms_norm+swiglu"
    _, problem = tunable_and_problem("matmul", shape, "bfloat16", "nt", 1, steps)
    if rows == 1:  # A winner that was tuned without the promise must not displace them.
        plain = family_of("matmul", "few_rows").starts[3]
        store_winner("matmul", shape, "few_rows", plain, db=DB, dtype="bfloat16", layout="nt")
    kernels = KernelCache("matmul", DB).kernels(H100, problem.kind)
    choice = kernels.decide((*problem.shape, 1), {}).choice
    assert choice.family.startswith(family)
    assert choice.is_candidate
    assert [launch.starts_early for launch in choice.plan.steps] == [True]


@pytest.mark.parametrize(
    ("tuned", "asked", "serves"),
    [("", "int4_128", False), ("int4_128", "bias", False), ("int4_128", "int4_64+bias", True)],
)
def test_winners_do_not_cross_between_plain_and_int4_weights(tuned, asked, serves):
    shape, manner = "512x4096x4096", {"dtype": "bfloat16", "layout": "nt"}
    config = family_of("matmul", "wgmma").starts[0]
    store_winner("matmul", shape, "wgmma", config, db=DB, epilogue=tuned, **manner)
    _, problem = tunable_and_problem("matmul", shape, **manner, epilogue=asked)
    with Database(database_path(DB), create=False) as database:
        index = WinnerIndex(Results(database, with_shipped=False), "matmul", H100, Selection())
        assert len(Dispatcher(index, problem.kind).winners()) == serves
