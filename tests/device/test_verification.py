"""What verification must reject, and what it must let through."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import built_in_variant, family_of, handmade, measure, tunable_and_problem

from autotune.codegen.source import make_variant
from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.core.input_cases import InputCase, Pattern
from autotune.core.operation import Tensor
from autotune.core.tolerance import Tolerance
from autotune.core.trial import Status
from autotune.device.backends import find_toolchains
from autotune.device.cpu.runner import CpuRunner
from autotune.device.measurement import inspector
from autotune.device.measurement.datasets import Datasets
from autotune.device.program import Program

MATMUL = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
using T = ELEMENT;
__device__ float tf32(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFF); }
__global__ void kernel(T* a, T* b, T* c, int m, int n, int k) {
  const int row = blockIdx.x, col = threadIdx.x;
  const auto term = [&](int i) { return SUM(a[row * k + i]) * SUM(b[i * n + col]); };
  SUM sum = 0;
  BODY
  c[row * n + col] = T(sum);
}
"""
IN_ORDER = "for (int i = 0; i < k; ++i) sum += term(i);"

NORMAL = InputCase("", Pattern.NORMAL, Tolerance(1))


def run_matmul(session, shape, body, dtype="float32"):
    tunable, problem = tunable_and_problem("matmul", shape, dtype)
    source = MATMUL.replace("ELEMENT", problem.dtype.ctype).replace("BODY", body)
    source = source.replace("SUM", "float" if problem.dtype.is_float else "unsigned")
    session.begin(tunable, problem, seed=0)
    m, n, k = problem.shape
    return measure(session, handmade(source, (m,), (n,), ("a", "b", "c", m, n, k)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32"])
def test_one_dropped_term_in_65536_fails(session, dtype):
    body = "for (int i = 0; i < k; ++i) if (i != 40000) sum += term(i);"
    assert run_matmul(session, "4x4x65536", body, dtype).status is Status.WRONG_RESULT


@pytest.mark.parametrize("k", [1, 64, 4096, 65536])
def test_tf32_arithmetic_fails_as_float32(session, k):
    body = "for (int i = 0; i < k; ++i) sum += tf32(a[row * k + i]) * tf32(b[i * n + col]);"
    trial = run_matmul(session, (4, 4, k), body)
    assert trial.status is Status.WRONG_RESULT
    assert "normal random inputs" in trial.message


def test_adding_up_in_16_bits_fails(session):
    body = "for (int i = 0; i < k; ++i) sum = float(T(sum + term(i)));"
    assert run_matmul(session, "8x8x512", body, "float16").status is Status.WRONG_RESULT


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "body",
    [
        IN_ORDER,
        "for (int i = k - 1; i >= 0; --i) sum += term(i);",
        """for (int lane = 0; lane < 7; ++lane) {
             float part = 0;
             for (int i = lane; i < k; i += 7) part += term(i);
             sum += part;
           }""",
    ],
    ids=["forwards", "backwards", "split"],
)
def test_any_order_of_summation_passes(session, body, dtype):
    trial = run_matmul(session, "4x4x65536", body, dtype)
    assert trial.status is Status.OK, trial.message
    assert 0 <= trial.error <= 1


def test_one_nan_fails_and_is_named(session):
    body = IN_ORDER + "if (row == 2 && col == 3) sum = __uint_as_float(0x7FC00000);"
    trial = run_matmul(session, "5x6x1", body)
    assert trial.status is Status.WRONG_RESULT
    assert re.match(r"c\[2, 3\] is nan .*, expected -?1; 1 of 30 elements differ", trial.message)


def test_int32_wraps_around_exactly(session):
    assert run_matmul(session, "5x6x7", IN_ORDER, "int32").status is Status.OK
    through_double = """double exact = 0;
        for (int i = 0; i < k; ++i) exact += double(a[row * k + i]) * b[i * n + col];
        sum = (long long)fmod(exact, 4294967296.0);"""
    assert run_matmul(session, "5x6x7", through_double, "int32").status is Status.WRONG_RESULT


def test_a_transpose_must_keep_every_bit(session):
    """Going through double changes nothing but signalling NaNs."""
    source = """__global__ void kernel(const float* in, float* out, int rows, int cols) {
        volatile double value = in[blockIdx.x * cols + threadIdx.x];
        out[threadIdx.x * rows + blockIdx.x] = value;
    }"""
    session.begin(*tunable_and_problem("transpose", "100x200"), seed=0)
    trial = measure(session, handmade(source, (100,), (200,), ("input", "output", 100, 200)))
    assert trial.status is Status.WRONG_RESULT


@pytest.fixture(scope="module")
def tools():
    runner = CpuRunner()
    binary = find_toolchains(runner.device)[0].compile(
        inspector.SOURCE.read_text(), inspector.ENTRIES
    )
    return inspector.Inspector(runner, binary)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "manner", "old", "new"),
    [
        ("matmul", "300x70x33", "bfloat16", ["nt"], "first < k", "first < k - 1"),
        ("matmul", "70x65x20", "int32", ["tn"], "row >= end_row ||", "row >= m - 1 ||"),
        ("matmul", "3x5x7", "float64", ["nn", 300, "beta+gelu"], "b_item * in.width * k +", ""),
        ("matmul", "9x8x7", "float8_e4m3", ["nt", 1, "alpha+bias"], "bias[col]", "bias[0]"),
        ("matmul", "9x8x7", "int8", ["nt", 1, "alpha+beta+bias+relu"], "Signed(x)", "x"),
        # A sample's rows and columns no longer line up with the blocks and the offsets.
        (
            "matmul",
            "2x900x130",
            "fp8",
            ["nt", 1, "weights_2_1+blockwise"],
            "col / 128",
            "col / 129",
        ),
        (
            "matmul",
            "2x600x64",
            "fp16",
            ["nt", 1, "int4_32+zero_points+swiglu"],
            "? 4 : 0",
            "? 0 : 4",
        ),
        (
            "grouped_matmul",
            "300x3x4",
            "fp8",
            ["nt", 3, "blockwise+bias"],
            "start = end",
            "start = 0",
        ),
        ("transpose", "300x70", "float32", ["nn", 2], "index < batch", "index + 1 < batch"),
    ],
)
def test_the_reference_kernel_is_held_to_numpy(tools, op, shape, dtype, manner, old, new):
    tunable, problem = tunable_and_problem(op, shape, dtype, *manner)
    device = tools.runner.device

    def datasets_from(variant):
        binary = find_toolchains(device)[0].compile(variant.source, variant.plan.entries)
        program = Program(tools.runner, variant.plan, binary)
        datasets = Datasets(tools, tunable.operation, problem, program, seed=0)
        datasets.for_each_edge_case(lambda dataset: None)
        return datasets.ordinary

    reference = make_variant(tunable.operation.reference_kernel, problem, {}, device)
    assert datasets_from(reference)
    with pytest.raises(AutotuneError, match="disagrees with NumPy"):
        datasets_from(replace(reference, source=reference.source.replace(old, new)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_test_data_is_standard_normal_and_rounded_as_numpy_rounds(tools, dtype):
    def normals(name):
        tensor = Tensor("x", (100_000,), DTYPES[name])
        region = tools.runner.allocate(tensor.nbytes)
        tools.fill(region.address, tensor, NORMAL, seed=7)
        return tools.read(region.address, tensor.dtype, tensor.count)

    exact, rounded = normals("float64"), normals(dtype)
    assert abs(exact.mean()) < 0.02
    assert abs(exact.std() - 1) < 0.02
    # ml_dtypes rounds by way of float32, which is off by one place once in a while.
    assert np.count_nonzero(rounded != exact.astype(rounded.dtype)) <= 3 * (dtype == "bfloat16")


def test_float8_on_the_cpu_has_numpys_values(tools):
    tensor = Tensor("x", (100_000,), DTYPES["float8_e4m3"])
    exact = Tensor("x", tensor.shape, DTYPES["float64"])
    got, want = (tools.runner.allocate(exact.nbytes) for _ in range(2))
    tools.fill(got.address, tensor, NORMAL, seed=7)
    tools.fill(want.address, exact, NORMAL, seed=7)
    rounded = tools.read(want.address, exact.dtype, exact.count).astype(tensor.dtype.numpy)
    assert tools.read(got.address, tensor.dtype, tensor.count).tobytes() == rounded.tobytes()


def run_edited(session, dtype, shape, edit, layout="nt", batch=1, epilogue=""):
    """The naive kernel, with one piece of its source replaced."""
    tunable, problem = tunable_and_problem("matmul", shape, dtype, layout, batch, epilogue)
    family = family_of("matmul", "naive")
    variant = make_variant(family, problem, family.starts[0], session.device)
    assert edit[0] in variant.source
    session.begin(tunable, problem, seed=0)
    return measure(session, replace(variant, source=variant.source.replace(*edit)))


KEEPING = "__uint_as_float(__float_as_uint(x) & ~0u << {})"


@pytest.mark.parametrize("k", [8, 4096])
@pytest.mark.parametrize(("dropped", "status"), [(13, Status.OK), (16, Status.WRONG_RESULT)])
def test_tf32_may_truncate_its_inputs_but_not_to_bfloat16(session, k, dropped, status):
    cut = f"const auto Accumulator = [](float x) {{ return {KEEPING.format(dropped)}; }};"
    trial = run_edited(
        session, "tf32", (48, 48, k), ("Accumulator acc = 0;", f"float acc = 0; {cut}")
    )
    assert trial.status is status, trial.message


@pytest.mark.parametrize(("run", "status"), [(128, Status.OK), (16384, Status.WRONG_RESULT)])
def test_float8_must_move_its_sums_into_float32(session, run, status):
    """Tensor cores keep 14 bits of a sum, and cut the rest off after every 32 terms."""
    flush = f"""Accumulator acc = 0, total = 0;
        const auto more = [&](int i) {{
          const float x = acc;
          if (i % 32 == 0) acc = {KEEPING.format(10)};
          if (i % {run} == 0) total += acc, acc = 0;
          if (i == k) acc = total;
          return i < k;
        }};
        for (int i = 0; more(i); ++i)"""
    edit = ("Accumulator acc = 0;\n  for (int i = 0; i < k; ++i)", flush)
    trial = run_edited(session, "float8_e4m3", "24x24x16384", edit)
    assert trial.status is status, trial.message


@pytest.mark.parametrize(
    ("dtype", "epilogue", "edit"),
    [
        ("float8_e4m3", "", ("*to.a_scale * *to.b_scale", "*to.a_scale")),
        ("bfloat16", "bias", ("to.bias + place.col", "to.bias")),
        ("float32", "alpha", ("Accumulator(to.alpha)", "int(to.alpha)")),
        ("int32", "alpha+beta", ("Accumulator(to.beta)", "Accumulator(1 - to.alpha)")),
        ("float32", "gelu", ("x = gelu(x)", "x = x * (1 + erff(x * 0.70710678f)) / 2")),
        ("bfloat16", "gelu", ("i < k;", "i < k - 1;")),
        ("int8", "", ("b += b_strides.offset(coord.item);", "")),
    ],
)
def test_each_part_of_a_batch_and_an_epilogue_is_checked(session, dtype, epilogue, edit):
    trial = run_edited(session, dtype, "9x10x300", edit, batch=2, epilogue=epilogue)
    assert trial.status is Status.WRONG_RESULT


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("wrong", ["row == 0", "row == 1", "row == 2", "row == 3"])
def test_relu_hides_no_element(session, dtype, wrong):
    edit = ("i < k;", f"i < k - ({wrong} && col == row);")
    trial = run_edited(session, dtype, "4x4x9", edit, epilogue="bias+relu")
    assert trial.status is Status.WRONG_RESULT


def test_c_is_not_read_if_beta_is_zero(session):
    variant = built_in_variant("matmul", "5x6x7", "linear", {"block": 64}, epilogue="beta")
    [launch] = variant.plan.steps
    launch = replace(launch, args=("a", "b", ("c", 0.0), *launch.args[3:]))
    session.begin(*tunable_and_problem("matmul", "5x6x7"), seed=0)  # Here C starts out as NaN.
    trial = measure(session, replace(variant, plan=replace(variant.plan, steps=[launch])))
    assert trial.status is Status.OK, trial.message
