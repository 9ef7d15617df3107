"""Times the Hopper families' likeliest configs on random shapes, for `fit_costs.py`.

python benchmarks/record_configs.py SEED SHAPES [--candidates] [--long-k] > times.csv

Each shape gets the configs that the cost model ranks best, and some from further down: of the whole
spaces, or only of the candidates. They are timed apart, in turns with PyTorch's matmul, and checked
against it. It needs PyTorch. `--long-k` draws about one wave of tiles and a long K: there L2 sets
the pace, and few random shapes are like that.
"""

import csv
import math
import multiprocessing
import statistics
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from random import Random

from untuned_shapes import random_shape

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces, narrow, space_of
from autotune.core.device import H100
from autotune.core.family import make_plan
from autotune.core.plan import IllegalConfigError
from autotune.core.trial import format_config
from autotune.device.gpu import contexts, driver
from autotune.device.gpu.launch import PatchedLaunch
from autotune.device.gpu.nvrtc import Nvrtc

MATMUL = load_tunable("matmul")
NAMES = ["wgmma", "wgmma_one_tile", "wgmma_split_k", "wgmma_stream_k"]
# Fewer values of each parameter, so that many shapes share each compiled kernel.
VALUES = {
    "block_m": [8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 256],
    "block_n": [32, 48, 64, 80, 96, 128, 160, 192, 256],
    "cluster_across": [1],
    "group": [0],
    "team": [1, 4],
    "early_start": [0],
}
FAMILIES = {family.name: family for family in narrow(MATMUL.families, NAMES, VALUES)}
MANNERS = [("bfloat16", "nt")] * 4 + [("bfloat16", "nn"), ("float8_e4m3", "nt")]
LONG_K = {"m": (200, 2500), "n": (384, 3072), "k": (3000, 16384)}
BEST, OTHERS, POOL_PER_SHAPE = 12, 7, 3
ROUNDS, BURST_US = 3, 250


def spaces(problem):
    if "--candidates" not in sys.argv:
        return legal_spaces(list(FAMILIES.values()), problem, H100)
    return [
        space_of(
            family,
            [c for c in family.candidates(problem) if is_legal(family, problem, c)],
            problem,
            H100,
        )
        for family in FAMILIES.values()
        if family.candidates
    ]


def is_legal(family, problem, config):
    with suppress(IllegalConfigError):
        return make_plan(family, problem, config, H100)


def rank(problem):
    """The likeliest first, each as its family's name and its config's items."""
    ranked = sorted(
        (time, space.family.name, tuple(space.configs[place].items()))
        for space in spaces(problem)
        for place, time in space.estimates.items()
    )
    return [entry[1:] for entry in ranked if entry[0] < 1.35 * ranked[0][0]]


def choose(problems, rankings):
    """For each problem, some of the configs that often rank well for its kind."""
    votes = defaultdict(Counter)
    for problem, ranked in zip(problems, rankings, strict=True):
        votes[problem.kind].update(ranked[:BEST])
        votes[problem.kind].update({kernel[0]: kernel for kernel in reversed(ranked)}.values())
    sizes = Counter(problem.kind for problem in problems)
    common = {kind: dict(votes[kind].most_common(POOL_PER_SHAPE * sizes[kind])) for kind in votes}
    for problem, ranked in zip(problems, rankings, strict=True):
        pool = [kernel for kernel in ranked if kernel in common[problem.kind]] or ranked[:BEST]
        firsts = {kernel[0]: kernel for kernel in reversed(pool)}.values()
        others = Random(str(problem)).sample(pool[BEST:], min(OTHERS, len(pool[BEST:])))
        yield [(n, dict(items)) for n, items in dict.fromkeys([*firsts, *pool[:BEST], *others])]


def build(job):
    problem, name, config = job
    variant = make_variant(FAMILIES[name], problem, config, H100)
    return Nvrtc.find("sm_90").compile(variant.source, variant.plan.entries)


class Timer:
    def __init__(self):
        import torch

        self.torch = torch
        torch.cuda.set_stream(torch.cuda.Stream())
        self.stream, self.device = torch.cuda.current_stream().cuda_stream, contexts.describe(0)
        normal = torch.randn(2**29, device="cuda", dtype=torch.bfloat16)
        self.inputs = {2: normal, 1: normal.to(torch.float8_e4m3fn)}
        self.outputs, self.scratch = torch.empty_like(normal), torch.empty_like(normal)
        self.one, self.spacer = torch.ones(1, device="cuda"), torch.zeros(4096, device="cuda")
        self.spacer.add_(1)
        self.module = cache(driver.Module)

    def operand_sets(self, problem):
        """Three times L2 in all."""
        (m, n, k), inputs = problem.shape, self.inputs[problem.dtype.size]
        count = math.ceil(3 * self.device.l2_bytes / MATMUL.operation.work(problem)[1])
        for index in range(min(64, count)):
            a, b = inputs[index * (m + n) * k :][: (m + n) * k].split([m * k, n * k])
            b = b.view(n, k).t() if problem.layout == "nt" else b.view(k, n)
            yield a.view(m, k), b, self.outputs[index * m * n :][: m * n].view(m, n)

    def peer(self, a, b, c):
        if a.itemsize == 2:
            return self.torch.mm(a, b, out=c)
        return self.torch._scaled_mm(a, b, self.one, self.one, out_dtype=c.dtype, out=c)

    def ours(self, plan, binary):
        names = ["a", "b", "c", "a_scale", "b_scale", *plan.workspaces]
        halves = self.scratch.chunk(2)[: len(plan.workspaces)]
        others = [array.data_ptr() for array in (self.one, self.one, *halves)]
        functions = [driver.Function(self.module(binary), s.entry, self.device) for s in plan.steps]
        launches = [
            PatchedLaunch(self.device, function, step, names, {})
            for function, step in zip(functions, plan.steps, strict=True)
        ]

        def call(*arrays):
            for launch in launches:
                launch([*(array.data_ptr() for array in arrays), *others], self.stream, {})

        return call

    def time(self, problem, calls):
        """Microseconds for each of the calls, and then for the peer."""
        sets = list(self.operand_sets(problem))
        floor_us = self.device.floor_us(problem.dtype.name, *MATMUL.operation.work(problem))
        sets *= max(1, round(BURST_US / (floor_us + 2) / len(sets)))
        result, expected, graphs = sets[0][2], self.peer(*sets[0]).clone(), []
        for call in (*calls, self.peer, lambda a, b, c: None):
            result.fill_(math.nan)
            graphs.append(self.graph(call, sets))
            graphs[-1]()
            if call in calls:
                assert (result - expected).abs_().max() < 0.05 * problem.shape[2] ** 0.5, problem
        order = [graph for turn in range(ROUNDS) for graph in graphs[:: -1 if turn % 2 else 1]]
        events = [self.torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
        for graph, event in zip([graphs[-2], *order], events, strict=True):
            graph()
            event.record()
        events[-1].synchronize()
        times = {graph: [] for graph in graphs}
        for graph, start, end in zip(order, events, events[1:], strict=False):
            times[graph].append(start.elapsed_time(end) * 1e3 / len(sets))
        *totals, spacer_us = map(statistics.median, times.values())
        return [total - spacer_us for total in totals]

    def graph(self, call, sets):
        return driver.Graph(self.stream, lambda: [(call(*s), self.spacer.add_(1)) for s in sets])


def main(seed, count):
    random, table = Random(seed), csv.writer(sys.stdout, lineterminator="\n")
    ranges = LONG_K if "--long-k" in sys.argv else {}
    problems = [
        MATMUL.operation.problem(random_shape(random, **ranges), *MANNERS[index % len(MANNERS)])
        for index in range(count)
    ]
    table.writerow(["gpu", "shape", "dtype", "layout", "family", "config", "time_us", "peer_us"])
    with multiprocessing.Pool() as pool:  # It forks before CUDA starts.
        rankings, timer, binaries = pool.map_async(rank, problems, 1), Timer(), {}
        chosen = list(zip(problems, choose(problems, rankings.get()), strict=True))
        for problem, name, config in ((p, *kernel) for p, kernels in chosen for kernel in kernels):
            if (key := (problem.kind, name, *config.values())) not in binaries:
                binaries[key] = pool.apply_async(build, [(problem, name, config)])
        for problem, kernels in chosen:
            calls = [
                timer.ours(
                    make_plan(FAMILIES[name], problem, config, timer.device),
                    binaries[problem.kind, name, *config.values()].get(),
                )
                for name, config in kernels
            ]
            *times, peer_us = timer.time(problem, calls)
            shape = "x".join(map(str, problem.shape))
            described = timer.device.name, shape, problem.dtype.name, problem.layout
            for (name, config), us in zip(kernels, times, strict=True):
                row = *described, name, format_config(config), f"{us:.2f}", f"{peer_us:.2f}"
                table.writerow(row)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
