"""Built-in kernels at the edges of what a GPU can index."""

import pytest
from helpers import assert_all_pass, family_of, measure, tunable_and_problem

from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.trial import Status
from autotune.device.sanitizers import run_sanitizers
from autotune.search.search import Search


def assert_each_family_passes(session, op, shape, dtype, best_us=None):
    tunable, problem = tunable_and_problem(op, shape, dtype)
    session.begin(tunable, problem, seed=0)
    for space in legal_spaces(tunable.families, problem, session.device):
        starts = [start for start in space.family.starts if start in space.configs] or space.configs
        # The most blocks.
        config = min(starts, key=lambda start: (start.get("tile", 0), start.get("threads", 0)))
        variant = make_variant(space.family, problem, config, session.device)
        trial = measure(session, variant, best_us)
        assert trial.status is Status.OK, f"{space.family.name}: {trial.message}"


@pytest.mark.parametrize(
    ("op", "shape", "dtype"),
    [
        ("matmul", "1x1x1", "float32"),
        ("matmul", "1x127x131", "float32"),
        ("matmul", "131x1x127", "float32"),
        ("matmul", "127x131x1", "float32"),
        ("transpose", "1x1", "int8"),
        ("transpose", "2097153x2", "int8"),
        ("transpose", "2x2097153", "int8"),
    ],
)
def test_ones_primes_and_grids_past_65535(session, op, shape, dtype):
    # Against a best time that it cannot beat, a kernel is verified and then launched no more.
    is_slow = session.device.is_cpu and "2097153" in shape
    assert_each_family_passes(session, op, shape, dtype, best_us=1.0 if is_slow else None)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("few_rows", ("matmul", "3x264x520", "bfloat16")),
        ("register_tiled", ("matmul", "131x67x257", "float32")),
        ("warp_tiled", ("matmul", "132x68x260", "float32")),
        ("mma", ("matmul", "24x264x520", "bfloat16", "nn", 2, "bias")),
        ("mma", ("matmul", "131x67x257", "float64")),
        ("wgmma", ("matmul", "72x264x520", "bfloat16", "nn", 2, "beta+bias")),
        ("wgmma", ("matmul", "72x264x520", "tf32")),
        ("wgmma_one_tile", ("matmul", "72x264x2056", "bfloat16", "nt", 2, "bias")),
        ("wgmma_stream_k", ("matmul", "72x264x2056", "float16", "tn")),
        ("wgmma_split_k", ("matmul", "24x264x528", "float8_e4m3", "nt")),
        ("wgmma_repacked", ("matmul", "131x67x257", "int8", "nt")),
        ("wgmma_planes", ("matmul", "131x67x521", "float32x3")),
        ("wgmma_planes", ("matmul", "131x68x257", "int32")),
        ("vectorized", ("transpose", "144x272", "int8")),
        ("realigned", ("transpose", "131x257", "int8")),
        ("packed", ("transpose", "134x264", "int8")),
        ("tiled", ("transpose", "131x257", "int8")),
        ("naive", ("transpose", "131x257", "int8")),
        *((name, ("matmul", "37x67x45", "float32")) for name in ("naive", "linear", "tiled")),
        ("narrow", ("transpose", "1008x3", "bfloat16")),
    ],
)
def test_each_family_is_clean_under_compute_sanitizer(session, name, problem):
    if session.device.arch != "sm_90" and name.startswith("wgmma"):
        pytest.skip("needs a Hopper GPU")
    tunable, problem = tunable_and_problem(*problem)
    spaces = legal_spaces([family_of(problem.op, name)], problem, session.device)
    family, config = Search(spaces, "tpe", seed=0).ask()
    assert_all_pass(session, tunable, problem, family, [config])
    assert run_sanitizers(session, make_variant(family, problem, config, session.device)) == []


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_past_two_to_the_31_elements(session):
    if session.device.memory_bytes < 64 * 2**30:
        pytest.skip("needs 64 GiB of GPU memory")
    assert_each_family_passes(session, "transpose", "46341x46341", "float32")
    for shape in (
        "46344x46344x8",
        "46344x8x46344",
        "8x46344x46344",
        "8388616x8x8",
        "46341x46343x9",
        "46341x9x46343",
    ):
        assert_each_family_passes(session, "matmul", shape, "bfloat16")
    assert_each_family_passes(session, "matmul", "46344x8x46344", "int32")
    for shape in ("65552x65552", "1431655776x3"):
        assert_each_family_passes(session, "transpose", shape, "int8")
