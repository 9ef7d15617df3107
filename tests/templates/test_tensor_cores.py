"""The tensor-core families, run on a GPU. Seeded random configs."""

import random
from dataclasses import replace

import pytest
from helpers import (
    assert_all_pass,
    assert_sample_passes,
    family_of,
    store_winner,
    tunable_and_problem,
)

import autotune
from autotune.codegen.space import narrow

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device", ["cuda:0"], indirect=True)]

SHAPES = {
    "mma": ["16x16x16", "208x144x80", "1040x528x1552"],
    "wgmma": ["16x16x16", "208x144x80", "2320x4112x528"],
    "wgmma_one_tile": ["16x16x16", "208x144x1008", "1320x1104x528"],
    "wgmma_stream_k": ["16x16x16", "208x144x1008", "2320x4112x528"],
    "wgmma_split_k": ["16x16x144", "208x144x1008", "64x64x65536"],
    "wgmma_repacked": ["1x1x1", "131x67x257", "2311x1040x521", "144x1031x80"],
}
TYPES = [
    *[("bfloat16", "nn"), ("bfloat16", "tt"), ("float16", "nt"), ("float16", "tn")],
    *[("tf32", "nn"), ("tf32", "nt"), ("tf32", "tt"), ("float8_e4m3", "nt"), ("int8", "nt")],
]


def check(session, name, shape, *manner, count):
    if session.device.arch != "sm_90" and name != "mma":
        pytest.skip("needs a Hopper GPU")
    _, problem = tunable_and_problem("matmul", shape, *manner)
    if (name, problem.dtype.name) == ("wgmma_stream_k", "tf32"):  # It has no other layout.
        problem = replace(problem, layout="nt")
    rng = random.Random(f"{name} {problem}")
    assert_sample_passes(session, rng, family_of("matmul", name), problem, count)


@pytest.mark.parametrize(("dtype", "layout"), TYPES)
@pytest.mark.parametrize("name", SHAPES)
def test_every_type_and_layout(session, name, dtype, layout):
    for shape in SHAPES[name]:
        check(session, name, shape, dtype, layout, count=2)


@pytest.mark.parametrize(
    ("dtype", "layout", "epilogue"),
    [
        ("bfloat16", "nn", "alpha+beta+bias+gelu"),
        ("tf32", "nn", "beta+bias+relu"),
        ("float8_e4m3", "nt", "bias+gelu"),
        ("int8", "nt", "alpha+beta+bias+relu"),
    ],
)
@pytest.mark.parametrize("name", SHAPES)
def test_batches_and_epilogues(session, name, dtype, layout, epilogue):
    check(session, name, SHAPES[name][1], dtype, layout, 3, epilogue, count=3)


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(("layout", "epilogue"), [("nt", ""), ("tn", "bias"), ("nt", "beta")])
def test_tiles_that_overlap_at_the_edge_or_exceed_the_matrix(session, cluster, layout, epilogue):
    if session.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    rng = random.Random(cluster)
    for name in ("wgmma", "wgmma_one_tile", "wgmma_stream_k", "wgmma_split_k"):
        [family] = narrow([family_of("matmul", name)], [name], {"cluster": [cluster]})
        for shape in ("24x264x200", "264x24x200", "136x72x136"):
            _, problem = tunable_and_problem("matmul", shape, "bfloat16", layout, 2, epilogue)
            assert_sample_passes(session, rng, family, problem, 2)


@pytest.mark.parametrize(
    ("name", "shape"), [("mma", "8x16x8"), ("wgmma", "8x16x8"), ("wgmma_repacked", "3x5x7")]
)
def test_a_batch_may_exceed_a_grids_second_dimension(session, name, shape):
    check(session, name, shape, "bfloat16", "nn", 70_000, count=1)


@pytest.mark.parametrize("layout", ["nn", "tn"])
def test_mma_takes_unaligned_32_bit_rows(session, layout):
    check(session, "mma", "131x67x257", "tf32", layout, count=4)


@pytest.mark.parametrize(("dtype", "layout"), [*TYPES, ("float64", "nn"), ("float64", "tt")])
def test_interleaved_mma(session, dtype, layout):
    [family] = narrow([family_of("matmul", "mma")], ["mma"], {"interleave": [1]})
    for shape in SHAPES["mma"]:
        _, problem = tunable_and_problem("matmul", shape, dtype, layout, 2)
        assert_sample_passes(session, random.Random(str(problem)), family, problem, 2)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_mma_takes_float64(session, layout):
    check(session, "mma", "208x144x1008", "float64", layout, count=3)
    check(session, "mma", "131x67x257", "float64", layout, 2, "beta+bias+gelu", count=2)


@pytest.mark.parametrize(
    ("dtype", "layout", "epilogue"),
    [
        *[("float32x3", "nn", "bias+gelu"), ("float32x3", "tt", "beta"), ("tf32", "tn", "bias")],
        *[("int32", "nt", "alpha+beta+bias+relu"), ("int32", "tn", "bias")],
        *[("float8_e4m3", "nn", "relu"), ("int8", "tt", "alpha")],
    ],
)
def test_planes(session, dtype, layout, epilogue):
    check(session, "wgmma_planes", "2320x2064x520", dtype, layout, count=2)
    check(session, "wgmma_planes", "131x67x1001", dtype, layout, 3, epilogue, count=2)


@pytest.mark.parametrize("shape", ["700x904x72", "1400x448x72", "64x200x72"])
def test_compact_bands_cover_every_tile(session, shape):
    """Down and across with a narrower last band, and a single band."""
    if session.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    tunable, problem = tunable_and_problem("matmul", shape, "bfloat16", "nt", 2)
    family = family_of("matmul", "wgmma_one_tile")
    config = {**family.starts[0], "block_m": 64, "block_n": 64, "consumers": 1, "compact": 1}
    assert_all_pass(session, tunable, problem, family, [config])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("wgmma_one_tile", {"block_m": 40, "block_n": 64, "consumers": 1, "cluster_k": 3}),
        ("wgmma_one_tile", {"block_m": 128, "block_n": 80, "cluster_k": 8}),
        ("wgmma_stream_k", {}),
        ("wgmma_stream_k", {"block_m": 64, "block_n": 64, "ping_pong": 1, "cluster": 2}),
    ],
)
def test_slices_add_up_to_the_same_bits_every_time(session, name, changes):
    """The shape makes tiles overlap at both edges, and another stream upsets the timing."""
    torch = pytest.importorskip("torch")
    if session.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    config, manner = {**family_of("matmul", name).starts[0], **changes}, {"db": "t.db"}
    kind = {"dtype": "bfloat16", "layout": "nt"}
    store_winner("matmul", "200x296x16384", name, config, session.device, **kind, **manner)
    a, b = (torch.randn(rows, 16384, device="cuda").bfloat16() for rows in (200, 296))
    first, other_stream = autotune.matmul(a, b.t(), **manner), torch.cuda.Stream()
    assert torch.allclose(first.double(), a.double() @ b.double().t(), rtol=2**-7, atol=0.02)
    for _ in range(200):
        with torch.cuda.stream(other_stream):
            beside = autotune.matmul(a, b.t(), **manner)
        again = autotune.matmul(a, b.t(), **manner)
        torch.cuda.synchronize()
        assert torch.equal(again, first)
        assert torch.equal(beside, first)
