"""How near the optimum the search gets on recorded tables, and what a trial costs.

    python benchmarks/search_curves.py TABLE... [--sampler tpe] [--outstanding 25] [--no-cost]

Tables with the same parameters are taken for one kernel on several GPUs, and warm each other.
"""

import argparse
import itertools
import math
import resource
import time
from pathlib import Path

import numpy as np

from autotune.core.errors import AutotuneError
from autotune.core.trial import Prior
from autotune.search.replay.formats import RecordedTime
from autotune.search.replay.recorded_space import make_recorded_space, read_recorded_space
from autotune.search.replay.replay import prior_for, replay_search
from autotune.tuner.settings import SAMPLERS

BUDGETS = (25, 50, 100, 200)
COSTED = ((20_000, 200), (20_000, 3000), (200_000, 200))
"""Configs, and trials."""


def curve(table, others, options):
    """The median fraction of the optimum at each budget. Seeds take turns with `others`."""
    fractions = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        priors = []
        if others:
            priors = [prior_for(table, others[seed % len(others)], options.sampler, seed)]
        told = replay_search(
            table, options.sampler, seed, max(BUDGETS), priors, options.outstanding
        )
        times = [time_us or math.inf for _, _, time_us in told]
        fractions.append([table.optimum_us / min(times[:budget]) for budget in BUDGETS])
    return np.median(fractions, axis=0)


def kernel_of(table):
    return [(space.family.name, list(space.family.space)) for space in table.spaces]


def print_row(name, cells):
    print(f"{name:44}" + "".join(f"{cell:>8}" for cell in cells), flush=True)


def print_curves(options):
    tables = {path: read_recorded_space(path) for path in options.tables}
    for start in ("cold", "warm"):
        print_row(start, BUDGETS)
        curves = []
        for path, table in tables.items():
            others = [
                t for t in tables.values() if t is not table and kernel_of(t) == kernel_of(table)
            ]
            if start == "cold" or others:
                curves.append(curve(table, others if start == "warm" else [], options))
                print_row(f"  {path.name}", (f"{fraction:.3f}" for fraction in curves[-1]))
        if curves:
            print_row("  mean", (f"{fraction:.3f}" for fraction in np.mean(curves, axis=0)))


def made_up_table(size):
    """Nine parameters, a bowl with noise, and as many legal combinations as asked for."""
    random = np.random.default_rng(0)
    grid = np.array(list(itertools.product(range(4), repeat=9)))
    points = grid[random.choice(len(grid), size, replace=False)]
    logs = ((points - random.uniform(0, 3, 9)) ** 2).mean(axis=1) + random.normal(0, 0.05, size)
    return make_recorded_space(
        RecordedTime(
            "kernel", {f"p{axis}": 2**rank for axis, rank in enumerate(point)}, math.exp(log)
        )
        for point, log in zip(points.tolist(), logs.tolist(), strict=True)
    )


def print_costs(options):
    """Times include setting the search up. The memory is the process's peak, table and all."""
    print_row("cost", ["ms cold", "ms warm", "MB"])
    for size, trials in COSTED:
        table, priors, costs = made_up_table(size), [], []
        for _ in ("cold", "warm"):
            started = time.perf_counter()
            told = replay_search(table, options.sampler, 0, trials, priors, options.outstanding)
            costs.append(f"{(time.perf_counter() - started) / trials * 1e3:.1f}")
            priors = [Prior(2, told)]
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print_row(f"  {size:,} configs, {trials:,} trials", [*costs, peak_mb])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path, help="whatever `autotune replay` reads")
    parser.add_argument("--sampler", choices=SAMPLERS, default=SAMPLERS[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--outstanding", type=int, default=1, help="asks that wait for a time")
    parser.add_argument("--no-cost", action="store_true", help="only the curves")
    options = parser.parse_args()
    if min(options.seeds, options.outstanding) < 1 or options.first_seed < 0:
        parser.error("--seeds and --outstanding start at 1, and --first-seed at 0")
    try:
        if options.tables:
            print_curves(options)
    except AutotuneError as error:
        parser.error(str(error))
    if not options.no_cost:
        print_costs(options)


if __name__ == "__main__":
    main()
