"""Times the kernels that serve random shapes which nobody tuned, in turns with cuBLASLt.

python benchmarks/untuned_shapes.py SEED > results/untuned-h100.csv

Run it where there is no local database, so that only the shipped winners are known.
"""

import csv
import math
import statistics
import sys
from random import Random

import autotune
from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.core.trial import Status, format_config
from autotune.device.session import DeviceSession

COUNT, MANNER = 80, {"dtype": "bfloat16", "layout": "nt"}


def random_shape(random, m=(1, 8192), n=(256, 16384), k=(256, 16384)):
    """Log-uniform, with N and K in steps of 128."""

    def size(least, most, step):
        return step * round(least * math.pow(most / least, random.random()) / step)

    return size(*m, 1), size(*n, 128), size(*k, 128)


def chosen(tunable, shape, device):
    """What `autotune.matmul` would launch. None if the shape has a winner of its own."""
    answers = autotune.query("matmul", shape, epilogue="", batch=1, gpu=device.name, **MANNER)
    [answer] = answers.to_dict("records")
    [family] = (family for family in tunable.families if family.name == answer["family"])
    problem = tunable.operation.problem(shape, **MANNER)
    variant = make_variant(family, problem, family.completed(answer["config"]), device)
    return None if answer["exact"] else (problem, variant)


def main(seed):
    tunable, random, ratios = load_tunable("matmul"), Random(seed), []
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["m", "n", "k", "time_us", "peer_us", "family", "config"])
    with DeviceSession("cuda:0") as session:
        while len(ratios) < COUNT:
            if not (found := chosen(tunable, random_shape(random), session.device)):
                continue
            problem, variant = found
            session.begin(tunable, problem, seed)
            trial = session.measure(variant, session.compile(variant, proven=True), None)
            assert trial.status is Status.OK, f"{problem}: {trial.message}"
            times = session.time_interleaved([variant])
            ours, peer = times.timings[0].time_us, times.peer_us
            kernel = variant.family, format_config(variant.config)
            table.writerow([*problem.shape, f"{ours:.3f}", f"{peer:.3f}", *kernel])
            ratios.append(peer / ours)
    summary = f"geomean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"
    print(summary, file=sys.stderr)


if __name__ == "__main__":
    main(int(sys.argv[1]))
