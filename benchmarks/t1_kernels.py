"""benchmark_hub's kernels, tuned by autotune and by Kernel Tuner for the same time, then raced.

python benchmarks/t1_kernels.py benchmark_hub/kernels > results/against-kernel-tuner-h100.csv
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

KERNELS = ("convolution", "hotspot", "gemm")
# The best in Kernel Tuner's simulation mode, on the hub's convolution and GEMM timings.
STRATEGY = "adaptive_tabu_greywolf"
# "CUDA" is the nvcuda back end; only under this name do its loop_unroll_factors become constants.
# It compiles as fast as CuPy's, which spends part of its time limit on loading libraries.
BACK_ENDS = ("CUDA", "cupy")
CACHES = ("AUTOTUNE_CACHE", "AUTOTUNE_DB", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR")
GEMM_SIZE, ROUNDS, LAUNCHES = 4096, 15, 5


def note(*words):
    print(*words, file=sys.stderr, flush=True)


def corrected_gemm(hub, folder):
    """The hub's JSON describes hotspot's launch. This is the one that its gemm_milo.py tunes."""
    parts = ["cl_to_cuda.h", "common.opencl", *(f"xgemm_part{i}.opencl" for i in range(1, 5))]
    source = folder / "gemm.cu"
    source.write_text("".join(f'#include "{hub / "gemm_milo" / part}"\n' for part in parts))

    def scalar(name, dtype, value):
        return {"Name": name, "Type": dtype, "MemoryType": "Scalar", "FillValue": value}

    matrix = {"Type": "float", "MemoryType": "Vector", "Size": GEMM_SIZE**2}
    read = matrix | {"AccessType": "ReadOnly", "FillType": "Random", "FillValue": 1.0}
    written = matrix | {"AccessType": "ReadWrite", "FillType": "Constant", "FillValue": 0.0}
    return {
        "BenchmarkName": "gemm",
        "Language": "CUDA",
        "KernelFile": str(source),
        "ProblemSize": [GEMM_SIZE, GEMM_SIZE],  # A third size would become the grid's depth.
        "LocalSize": {"X": "MDIMC", "Y": "NDIMC", "Z": "1"},
        "GlobalSizeType": "CUDA",
        "GlobalSize": {"X": f"{GEMM_SIZE} // MWG", "Y": f"{GEMM_SIZE} // NWG", "Z": "1"},
        "Arguments": [
            *(scalar(f"kSize{axis}", "int32", GEMM_SIZE) for axis in "MNK"),
            *(scalar(name, "float", 1.0) for name in ("arg_alpha", "arg_beta")),
            *(read | {"Name": name} for name in ("agm", "bgm")),
            written | {"Name": "cgm", "Output": 1},
            *(scalar(name, "int32", 0) for name in ("b_offset", "c_offset")),
        ],
    }


def t1_files(kernel, hub, folder):
    """autotune's file, and the one for Kernel Tuner and the race."""
    original, copy = hub / f"{kernel}_milo.json", folder / f"{kernel}.json"
    problem = json.loads(original.read_text())
    launch = problem["KernelSpecification"]
    launch["KernelFile"] = str(hub / launch["KernelFile"])
    if kernel == "gemm":
        launch |= corrected_gemm(hub, folder)
    if kernel == "hotspot":
        # The kernel reads `temp` as far as `power`, past its Size. autotune notices that itself.
        power, temp = launch["Arguments"][:2]
        temp["Size"] = power["Size"]
    copy.write_text(json.dumps(problem))
    return copy if kernel == "gemm" else original, copy


def read_with_kernel_tuner(path):
    """The keywords of `tune_kernel` for a T1 file, and the index of its output argument."""
    sys.modules["torch"] = None  # Optional to Kernel Tuner, and seconds to import.
    from kernel_tuner import interface

    del sys.modules["torch"]
    # Its reader goes straight on to tune, without the file's LocalSize and CompilerOptions.
    with mock.patch.object(interface, "tune_kernel", return_value=(None, None)) as tune:
        interface.tune_kernel_T1(Path(path), output_T4=False, device=0, strategy=STRATEGY)
    names = ("kernel_name", "kernel_source", "problem_size", "arguments", "tune_params")
    launch = json.loads(Path(path).read_text())["KernelSpecification"]
    call = dict(zip(names, tune.call_args.args, strict=True)) | tune.call_args.kwargs
    call["block_size_names"] = [launch["LocalSize"]["X"], launch["LocalSize"]["Y"]]
    call["compiler_options"] = launch["CompilerOptions"]
    return call, next(i for i, each in enumerate(launch["Arguments"]) if each.get("Output"))


class UntilTimeIsUp:
    """One of Kernel Tuner's strategies, restarted if it stops early. Its timings stay cached."""

    def __init__(self, tune_once):
        self.tune_once = tune_once

    def tune(self, space, runner, options):
        from kernel_tuner.util import StopCriterionReached

        options.budget.max_fevals = None  # Only time ends the search. This cap counts revisits.
        with contextlib.suppress(StopCriterionReached):  # Time ran out on a restart's first config.
            while not options.budget.is_done():
                self.tune_once(space, runner, options)
        return list(options.cache.values())  # Each config that it tried, once.


def tune_with_kernel_tuner(path, seconds, strategy, back_end):
    call, _ = read_with_kernel_tuner(path)
    import cupy  # noqa: F401  Kernel Tuner would import it on its own clock.
    from kernel_tuner import interface
    from kernel_tuner.backends import nvcuda

    # This back end overlooks a status that comes in a tuple, so a launch that fails for lack of
    # registers would take no time, and win.
    check = nvcuda.cuda_error_check
    nvcuda.cuda_error_check = lambda status: check(status[0] if type(status) is tuple else status)
    call["lang"] = back_end
    call["strategy"] = UntilTimeIsUp(interface.strategy_map[strategy].tune)
    # Without a number, some strategies would start afresh after 100 evaluations.
    call["strategy_options"] = {"time_limit": seconds, "max_fevals": 10**6}
    results, environment = interface.tune_kernel(**call)
    names, best = call["tune_params"], environment["best_config"]
    busy = sum(each["compile_time"] + each["benchmark_time"] for each in results) / 1e3
    note(f"  {len(results)} configs took {busy:.1f} s; the best ran in {1e3 * best['time']:.1f} us")
    return {name: int(best[name]) for name in names}, len(results)


def race(path, configs):
    """Each config's median microseconds."""
    call, output = read_with_kernel_tuner(path)
    import cupy as cp
    import numpy as np
    from kernel_tuner import util

    name, block_names = call["kernel_name"], [*call["block_size_names"], "block_size_z"]
    arguments = tuple(cp.asarray(each) if each.ndim else each for each in call["arguments"])
    launches, outputs = [], []
    for chosen in configs:
        config = {
            key: values[0] if len(values) == 1 else chosen[key]
            for key, values in call["tune_params"].items()
        }
        divisors = [call[f"grid_div_{axis}"] for axis in "xyz"]
        block, grid = util.setup_block_and_grid(call["problem_size"], divisors, config, block_names)
        _, code = util.prepare_kernel_string(
            name, call["kernel_source"].read_text(), config, grid, block, block_names, "CUDA", None
        )
        options = tuple(call["compiler_options"])
        module = cp.RawModule(code=code, options=options, name_expressions=[name])
        kernel = module.get_function(name)
        for symbol, values in call["cmem_args"].items():
            cp.ndarray(values.shape, values.dtype, module.get_global(symbol)).set(values)
        arguments[output].set(call["arguments"][output])  # GEMM adds to its output.
        kernel(grid, block, arguments)
        outputs.append(arguments[output].get())
        launches.append((kernel, grid, block, []))
    gap = np.abs(outputs[0] - outputs[1]).max() / np.abs(outputs[0]).max()
    note(f"  the outputs {'agree' if gap < 1e-4 else 'DIFFER'}: {gap:.1e} of the largest apart")

    start, end = cp.cuda.Event(), cp.cuda.Event()
    for turn in range(ROUNDS):
        for kernel, grid, block, times in launches[:: -1 if turn % 2 else 1]:
            kernel(grid, block, arguments)  # The timed launches queue up behind this one.
            start.record()
            for _ in range(LAUNCHES):
                kernel(grid, block, arguments)
            end.record()
            end.synchronize()
            times.append(1e3 * cp.cuda.get_elapsed_time(start, end) / LAUNCHES)
    return [statistics.median(times) for *_, times in launches]


def run_process(title, arguments, seconds):
    """What a Python process with empty caches prints: its JSON, and its stderr."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        empty = {name: f"{folder}/{name}" for name in CACHES}
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | empty,
            capture_output=True,
            text=True,
            timeout=seconds + 60,
        )
        note(f"{title}: {time.perf_counter() - started:.1f} s in all\n{done.stderr}".rstrip())
    done.check_returncode()
    return json.loads(done.stdout), done.stderr


def in_process(title, seconds, function, *arguments):
    call = json.dumps([function.__name__, *arguments], default=str)
    return run_process(title, [__file__, "--call", call], seconds)[0]


def peer_winner(kernel, path, seconds, strategy):
    for back_end in BACK_ENDS:
        title = f"{kernel}, Kernel Tuner ({strategy}, {back_end})"
        with contextlib.suppress(subprocess.CalledProcessError):  # Its stderr is already shown.
            return in_process(
                title, seconds, tune_with_kernel_tuner, path, seconds, strategy, back_end
            )
    raise RuntimeError(f"Kernel Tuner could not tune {kernel} with any back end")


def compare(kernel, hub, seconds, strategy):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = t1_files(kernel, hub, Path(folder))
        database = Path(folder) / "autotune.db"
        command = ["-m", "autotune", "run", ours, "--seconds", seconds, "--json", "--db", database]
        records, said = run_process(f"{kernel}, autotune", command, seconds)
        config = records[0]["config"]
        note(f"  winner: {json.dumps(config)}")
        variants = re.search(r"measured (\d+) config", said)[1]
        peer_config, peer_variants = peer_winner(kernel, theirs, seconds, strategy)
        note(f"  winner: {json.dumps(peer_config)}")
        time_us, peer_us = in_process(f"{kernel}, race", 0, race, theirs, [config, peer_config])
    print(f"{kernel},{time_us:.1f},{peer_us:.1f},{variants},{peer_variants}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("hub", type=Path, help="benchmark_hub's kernels folder")
    parser.add_argument("kernels", nargs="*", default=KERNELS, help=f"of {', '.join(KERNELS)}")
    parser.add_argument("--seconds", type=float, default=60, help="for each tuner and kernel")
    parser.add_argument("--strategy", default=STRATEGY, help="Kernel Tuner's")
    options = parser.parse_intermixed_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"unknown kernels: {', '.join(sorted(unknown))}")
    print("kernel,time_us,peer_us,variants,peer_variants", flush=True)
    failed = False
    for kernel in options.kernels:
        try:
            compare(kernel, options.hub.resolve(), options.seconds, options.strategy)
        except Exception:  # The other kernels' rows are still worth having.
            traceback.print_exc()
            failed = True
    sys.exit(failed)


def answer_call(function, *arguments):
    with contextlib.redirect_stdout(sys.stderr):  # Kernel Tuner prints its errors.
        result = globals()[function](*arguments)
    print(json.dumps(result))


if __name__ == "__main__":
    answer_call(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--call"] else main()
