"""The block scheduler is one for the whole process, however many runners and threads use it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import handmade

from autotune.backends.base import FaultError
from autotune.backends.cpu.compiler import HostCompiler
from autotune.backends.cpu.runner import CpuRunner
from autotune.backends.launching import Program

BLOCKS, THREADS = 200, 64
REVERSE = """
__global__ void kernel(int* out, int* witness) {
  __shared__ int staged[64];
  staged[threadIdx.x] = blockIdx.x * 64 + threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 40) *witness = 1;
  __syncthreads();
  out[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x];
}
"""
REVERSED = np.arange(BLOCKS * THREADS).reshape(BLOCKS, THREADS)[:, ::-1].ravel().tolist()


@pytest.fixture(scope="module")
def reverse():
    variant = handmade(REVERSE, (BLOCKS,), (THREADS,), ("out", "witness"))
    binary = HostCompiler.find().compile(variant.source, variant.plan.entries)

    def run(runner, witness=None):
        out, spare = runner.allocate(4 * len(REVERSED)), runner.allocate(4)
        addresses = {"out": out.address, "witness": spare.address if witness is None else witness}
        Program(runner, variant.plan, binary).bind(addresses, {})()
        return np.frombuffer(runner.download(out.address, 4 * len(REVERSED)), np.int32).tolist()

    return run


def test_a_second_runner_has_working_barriers(reverse):
    first, second = CpuRunner(), CpuRunner()
    assert reverse(second) == REVERSED
    assert reverse(first) == REVERSED


def test_threads_take_turns(reverse):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: reverse(CpuRunner()), range(16)))
    assert results == [REVERSED] * 16


def test_a_fault_between_barriers_does_not_spoil_the_next_launch(reverse):
    runner = CpuRunner()
    with pytest.raises(FaultError, match="SIGSEGV"):
        reverse(runner, witness=0)
    assert reverse(runner) == REVERSED
