"""What the edge cases add to a search's trials: python benchmarks/edge_case_cost.py

The same compiled variants are measured in a random order, with the edge cases and without.
"""

import math
import random
import statistics
import time

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces, narrow
from autotune.core.trial import Status
from autotune.device.session import DeviceSession

SHAPES, TRIALS, ROUNDS = ["16x4096x4096", "1024x1024x1024", "4096x4096x4096"], 100, 2


def seconds_of_search(session, tunable, problem, variants, with_edge_cases):
    """It includes making their data, and leaves out making the ordinary data."""
    session.begin(tunable, problem, seed=0)
    session._edge_cases *= with_edge_cases
    binaries = [session.compile(variant, proven=True) for variant in variants]
    for binary in binaries:
        binary.result()
    session.make_ready()
    best_us, started = math.inf, time.perf_counter()
    for variant, binary in zip(variants, binaries, strict=True):
        trial = session.measure(variant, binary, best_us if best_us < math.inf else None)
        assert trial.status is Status.OK, trial.message
        best_us = min(best_us, trial.time_us)
    return time.perf_counter() - started


if __name__ == "__main__":
    tunable = load_tunable("matmul")
    with DeviceSession("cuda:0") as session:
        for shape in SHAPES:
            problem = tunable.operation.problem(shape, "bfloat16")
            [space] = legal_spaces(narrow(tunable.families, ["wgmma"], {}), problem, session.device)
            configs = random.Random(0).sample(space.configs, TRIALS)
            variants = [make_variant(space.family, problem, c, session.device) for c in configs]
            times = {False: [], True: []}
            for flag in [False, True, True, False] * (ROUNDS // 2):
                times[flag].append(seconds_of_search(session, tunable, problem, variants, flag))
            plain, checked = (1e3 * statistics.fmean(times[flag]) / TRIALS for flag in times)
            print(
                f"{shape}: {plain:.1f} ms a trial, {checked:.1f} with them ({checked / plain:.2f})"
            )
