"""The real templates, compiled and run. Seeded random shapes and configs."""

import itertools
import random
from dataclasses import replace
from importlib.util import find_spec

import pytest
from helpers import assert_all_pass, assert_sample_passes, family_of, measure, tunable_and_problem

from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces, narrow
from autotune.core.device import H100
from autotune.core.strides import Strides
from autotune.core.trial import Status

AWKWARD = [1, 2, 3, 7, 13, 31, 32, 36, 64, 67, 100, 132, 257]


@pytest.mark.parametrize("name", ["naive", "linear", "tiled", "register_tiled"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "bfloat16", "float16"])
def test_portable_matmul_on_random_shapes(session, name, dtype):
    rng = random.Random(name + dtype)
    for layout in rng.sample(["nn", "nt", "tn", "tt"], 2):
        _, problem = tunable_and_problem("matmul", rng.choices(AWKWARD, k=3), dtype, layout)
        assert_sample_passes(
            session, rng, family_of("matmul", name), problem, 1 if session.device.is_cpu else 3
        )


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "epilogue"),
    [
        ("1x200x1001", "float32", "nn", ""),
        ("3x37x1048", "bfloat16", "nt", "bias"),
        ("7x48x70", "int8", "tn", "beta"),
    ],
)
def test_few_rows(session, shape, dtype, layout, epilogue):
    _, problem = tunable_and_problem("matmul", shape, dtype, layout, 2, epilogue)
    assert_sample_passes(session, random.Random(0), family_of("matmul", "few_rows"), problem, 3)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(
    ("shape", "dtype", "batch", "epilogue", "aligned"),
    [("132x68x300", "float32", 1, "", 1), ("37x67x131", "int32", 2, "beta+bias", 0)],
)
@pytest.mark.parametrize("name", ["warp_tiled", "register_tiled"])
def test_thread_tiles_with_and_without_slices(
    session, name, layout, shape, dtype, batch, epilogue, aligned
):
    tunable, problem = tunable_and_problem("matmul", shape, dtype, layout, batch, epilogue)
    many_sms = replace(session.device, sm_count=H100.sm_count)
    loads = {"aligned": [aligned]} if name == "warp_tiled" else {"vector": [4 if aligned else 1]}
    for split_k in (0, 2):
        values = {**loads, "split_k": [split_k]}
        [space] = legal_spaces(narrow(tunable.families, [name], values), problem, many_sms)
        config = random.Random(f"{problem} {split_k}").choice(space.configs)
        assert_all_pass(session, tunable, problem, space.family, [config], many_sms)


@pytest.mark.parametrize(
    ("layout", "block_k", "stages", "split_k"),
    [("nn", 16, 3, 0), ("nt", 32, 2, 2), ("tn", 32, 5, 0), ("tt", 16, 4, 2)],
)
def test_the_interleaved_main_loop(session, layout, block_k, stages, split_k):
    """Only `mma` offers it, but `warp_tiled` can run it on the CPU device."""
    family = family_of("matmul", "warp_tiled")
    tiles = {"block_m": 32, "block_n": 64, "block_k": block_k, "thread_m": 4, "thread_n": 8}
    config = {**tiles, "stages": stages, "split_k": split_k, "aligned": 1, "interleave": 1}
    for shape in ("36x68x300", "4x8x36", "64x64x64"):
        tunable, problem = tunable_and_problem("matmul", shape, "float32", layout, 2)
        device = replace(session.device, sm_count=12)
        assert "TileCopier" in make_variant(family, problem, config, device).source
        assert_all_pass(session, tunable, problem, family, [config], device)
    strides = {"a": Strides(0, 72), "b": Strides(64 * 80 + 4, 80), "c": Strides(68, 140)}
    assert_all_pass(session, tunable, replace(problem, strides=strides), family, [config], device)


@pytest.mark.parametrize(("shape", "vector_a", "vector"), [("37x68x45", 1, 4), ("37x67x44", 4, 1)])
def test_only_the_unaligned_matrices_move_one_by_one(session, shape, vector_a, vector):
    tunable, problem = tunable_and_problem("matmul", shape)
    values = {"vector_a": [vector_a], "vector": [vector]}
    [family] = narrow(tunable.families, ["register_tiled"], values)
    assert_sample_passes(session, random.Random(0), family, problem, 1)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("vectorized", ["16x16", "304x560"]),
        ("packed", ["70x264", "136x33", "1x2"]),
        ("narrow", ["4112x3", "6x4112", "1001x32", "1x1"]),
    ],
)
def test_chunked_transposes(session, name, shapes, dtype):
    rng = random.Random(name + dtype)
    for shape, batch in zip(shapes, itertools.cycle([1, 3])):
        _, problem = tunable_and_problem("transpose", shape, dtype, batch=batch)
        assert_sample_passes(session, rng, family_of("transpose", name), problem, 1)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
def test_realigned_transposes_at_every_offset(session, dtype):
    rng, family = random.Random(dtype), family_of("transpose", "realigned")
    for extra in range(16):
        shape = (rng.choice([0, 112, 256]) + extra + 1, rng.choice([0, 128]) + 5 * extra % 16 + 1)
        tunable, problem = tunable_and_problem("transpose", shape, dtype, batch=3)
        unit = 1 + extra // 3 % 2
        threads = 128 * unit if dtype in ("int8", "bfloat16") else 64
        config = {"chunks_down": 8, "chunks_across": 4, "threads": threads, "unit": unit}
        assert_all_pass(session, tunable, problem, family, [config])


@pytest.mark.parametrize("name", ["naive", "tiled", "realigned"])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
def test_transpose_on_random_shapes(session, name, dtype):
    rng = random.Random(name + dtype)
    for _ in range(2):
        _, problem = tunable_and_problem("transpose", rng.choices(AWKWARD, k=2), dtype)
        assert_sample_passes(session, rng, family_of("transpose", name), problem, 2)


@pytest.mark.parametrize(("op", "shape"), [("matmul", "42x21x63"), ("transpose", "63x84")])
def test_odd_tiles_without_bounds_checks(session, op, shape):
    tunable, problem = tunable_and_problem(op, shape)
    [family] = narrow(
        tunable.families, ["tiled"], {"tile": [7, 21], "bounds_check": [0], "pad": [1]}
    )
    assert_sample_passes(session, random.Random(0), family, problem, 2)


@pytest.mark.parametrize(
    ("name", "dtype", "layout", "epilogue"),
    [
        ("naive", "float8_e4m3", "nt", "alpha+beta+bias+gelu"),
        ("naive", "float32", "tn", "gelu"),
        ("linear", "int8", "nt", "alpha+beta+bias+relu"),
        ("linear", "float16", "nn", ""),
        ("tiled", "tf32", "tt", "bias+relu"),
        ("register_tiled", "bfloat16", "nt", "beta+bias+gelu"),
        ("register_tiled", "int32", "nn", "alpha+relu"),
    ],
)
def test_batches_and_epilogues(session, name, dtype, layout, epilogue):
    _, problem = tunable_and_problem("matmul", "37x68x44", dtype, layout, 3, epilogue)
    assert_sample_passes(session, random.Random(name), family_of("matmul", name), problem, 1)


@pytest.mark.parametrize(
    ("op", "shape", "name", "config"),
    [
        ("matmul", "2x3x2", "naive", {"block_x": 4, "block_y": 1}),
        ("transpose", "2x3", "naive", {"block_x": 2, "block_y": 2}),
    ],
)
def test_a_batch_may_exceed_a_grids_second_dimension(session, op, shape, name, config):
    tunable, problem = tunable_and_problem(op, shape, batch=70_000)
    assert_all_pass(session, tunable, problem, family_of(op, name), [config])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize(
    ("op", "shape", "dtype", "layout", "peer"),
    [
        ("matmul", "72x200x136", "float32", "nn", "cublas"),
        ("matmul", "72x200x136", "bfloat16", "nt", "cublas"),
        ("matmul", "72x200x136", "float16", "tn", "cublas"),
        ("matmul", "72x200x136", "int32", "nn", "cupy" if find_spec("cupy") else None),
        ("transpose", "63x85", "int8", "nn", "copy"),
    ],
)
def test_finalists_are_timed_beside_their_baseline(session, op, shape, dtype, layout, peer):
    tunable, problem = tunable_and_problem(op, shape, dtype, layout)
    session.begin(tunable, problem, seed=0)
    family = family_of(op, "naive")
    variant = make_variant(family, problem, family.starts[0], session.device)
    assert measure(session, variant).status is Status.OK
    times = session.time_interleaved([variant], tune_peers=True)
    assert (times.tuned_peer_us or 0) <= (times.peer_us or 0)
    assert times.peer == peer
    assert (times.peer_us is None) == (peer is None)
