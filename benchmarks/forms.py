"""Times the quantised and grouped matmuls in turns with their peers, with a row for each peer.

    python benchmarks/forms.py > results/forms-h100.csv
    python benchmarks/forms.py --workload > forms.csv    # its problems, for `autotune run`

Calls are timed apart: a small kernel runs between them, and its own time is subtracted. Each side
is a CUDA graph over input sets that total three times L2. A peer gets the time of its fastest way
of being called. Marlin, GemLite and DeepGEMM must be importable: a side that is missing, fails or
is wrong is named on stderr, and the rest go on.
"""

import argparse
import csv
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import form_cases as cases
import torch
from graph_timing import capture, in_turns

import autotune

# M, N and K of Llama-3-8B's layers, and of Qwen2.5-7B's.
DENSE = [
    *((1, 6144, 4096), (16, 4096, 14336), (64, 28672, 4096)),
    *((256, 4096, 4096), (1024, 6144, 4096), (4096, 4096, 14336)),
]
HELD_OUT_DENSE = [
    *((1, 4608, 3584), (8, 3584, 18944), (40, 37888, 3584)),
    *((200, 3584, 3584), (1500, 4608, 3584), (3000, 3584, 18944)),
]
# The experts first; M is the total of their rows.
GROUPED = [
    *((128, 256, 1536, 2048), (128, 32768, 1536, 2048), (128, 32768, 2048, 768)),
    *((8, 64, 28672, 4096), (8, 8192, 4096, 14336)),
]
HELD_OUT_GROUPED = [
    *((64, 192, 2816, 2048), (64, 12288, 2816, 2048), (64, 12288, 2048, 1408)),
    *((16, 48, 12800, 4096), (16, 6000, 4096, 6400)),
]
OURS, SPACER_ALONE = "autotune", ("spacer", 0)
MOST_SETS, LEAST_GRAPH_US = 64, 1000


class Form(NamedTuple):
    make_case: Callable[..., cases.Case]
    op: str
    dtype: str
    step: str = ""

    def shapes(self, held_out):
        if self.op == "grouped_matmul":
            return HELD_OUT_GROUPED if held_out else GROUPED
        dense = HELD_OUT_DENSE if held_out else DENSE
        return dense if self.op == "matmul" else [(m, k) for m, _, k in dense]

    def problem(self, shape, constant_weight):
        """As `autotune.load` and a workload take it."""
        batch, *sizes = shape if self.op == "grouped_matmul" else (1, *shape)
        is_constant = constant_weight and self.op == "matmul"
        return {
            "op": self.op,
            "shape": spelled(sizes),
            "dtype": self.dtype,
            "layout": "nn" if self.op == "quantize" else "nt",
            "batch": batch,
            "epilogue": self.step + "+constant_weight" * is_constant,
        }


MATMULS = {
    "fp8-row": Form(cases.fp8_row, "matmul", "float8_e4m3", "rowwise"),
    "fp8-block": Form(cases.fp8_block, "matmul", "float8_e4m3", "blockwise"),
    "int4": Form(cases.int4, "matmul", "bfloat16", "int4_128"),
    "grouped": Form(cases.grouped, "grouped_matmul", "bfloat16"),
}
FORMS = MATMULS | {
    "quantize-row": Form(partial(cases.quantize, blockwise=False), "quantize", "bfloat16"),
    "quantize-block": Form(
        partial(cases.quantize, blockwise=True), "quantize", "bfloat16", "blockwise"
    ),
}


def spelled(shape):
    return "x".join(map(str, shape))


def report(*side, failure):
    reason = " ".join(f"{type(failure).__name__}: {failure}".split())
    print(*side, "failed:", reason[:400], file=sys.stderr, flush=True)


def check(case, way):
    """Row by row, so that a single wrong row shows."""
    found = case.as_matrix(way.function(*way.tensors))
    error = ((found - case.exact).norm(dim=1) / case.exact.norm(dim=1)).max().item()
    if not error <= case.most_error:
        raise ArithmeticError(f"a row's relative error is {error:.3g}")


class Race:
    """One case's graphs. All have as many calls and as many sets of inputs."""

    def __init__(self, case):
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self.set_count = min(MOST_SETS, autotune.cdiv(3 * l2_bytes, case.nbytes))
        rounds = max(1, round(LEAST_GRAPH_US / (self.set_count * case.floor_us)))
        self.case, self.calls = case, rounds * self.set_count
        self.spacer = torch.zeros(4096, device=cases.DEVICE)
        self.graphs, self.inputs = {}, []  # A graph does not keep its inputs alive.
        self.record(SPACER_ALONE, cases.Way(lambda: None, ()))

    def enter(self, side, index, way):
        check(self.case, way)
        self.record((side, index), way)

    def record(self, name, way):
        copies = ([tensor.clone() for tensor in way.tensors] for _ in range(self.set_count - 1))
        sets = [way.tensors, *copies]

        def work():
            results = [None] * len(sets)  # Held, so that the outputs rotate as the inputs do.
            for call in range(self.calls):
                results[call % len(sets)] = way.function(*sets[call % len(sets)])
                self.spacer.add_(1)

        self.graphs[name] = capture(work)
        self.inputs.append(sets)

    def run(self):
        """The microseconds of a call, for each side's fastest way."""
        times = in_turns(self.graphs)
        spacer_us = times.pop(SPACER_ALONE)
        fastest_last = sorted(times, key=times.get, reverse=True)
        return {side: (times[side, i] - spacer_us) / self.calls for side, i in fastest_last}


def measure(case, loading, label):
    def ours():
        kernel = loading.result()

        def call(*tensors):
            return kernel(**dict(zip(case.ours, tensors, strict=True)))

        return [cases.Way(call, tuple(case.ours.values()))]

    race = Race(case)
    for side, list_ways in {OURS: ours, **case.peers}.items():
        try:
            ways = list_ways()
        except Exception as failure:
            report(*label, side, failure=failure)
            continue
        for index, way in enumerate(ways):
            try:
                race.enter(side, index, way)
            except Exception as failure:
                report(*label, side, f"(way {index + 1} of {len(ways)})", failure=failure)
    return race.run()


def load_all(problems, db):
    """The first opens the GPU. The rest compile in parallel, and end before any timing."""
    with ThreadPoolExecutor() as pool:
        load = partial(pool.submit, autotune.load, db=db)
        wait(first := [load(**problems[0])])
        return first + [load(**problem) for problem in problems[1:]]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("forms", nargs="*", help=f"of {', '.join(FORMS)}; by default the matmuls")
    add("--held-out", action="store_true", help="other models' shapes, which were never tuned")
    add("--constant-weight", action="store_true", help="let our dense matmuls read weights early")
    add("--workload", action="store_true", help="only list the problems")
    add("--db", help="the winners to use, in place of the shipped ones")
    arguments = parser.parse_args()
    if unknown := set(arguments.forms) - FORMS.keys():
        parser.error(f"unknown form {min(unknown)!r}")
    return arguments


def main():
    arguments, table = parse_arguments(), csv.writer(sys.stdout, lineterminator="\n")
    names = arguments.forms or MATMULS
    jobs = [(name, shape) for name in names for shape in FORMS[name].shapes(arguments.held_out)]
    problems = [FORMS[name].problem(shape, arguments.constant_weight) for name, shape in jobs]
    if arguments.workload:
        table.writerows([problems[0].keys(), *(problem.values() for problem in problems)])
        return 0

    table.writerow(["form", "shape", "time_us", "peer", "peer_us", "floor_us"])
    status = 0
    for (name, shape), loading in zip(jobs, load_all(problems, arguments.db), strict=True):
        torch.manual_seed(0)
        case, label = FORMS[name].make_case(*shape), (name, spelled(shape))
        times = {side: f"{us:.2f}" for side, us in measure(case, loading, label).items()}
        status |= OURS not in times
        for peer in (peer for peer in case.peers if peer in times):
            table.writerow([*label, times.get(OURS), peer, times[peer], f"{case.floor_us:.2f}"])
        sys.stdout.flush()
    return status


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(main())
