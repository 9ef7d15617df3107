"""Fits the Hopper cost model to what `record_configs.py` measured.

python benchmarks/fit_costs.py TIMES.csv...

It prints the values for `costs.py`, and how well they choose on a quarter of the shapes when they
are fitted to the others. It needs SciPy.
"""

import sys
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from autotune.templates.matmul.hopper import costs, estimate
from scipy.optimize import least_squares

from autotune.codegen.catalog import load_tunable
from autotune.core.device import KNOWN_DEVICES
from autotune.core.plan import collecting_guards

MATMUL = load_tunable("matmul")
FAMILIES = {family.name: family for family in MATMUL.families}
# An error that all of a shape's configs have in common changes no choice, so it counts for less.
COMMON_ERROR = 0.25
# A config that is taken for faster than it is gets chosen, so that error counts for more.
TOO_FAST = 1.5


def config_of(row):
    given = {name: int(value) for name, value in (pair.split("=") for pair in row.config.split())}
    return FAMILIES[row.family].completed(given)


def work_of(row):
    problem = MATMUL.operation.problem(row.shape, row.dtype, row.layout)
    with collecting_guards():
        return FAMILIES[row.family].estimate(problem, config_of(row), KNOWN_DEVICES[row.gpu])


def read(paths):
    times = pd.concat(map(pd.read_csv, paths), ignore_index=True)
    times["problem"] = times.groupby(["gpu", "shape", "dtype", "layout"], sort=False).ngroup()
    times["loss"] = times["time_us"] / times.groupby("problem")["time_us"].transform("min")
    with patch.object(estimate, "picoseconds", lambda work: asdict(work)):
        return times.join(pd.DataFrame(map(work_of, times.itertuples())).astype(float))


def predict(times, fitted):
    """The model's own formula, on all rows at once."""
    work = costs.Work(**{name: times[name].to_numpy() for name in costs.Work.__annotations__})
    with patch.object(costs, "select", np.where):
        return costs.picoseconds(work, fitted) / 1e6


def fit(times):
    start, weights = asdict(costs.COSTS), times["loss"].to_numpy() ** -1.0
    _, problem = np.unique(times["problem"], return_inverse=True)

    def scaled(logs):
        return dict(zip(start, np.exp(logs - 10) * [*start.values()], strict=True))

    def errors(logs):
        error = np.log(predict(times, costs.Costs(**scaled(logs))) / times["time_us"].to_numpy())
        common = (np.bincount(problem, error * weights) / np.bincount(problem, weights))[problem]
        error -= (1 - COMMON_ERROR) * common
        return np.r_[np.minimum(error, TOO_FAST * error) * weights, (logs - 10) / 50]

    # The formula rounds down, so the steps that probe it must not be tiny.
    logs = least_squares(errors, [10] * len(start), loss="soft_l1", f_scale=0.1, diff_step=2e-3).x
    return replace(costs.COSTS, **{n: round(float(f"{v:.3g}")) for n, v in scaled(logs).items()})


if __name__ == "__main__":
    measured = read(sys.argv[1:])
    is_held_out = measured["problem"] % 4 == 0
    others = measured[is_held_out]
    predicted = others.assign(predicted=predict(others, fit(measured[~is_held_out])))
    losses = others.loc[predicted.groupby("problem")["predicted"].idxmin(), "loss"]
    print(fit(measured))
    print(f"{len(losses)} other shapes: the choice takes {np.exp(np.log(losses).mean()):.3f} times")
    print(f"as long as the best config that was measured, and {losses.max():.2f} at worst")
