"""A variant that crashes or hangs costs one trial."""

import pytest
from helpers import handmade, measure, tunable_and_problem

from autotune.core.trial import Status
from autotune.device.session import DeviceSession

TRANSPOSE = """
__global__ void kernel(const int* in, int* out, int rows, int cols) {
  MISCHIEF
  out[threadIdx.x * rows + blockIdx.x] = in[blockIdx.x * cols + threadIdx.x];
}
"""


def transpose_with(mischief):
    return handmade(TRANSPOSE.replace("MISCHIEF", mischief), (5,), (7,), ("input", "output", 5, 7))


def test_a_session_outlives_crashes_and_hangs(device):
    expected = {
        "__trap();": Status.CRASHED,
        "while (*(volatile int*)in != 42) {}": Status.TIMEOUT,
        "no such thing;": Status.COMPILE_ERROR,
    }
    # Compiles first, so that the short timeout only meets the hang.
    with DeviceSession(device) as session:
        for mischief in ["", *expected]:
            session.compile(transpose_with(mischief)).exception()
    with DeviceSession(device, timeout=2 if device == "cpu" else 5) as session:
        session.begin(*tunable_and_problem("transpose", "5x7"), seed=0)
        for mischief, status in expected.items():
            trial = measure(session, transpose_with(mischief))
            assert (trial.status, trial.time_us) == (status, None)
            assert trial.message
            assert measure(session, transpose_with("")).status is Status.OK


@pytest.mark.parametrize("cols", [8, 7])
def test_aligned_vector_loads_pass_whatever_the_buffers_size(session, cols):
    """With 7 columns, a buffer that ends at the fence does not start on a 16-byte boundary."""
    load = "const int4 v = *(const int4*)in; if ((v.x ^ v.y ^ v.z ^ v.w) == 42) return;"
    source = TRANSPOSE.replace("MISCHIEF", load)
    session.begin(*tunable_and_problem("transpose", (5, cols)), seed=0)
    trial = measure(session, handmade(source, (5,), (cols,), ("input", "output", 5, cols)))
    assert trial.status is Status.OK, trial.message
