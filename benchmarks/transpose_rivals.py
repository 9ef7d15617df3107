"""Times the stored transpose winners in turns with PyTorch and with cuBLAS's geam, as a CSV.

    python benchmarks/transpose_rivals.py [DATABASE] > results/transpose-rivals-h100.csv

It needs a GPU and PyTorch.
"""

import ctypes
import sys
from ctypes import byref, c_double, c_float, c_void_p
from functools import partial

import numpy as np
import pandas as pd
import torch
from cuda.pathfinder import load_nvidia_dynamic_lib
from pycuda.driver import Context

import autotune
from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.device.backends import find_toolchains, open_runner
from autotune.device.compile_pool import CompilePool
from autotune.device.measurement.arena import count_sets
from autotune.device.measurement.timer import without_drift
from autotune.device.program import Program

ROUNDS, LEAST_LAUNCHES, COMPILE_SECONDS = 10, 8, 60
GEAM = {"float32": ("cublasSgeam", c_float), "float64": ("cublasDgeam", c_double)}
TRANSPOSED = 1


class Rivals:
    def __init__(self):
        self.runner = open_runner("cuda:0")
        self.pool = CompilePool(find_toolchains(self.runner.device))
        self.tunable = load_tunable("transpose")
        self.cublas, self.handle = (
            ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path),
            c_void_p(),
        )
        assert self.cublas.cublasCreate_v2(byref(self.handle)) == 0
        assert self.cublas.cublasSetStream_v2(self.handle, c_void_p(self.runner.stream_handle)) == 0
        torch.cuda.set_stream(torch.cuda.ExternalStream(self.runner.stream_handle))

    def geam(self, dtype, source, target):
        name, number = GEAM[dtype]
        rows, cols = source.shape
        a, c = c_void_p(source.data_ptr()), c_void_p(target.data_ptr())
        factors = (byref(number(1)), a, cols, byref(number(0)), a, cols)
        function = getattr(self.cublas, name)
        assert function(self.handle, TRANSPOSED, TRANSPOSED, rows, cols, *factors, c, rows) == 0

    def time_in_turns(self, winner):
        operation, device, dtype = self.tunable.operation, self.runner.device, winner["dtype"]
        problem = operation.problem(winner["shape"], dtype)
        [family] = (family for family in self.tunable.families if family.name == winner["family"])
        variant = make_variant(family, problem, winner["config"], device)
        binary = self.pool.submit(variant.source, variant.plan.entries, COMPILE_SECONDS).result()
        program = Program(self.runner, variant.plan, binary)

        def ours(source, target):
            program.bind({"input": source.data_ptr(), "output": target.data_ptr()}, {})()

        launchables = {"time_us": ours, "torch_us": lambda source, target: target.copy_(source.T)}
        if dtype in GEAM:
            launchables["geam_us"] = partial(self.geam, dtype)
        sources = [
            (40 * torch.randn(problem.shape, device="cuda")).to(getattr(torch, dtype))
            for _ in range(count_sets(operation, problem, device))
        ]
        pairs = [(source, source.new_empty(source.T.shape)) for source in sources]
        pairs *= autotune.cdiv(LEAST_LAUNCHES, len(pairs))
        graphs = []
        for name, launch in launchables.items():
            source, target = pairs[0]
            launch(source, target.zero_())
            assert torch.equal(target, source.T), name
            graphs.append(self.runner.record(lambda f=launch: [f(*pair) for pair in pairs]))

        times = self.runner.time(graphs * (ROUNDS + 1))[len(graphs) :]
        timings = without_drift(np.reshape(times, (ROUNDS, -1)) / len(pairs))
        row = {"rows": problem.shape[0], "cols": problem.shape[1], "dtype": dtype}
        return row | {name: t.time_us for name, t in zip(launchables, timings, strict=True)}


if __name__ == "__main__":
    rivals = Rivals()
    db = sys.argv[1] if len(sys.argv) > 1 else None
    winners = autotune.query("transpose", batch=1, gpu=rivals.runner.device.name, db=db)
    table = pd.DataFrame(map(rivals.time_in_turns, winners.to_dict("records")))
    table.to_csv(sys.stdout, index=False, float_format="%.6g")
    rivals.pool.close()
    Context.pop()  # PyCUDA aborts at exit while a context is current.
