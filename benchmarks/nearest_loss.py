"""What is lost by borrowing a winner: tunes a grid, and asks for shapes between its points.

python benchmarks/nearest_loss.py FOLDER > results/nearest-h100.csv

The databases stay in FOLDER, and shapes that they hold are not tuned again.
"""

import csv
import itertools
import math
import random
import statistics
import sys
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
# How many shapes to ask for, by what their rows' lengths are a multiple of.
PROBES, TRIALS = {"matmul": {64: 12, 8: 12}, "transpose": {8: 6}}, 50


def between(grid, unit, count):
    """Log-uniform within the grid. The first dimension is a multiple of 8, and others of `unit`."""
    rng = random.Random(unit)

    def size(points, step):
        drawn = math.exp(rng.uniform(math.log(points[0]), math.log(points[-1])))
        return step * round(drawn / step)

    return [tuple(map(size, grid, (8, unit, unit))) for _ in range(count)]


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


def tune(op, shapes, manner, families, db):
    known = set(autotune.query(op, db=db)["shape"])
    if new := [shape for shape in shapes if shape not in known]:
        autotune.tune(op, *new, family=families, trials=TRIALS, **manner, db=db)
    return autotune.query(op, db=db).to_dict("records")


def measure(op, manner, families, grid, folder):
    subject = load_subject(op)
    tune(op, list(itertools.product(*grid)), manner, families, folder / "grid.db")
    units = {s: unit for unit, count in PROBES[op].items() for s in between(grid, unit, count)}
    own = tune(op, list(units), manner, families, folder / "probes.db")
    with Lab("cuda:0") as lab:
        for winner in own:
            [nearest] = autotune.query(op, winner["shape"], db=folder / "grid.db").to_dict(
                "records"
            )
            assert not nearest["exact"]
            problem = subject.operation.problem(winner["shape"], **manner)
            borrowed_us, own_us, peer_us = race(lab, subject, problem, [nearest, winner])
            shapes = map(format_shape, (winner["shape"], nearest["from_shape"]))
            times = (round(us, 2) for us in (borrowed_us, own_us, peer_us))
            yield (op, manner["dtype"], units[winner["shape"]], *shapes, *times)


if __name__ == "__main__":
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(
        ["op", "dtype", "unit", "shape", "from_shape", "nearest_us", "own_us", "peer_us"]
    )
    for op, *details in GRIDS:
        rows = list(measure(op, *details, Path(sys.argv[1])))
        table.writerows(rows)
        for unit in PROBES[op]:
            ratios = [row[5] / row[6] for row in rows if row[2] == unit]
            summary = f"geomean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
            print(f"{op}, multiples of {unit}: nearest over own time: {summary}", file=sys.stderr)
