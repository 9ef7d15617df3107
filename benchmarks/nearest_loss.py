"""What is lost by borrowing a winner: tunes a grid, and asks for shapes between its points.

python benchmarks/nearest_loss.py FOLDER > results/nearest-h100.csv

The databases stay in FOLDER, and shapes that they hold are not tuned again.
"""

import csv
import itertools
import math
import random
import shutil
import statistics
import sys
from collections import namedtuple
from pathlib import Path

import autotune
from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.core.problem import format_shape
from autotune.core.trial import Status
from autotune.device.measurement.worker import FINALIST_RUNS
from autotune.device.session import DeviceSession

# Each is an operation, its dtype and layout, the families that suit them, and its grids by name.
# Powers of two are won by tiles that are powers of two, so the second grid has other widths too.
ROWS, TERMS = [16, 64, 256, 1024, 4096], [1024, 4096]
GRIDS = [
    (
        "matmul",
        {"dtype": "bfloat16", "layout": "nt"},
        ["wgmma", "wgmma_split_k"],
        {
            "coarse": (ROWS, [1024, 2048, 4096, 8192], TERMS),
            "fine": (ROWS, [1024, 1536, 2048, 3072, 4096, 6144, 8192], TERMS),
        },
    ),
    (
        "transpose",
        {"dtype": "float32", "layout": "nn"},
        ["vectorized"],
        {"coarse": ([512, 2048, 8192],) * 2},
    ),
]
# How many shapes to ask for, by what their rows' lengths are a multiple of.
PROBES, TRIALS = {"matmul": {64: 24, 8: 24}, "transpose": {8: 6}}, 50

Row = namedtuple("Row", "op dtype grid unit shape from_shape nearest_us own_us peer_us")


def between(grid, unit, count):
    """Log-uniform within the grid. The first dimension is a multiple of 8, and others of `unit`."""
    rng = random.Random(f"probes of {unit}")

    def size(points, step):
        drawn = math.exp(rng.uniform(math.log(points[0]), math.log(points[-1])))
        return step * round(drawn / step)

    return [tuple(map(size, grid, (8, unit, unit))) for _ in range(count)]


def time_in_turns(session, tunable, problem, records):
    """The times of the records' kernels and of the baseline, taken in turns."""
    session.begin(tunable, problem, seed=0)
    families = {family.name: family for family in tunable.families}
    variants = [
        make_variant(families[r["family"]], problem, r["config"], session.device) for r in records
    ]
    for variant in variants:
        trial = session.measure(variant, session.compile(variant, proven=True), None, FINALIST_RUNS)
        assert trial.status is Status.OK, f"{problem}: {trial.message}"
    result = session.time_interleaved(variants)
    return [*(timing.time_us for timing in result.timings), result.peer_us]


def tune(op, shapes, manner, families, db):
    known = set(autotune.query(op, db=db)["shape"])
    if new := [shape for shape in shapes if shape not in known]:
        autotune.tune(op, *new, family=families, trials=TRIALS, **manner, db=db)
    return autotune.query(op, db=db).to_dict("records")


def measure(op, manner, families, grids, folder):
    tunable, databases = load_tunable(op), {}
    for name, grid in grids.items():
        db = folder / f"{op}-{name}.db"
        if databases and not db.exists():  # Each grid holds the one before it.
            shutil.copy([*databases.values()][-1], db)
        tune(op, list(itertools.product(*grid)), manner, families, db)
        databases[name] = db
    units = {s: unit for unit, count in PROBES[op].items() for s in between(grid, unit, count)}
    own = tune(op, list(units), manner, families, folder / "probes.db")
    with DeviceSession("cuda:0") as session:
        for winner in own:
            shape = winner["shape"]
            answers = [autotune.query(op, shape, db=db).iloc[0] for db in databases.values()]
            assert not any(nearest["exact"] for nearest in answers)
            problem = tunable.operation.problem(shape, **manner)
            *answer_us, own_us, peer_us = time_in_turns(
                session, tunable, problem, [*answers, winner]
            )
            for name, nearest, us in zip(grids, answers, answer_us, strict=True):
                shapes = map(format_shape, (shape, nearest["from_shape"]))
                times = (round(time_us, 2) for time_us in (us, own_us, peer_us))
                yield Row(op, manner["dtype"], name, units[shape], *shapes, *times)


def summarise(rows):
    for grid, unit in itertools.product(dict.fromkeys(row.grid for row in rows), (64, 8, None)):
        chosen = [row for row in rows if row.grid == grid and unit in (row.unit, None)]
        if ratios := [row.nearest_us / row.own_us for row in chosen]:
            summary = f"geomean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
            shapes = f"multiples of {unit}" if unit else "all"
            print(f"{rows[0].op}, {grid}, {shapes}: nearest over own: {summary}", file=sys.stderr)


if __name__ == "__main__":
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(Row._fields)
    for op, *details in GRIDS:
        rows = list(measure(op, *details, Path(sys.argv[1])))
        table.writerows(rows)
        summarise(rows)
