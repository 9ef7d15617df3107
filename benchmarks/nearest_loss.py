"""What is lost by borrowing a winner: tunes a grid, and asks for shapes between its points.

python benchmarks/nearest_loss.py > results/nearest-h100.csv
"""

import csv
import itertools
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

import autotune
from autotune.catalog import load_subject
from autotune.model.problem import format_shape
from autotune.model.trial import Status
from autotune.rendering import make_variant
from autotune.tuning.lab import FINALIST_RUNS, Lab

# Each is an operation, its dtype and layout, the families that suit them, and a grid.
GRIDS = [
    (
        "matmul",
        {"dtype": "bfloat16", "layout": "nt"},
        ["wgmma", "wgmma_split_k"],
        ([16, 64, 256, 1024, 4096], [1024, 2048, 4096, 8192], [1024, 4096]),
    ),
    ("transpose", {"dtype": "float32", "layout": "nn"}, ["vectorized"], ([512, 2048, 8192],) * 2),
]
PROBES, TRIALS = {"matmul": 16, "transpose": 6}, 20


def between(grid, count):
    """Log-uniform within the grid, in multiples of 8."""
    rng = random.Random(0)

    def size(points):
        return 8 * round(math.exp(rng.uniform(math.log(points[0]), math.log(points[-1]))) / 8)

    return [tuple(map(size, grid)) for _ in range(count)]


def race(lab, subject, problem, records):
    """The times of the records' kernels and of the baseline, taken in turns."""
    lab.begin(subject, problem, seed=0)
    families = {family.name: family for family in subject.families}
    variants = [
        make_variant(families[r["family"]], problem, r["config"], lab.device) for r in records
    ]
    for variant in variants:
        trial = lab.measure(variant, lab.compile(variant, proven=True), None, FINALIST_RUNS)
        assert trial.status is Status.OK, f"{problem}: {trial.message}"
    result = lab.race(variants)
    return [*(timing.time_us for timing in result.timings), result.peer_us]


def measure(op, manner, families, grid, folder):
    probes, subject = between(grid, PROBES[op]), load_subject(op)
    search = {"family": families, "trials": TRIALS, **manner}
    autotune.tune(op, *itertools.product(*grid), **search, db=folder / "grid.db")
    own = autotune.tune(op, *probes, **search, db=folder / "probes.db").to_dict("records")
    with Lab("cuda:0") as lab:
        for winner in own:
            [nearest] = autotune.query(op, winner["shape"], db=folder / "grid.db").to_dict(
                "records"
            )
            assert not nearest["exact"]
            problem = subject.operation.problem(winner["shape"], **manner)
            borrowed_us, own_us, peer_us = race(lab, subject, problem, [nearest, winner])
            shapes = map(format_shape, (winner["shape"], nearest["from_shape"]))
            yield (
                op,
                manner["dtype"],
                *shapes,
                *(round(t, 2) for t in (borrowed_us, own_us, peer_us)),
            )


if __name__ == "__main__":
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(("op", "dtype", "shape", "from_shape", "nearest_us", "own_us", "peer_us"))
    for op, *details in GRIDS:
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(measure(op, *details, Path(scratch)))
        table.writerows(rows)
        ratios = [row[4] / row[5] for row in rows]
        summary = f"geomean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
        print(f"{op}: nearest over own time: {summary}", file=sys.stderr)
