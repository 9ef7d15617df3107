"""What the edge cases add to a search's trials: python benchmarks/edge_case_cost.py

The same compiled variants are measured in a random order, with the edge cases and without.
"""

import math
import random
import statistics
import time

from autotune.catalog import load_subject
from autotune.core.trial import Status
from autotune.rendering import make_variant
from autotune.space import legal_spaces, narrow
from autotune.tuning.lab import Lab

SHAPES, TRIALS, ROUNDS = ["16x4096x4096", "1024x1024x1024", "4096x4096x4096"], 100, 2


def seconds_of_search(lab, subject, problem, variants, with_edge_cases):
    """It includes making their data, and leaves out making the ordinary data."""
    lab.begin(subject, problem, seed=0)
    lab._edge_cases *= with_edge_cases
    binaries = [lab.compile(variant, proven=True) for variant in variants]
    for binary in binaries:
        binary.result()
    lab.make_ready()
    best_us, started = math.inf, time.perf_counter()
    for variant, binary in zip(variants, binaries, strict=True):
        trial = lab.measure(variant, binary, best_us if best_us < math.inf else None)
        assert trial.status is Status.OK, trial.message
        best_us = min(best_us, trial.time_us)
    return time.perf_counter() - started


if __name__ == "__main__":
    subject = load_subject("matmul")
    with Lab("cuda:0", compiler="nvrtc") as lab:
        for shape in SHAPES:
            problem = subject.operation.problem(shape, "bfloat16")
            [space] = legal_spaces(narrow(subject.families, ["wgmma"], {}), problem, lab.device)
            configs = random.Random(0).sample(space.configs, TRIALS)
            variants = [make_variant(space.family, problem, c, lab.device) for c in configs]
            times = {False: [], True: []}
            for flag in [False, True, True, False] * (ROUNDS // 2):
                times[flag].append(seconds_of_search(lab, subject, problem, variants, flag))
            plain, checked = (1e3 * statistics.fmean(times[flag]) / TRIALS for flag in times)
            print(
                f"{shape}: {plain:.1f} ms a trial, {checked:.1f} with them ({checked / plain:.2f})"
            )
