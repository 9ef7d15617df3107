"""How near the optimum the search gets on recorded tables, and what a trial costs.

    python benchmarks/search_curves.py TABLE... [--sampler tpe] [--outstanding 25] [--no-cost]
    python benchmarks/search_curves.py TABLE... --pace 1 0.02 [--seconds 5 60]

With --pace it simulates the tuner's loop, given the seconds of a compile and of a measurement.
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
from autotune.search.replay.simulation import Pace, SimulatedTrial, Simulation
from autotune.search.search import Search
from autotune.tuner.settings import SAMPLERS

BUDGETS = (25, 50, 100, 200)
COSTED = ((20_000, 200), (20_000, 3000), (200_000, 200))
"""Configs, and trials."""


def run_search(table, priors, seed, options):
    """At each budget: the fraction of the optimum, and the trials, compiles and seconds used."""
    if not options.pace:
        told = replay_search(
            table, options.sampler, seed, max(options.trials), priors, options.outstanding
        )
        runs = [[SimulatedTrial(t, 0, n) for *_, t in told[:n]] for n in options.trials]
    elif options.seconds:
        trials = simulation(table, priors, seed, options).run()
        trials = list(itertools.takewhile(lambda t: t.seconds <= max(options.seconds), trials))
        runs = [[t for t in trials if t.seconds <= seconds] for seconds in options.seconds]
    else:  # The tuner knows its last trial, and stops compiling in time: so a run for each.
        runs = [list(simulation(table, priors, seed, options).run(n)) for n in options.trials]
    return [outcome(table, trials) for trials in runs]


def simulation(table, priors, seed, options):
    search = Search(table.spaces, options.sampler, seed, priors)
    return Simulation(table, search, Pace(options.compilers, *options.pace), seed)


def outcome(table, trials):
    if not trials:
        return 0, 0, 0, 0
    best_us = min(trial.time_us or math.inf for trial in trials)
    return table.optimum_us / best_us, len(trials), trials[-1].compiles, trials[-1].seconds


def run_seeds(table, others, options):
    """Seeds take turns with `others`, as their priors."""
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        priors = []
        if others:
            priors = [prior_for(table, others[seed % len(others)], options.sampler, seed)]
        yield run_search(table, priors, seed, options)


def kernel_of(table):
    return [(space.family.name, list(space.family.space)) for space in table.spaces]


def print_row(name, cells, form=""):
    print(f"{name:44}" + "".join(f"{cell:>8{form}}" for cell in cells), flush=True)


def print_summary(outcomes, options):
    """`outcomes` is by table, seed and budget.

    The mean is of the tables' medians, and its standard error is from resampling the seeds. The
    average is of every run.
    """
    fractions, *counts = np.moveaxis(outcomes, -1, 0)
    draws = np.random.default_rng(0).integers(options.seeds, size=(200, options.seeds))
    print_row("  mean", np.median(fractions, axis=1).mean(axis=0), ".3f")
    print_row("  error", np.median(fractions[:, draws], axis=2).mean(0).std(0), ".3f")
    print_row("  average", fractions.mean(axis=(0, 1)), ".3f")
    if options.pace:
        for name, count in zip(("trials", "compiles", "seconds"), counts, strict=True):
            print_row(f"  {name}", count.mean(axis=(0, 1)), ".1f")


def print_curves(options):
    """Each table's median fraction of the optimum."""
    tables = {path: read_recorded_space(path) for path in options.tables}
    for start in ("cold",) if options.no_warm else ("cold", "warm"):
        print_row(start, options.seconds or options.trials, "g")
        outcomes = []
        for path, table in tables.items():
            others = [
                t for t in tables.values() if t is not table and kernel_of(t) == kernel_of(table)
            ]
            if start == "cold" or others:
                outcomes.append(list(run_seeds(table, others if start == "warm" else [], options)))
                print_row(f"  {path.name}", np.median(outcomes[-1], axis=0)[:, 0], ".3f")
        if outcomes:
            print_summary(np.array(outcomes), options)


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
    parser.add_argument("--trials", type=int, nargs="+", default=BUDGETS)
    delay = parser.add_mutually_exclusive_group()
    delay.add_argument("--outstanding", type=int, default=1, help="asks that wait for a time")
    delay.add_argument("--pace", type=float, nargs=2, metavar=("COMPILE", "MEASURE"))
    parser.add_argument("--compilers", type=int, default=16, help="with --pace")
    parser.add_argument("--seconds", type=float, nargs="+", help="with --pace, for --trials")
    parser.add_argument("--no-warm", action="store_true", help="only cold searches")
    parser.add_argument("--no-cost", action="store_true", help="only the curves")
    options = parser.parse_args()
    counts = (options.seeds, options.outstanding, options.compilers, *options.trials)
    if min(counts) < 1 or min(options.first_seed, *(options.pace or [0])) < 0:
        parser.error("counts start at 1, and --first-seed and --pace at 0")
    if options.seconds and not options.pace:
        parser.error("--seconds needs --pace")
    try:
        if options.tables:
            print_curves(options)
    except AutotuneError as error:
        parser.error(str(error))
    if not options.no_cost:
        print_costs(options)


if __name__ == "__main__":
    main()
