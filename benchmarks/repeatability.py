"""Whether searches agree: with each other, and a short warm one with a long cold one.

python benchmarks/repeatability.py [runs] [nearby]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.core.trial import Status, format_config
from autotune.device.measurement.worker import FINALIST_RUNS
from autotune.device.session import DeviceSession

RUNS, REPEATED = 10, "16x4096x4096"
# A tuned shape, and a new one near it.
NEIGHBOURS = [
    ("16x4096x4096", "24x5120x4096"),
    ("1024x1024x1024", "1280x1536x1024"),
    ("256x4096x4096", "320x3584x4096"),
    ("2048x2048x2048", "1792x2560x2048"),
]
SHORT_RUNS, WARM_SECONDS = 3, 3  # Start-up comes on top.
LONG_RUN = ("--seconds", 30, "--compiler", "nvrtc")  # It tries more configs than nvcc would.


def run(shape, db, *options):
    """The winner, and the seconds that the whole process took. Its cache is beside `db`."""
    command = [sys.executable, "-m", "autotune", "run", "matmul", shape, "--dtype", "bfloat16"]
    started = time.perf_counter()
    printed = subprocess.run(
        [*command, "--db", db, "--json", *map(str, options)],
        capture_output=True,
        check=True,
        cwd=db.parent,
        env=os.environ | {"AUTOTUNE_CACHE": str(db.parent / "cache")},
    )
    [winner] = json.loads(printed.stdout)
    return winner, time.perf_counter() - started


def retime(shape, winners):
    """Their times, taken in turns."""
    tunable = load_tunable("matmul")
    problem = tunable.operation.problem(shape, "bfloat16")
    families = {family.name: family for family in tunable.families}
    with DeviceSession("cuda:0") as session:
        session.begin(tunable, problem, seed=0)
        variants = [
            make_variant(families[w["family"]], problem, w["config"], session.device)
            for w in winners
        ]
        for variant in variants:
            binary = session.compile(variant, proven=True)
            trial = session.measure(variant, binary, None, FINALIST_RUNS)
            assert trial.status is Status.OK, f"{problem}: {trial.message}"
        return [timing.time_us for timing in session.time_interleaved(variants).timings]


def independent_runs(folder):
    runs = [run(REPEATED, folder / f"{seed}.db", "--seed", seed) for seed in range(RUNS)]
    times = retime(REPEATED, [winner for winner, _ in runs])
    for (winner, seconds), us in zip(runs, times, strict=True):
        kernel = f"{winner['family']} {format_config(winner['config'])}"
        print(f"{us:.2f} us, found in {seconds:.1f} s: {kernel}")
    print(
        f"The slowest of {RUNS} winners takes {max(times) / min(times):.3f} of the fastest's time."
    )


def nearby_shapes(folder):
    """Only the neighbour's run warms the database and the cache; each short run gets a copy."""
    for tuned, new in NEIGHBOURS:
        runs = {}
        for compiler in ("nvrtc", "nvcc"):
            warm, options = folder / new / compiler, ("--compiler", compiler)
            warm.mkdir(parents=True)
            run(tuned, warm / "warm.db", *options)
            for seed in range(SHORT_RUNS):
                copy = shutil.copytree(warm, folder / new / f"{compiler}-{seed}")
                short = ("--seconds", WARM_SECONDS, "--seed", seed)
                runs[copy.name] = run(new, copy / "warm.db", *short, *options)
        runs["long"] = run(new, folder / new / "nvrtc" / "cold.db", *LONG_RUN)
        times = retime(new, [winner for winner, _ in runs.values()])
        print(f"{new} after {tuned}")
        for (name, (winner, seconds)), us in zip(runs.items(), times, strict=True):
            kernel = f"{winner['family']} {format_config(winner['config'])}"
            print(f"  {name}: {us:.2f} us ({us / times[-1]:.3f}) in {seconds:.2f} s: {kernel}")


if __name__ == "__main__":
    parts = {"runs": independent_runs, "nearby": nearby_shapes}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
