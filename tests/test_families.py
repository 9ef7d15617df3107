"""The real templates, compiled and run. Seeded random shapes and configs."""

import itertools
import random

import pytest
from helpers import family_of, measure, subject_and_problem

from autotune.catalog import load_subject
from autotune.model.trial import Status
from autotune.rendering import make_variant
from autotune.space import legal_spaces, narrow

AWKWARD = [1, 2, 3, 7, 13, 31, 32, 36, 64, 67, 100, 132, 257]


def assert_all_pass(lab, subject, problem, family, configs):
    lab.begin(subject, problem, seed=0)
    variants = [make_variant(family, problem, config, lab.device) for config in configs]
    binaries = [lab.compile(variant) for variant in variants]
    for variant, binary in zip(variants, binaries, strict=True):
        trial = lab.measure(variant, binary, best_us=None)
        assert trial.status is Status.OK, f"{problem} {variant.config}: {trial.message}"
        assert trial.time_us > 0


def assert_sample_passes(lab, rng, family, problem, count):
    [space] = legal_spaces([family], problem, lab.device)
    sample = rng.sample(space.configs, min(count, len(space.configs)))
    assert_all_pass(lab, load_subject(problem.op), problem, family, sample)


@pytest.mark.parametrize("name", ["naive", "linear", "tiled", "register_tiled"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "bfloat16", "float16"])
def test_portable_matmul_on_random_shapes(lab, name, dtype):
    rng = random.Random(name + dtype)
    for layout in rng.sample(["nn", "nt", "tn", "tt"], 2):
        _, problem = subject_and_problem("matmul", rng.choices(AWKWARD, k=3), dtype, layout)
        assert_sample_passes(
            lab, rng, family_of("matmul", name), problem, 1 if lab.device.is_cpu else 3
        )


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_vector_loads_on_partial_tiles(lab, layout):
    subject, problem = subject_and_problem("matmul", "132x68x44", layout=layout)
    [family] = narrow(subject.families, ["register_tiled"], {"vector": [4]})
    assert_sample_passes(lab, random.Random(layout), family, problem, 2)


@pytest.mark.parametrize("name", ["naive", "tiled"])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
def test_transpose_on_random_shapes(lab, name, dtype):
    rng = random.Random(name + dtype)
    for _ in range(2):
        _, problem = subject_and_problem("transpose", rng.choices(AWKWARD, k=2), dtype)
        assert_sample_passes(lab, rng, family_of("transpose", name), problem, 2)


@pytest.mark.parametrize(("op", "shape"), [("matmul", "42x21x63"), ("transpose", "63x84")])
def test_odd_tiles_without_bounds_checks(lab, op, shape):
    subject, problem = subject_and_problem(op, shape)
    [family] = narrow(
        subject.families, ["tiled"], {"tile": [7, 21], "bounds_check": [0], "pad": [1]}
    )
    assert_sample_passes(lab, random.Random(0), family, problem, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mma", ["8x8x8", "200x136x72", "1032x520x1544"]),
        ("wgmma", ["8x8x8", "200x136x72", "2312x4104x520", "64x64x65536"]),
        ("wgmma_split_k", ["8x8x72", "200x136x1000", "16x1032x4104", "64x64x65536"]),
        ("wgmma_repacked", ["1x1x1", "131x67x257", "2311x1032x521", "136x1031x72"]),
    ],
)
def test_tensor_cores(lab, name, shapes, layout):
    if lab.device.arch != "sm_90" and name != "mma":
        pytest.skip("needs a Hopper GPU")
    rng = random.Random(name + layout)
    for shape, dtype in zip(shapes, itertools.cycle(["bfloat16", "float16"])):
        _, problem = subject_and_problem("matmul", shape, dtype, layout)
        assert_sample_passes(lab, rng, family_of("matmul", name), problem, 6)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize(
    ("op", "shape", "dtype", "layout", "peer"),
    [
        ("matmul", "72x200x136", "float32", "nn", "cublas"),
        ("matmul", "72x200x136", "bfloat16", "nt", "cublas"),
        ("matmul", "72x200x136", "float16", "tn", "cublas"),
        ("matmul", "72x200x136", "int32", "nn", None),
        ("transpose", "63x85", "int8", "nn", "copy"),
    ],
)
def test_finalists_race_their_baseline(lab, op, shape, dtype, layout, peer):
    subject, problem = subject_and_problem(op, shape, dtype, layout)
    lab.begin(subject, problem, seed=0)
    family = family_of(op, "naive")
    variant = make_variant(family, problem, family.starts[0], lab.device)
    assert measure(lab, variant).status is Status.OK
    race = lab.race([variant], tune_peers=True)
    assert (race.tuned_peer_us or 0) <= (race.peer_us or 0)
    assert race.peer == peer
    assert (race.peer_us is None) == (peer is None)
