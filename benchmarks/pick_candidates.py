"""Picks the few Hopper configs that serve random shapes best, for `candidates.py`.

python benchmarks/pick_candidates.py              # a long list, by the cost model
python benchmarks/pick_candidates.py TIMES.csv    # the part of those that measured best

TIMES.csv is from `record_configs.py --candidates`. This needs no GPU.
"""

import itertools
import sys
import textwrap
from collections import defaultdict
from random import Random

import numpy as np
from autotune.templates.matmul.hopper.candidates import COLUMNS
from autotune.templates.matmul.hopper.costs import COSTS
from fit_costs import config_of, predict, read
from untuned_shapes import random_shape

from autotune.codegen.catalog import load_tunable
from autotune.core.device import H100
from autotune.core.family import make_plan
from autotune.core.plan import IllegalConfigError, collecting_guards
from autotune.core.symbolic import _OPERATORS, Expr

MATMUL = load_tunable("matmul")
OPERATORS = {**_OPERATORS, "select": np.where}
FAMILIES = {family.name: family for family in MATMUL.families if family.name in COLUMNS}
# By type: the lengths of the long and the short list, and how many shapes to draw in each layout.
WANTED = {
    "bfloat16": (120, 56, {"nt": 2400, "nn": 1000, "tn": 300, "tt": 100}),
    "float8_e4m3": (45, 28, {"nt": 2400}),
}
MOST_ACCUMULATORS = 192  # For each thread. More would spill with an epilogue.
UNMEASURED_LOSS = 1.6
STRESS = 8
"""A shape's loss is raised to this power, so that no shape is left far behind."""


def draw(random):
    """One in four has a wider range, with thin and tall shapes."""
    if random.random() < 0.75:
        return random_shape(random)
    while True:
        m, n, k = (round(2 ** random.uniform(0, top)) for top in (18, 13, 12))
        if m * n * k < 2**32:
            return m, 16 * n, 16 * k


def evaluate(size, values, known):
    """On all shapes at once."""
    if not isinstance(size, Expr):
        return size
    if not size.operands:
        return values[size.op]
    if id(size) not in known:
        known[id(size)] = OPERATORS[size.op](*(evaluate(o, values, known) for o in size.operands))
    return known[id(size)]


def estimates(family, config, dtype, layout, shapes):
    """Infinite where the config is illegal."""
    problem = MATMUL.operation.symbolic(MATMUL.operation.problem((1, 1, 1), dtype, layout))
    values, known = defaultdict(int, zip("mnk", shapes.T, strict=True)), {}
    try:
        plan = make_plan(family, problem, config, H100)
    except IllegalConfigError:
        return np.full(len(shapes), np.inf)
    with collecting_guards(), np.errstate(all="ignore"):
        time = family.estimate(problem, config, H100)
        guards = (evaluate(guard.condition, values, known) for guard in plan.guards)
        is_legal = np.all(np.broadcast_arrays(*guards), axis=0)
        sums = plan.constants["left_rows"] * plan.constants["right_rows"] // 128
        sums //= 1 if config.get("ping_pong") else config["consumers"]
        return np.where(
            is_legal & (sums <= MOST_ACCUMULATORS), evaluate(time, values, known), np.inf
        )


def estimate_all(kernels, dtype, layouts):
    """A row for each kernel, and a column for each shape that any of them takes."""
    random, times = Random(0), []
    drawn = {layout: np.array([draw(random) for _ in range(n)]) for layout, n in layouts.items()}
    for name, row in kernels:
        family = FAMILIES[name]
        config = {**family.starts[0], **dict(zip(COLUMNS[name], row, strict=True))}
        times.append(
            np.concatenate([estimates(family, config, dtype, *of) for of in drawn.items()])
        )
    return np.array(times)[:, np.isfinite(np.min(times, axis=0))]


def long_list(dtype, count, layouts):
    kernels = [
        (name, row)
        for name, family in FAMILIES.items()
        for row in itertools.product(*(family.space[column] for column in COLUMNS[name]))
    ]
    times = estimate_all(kernels, dtype, layouts)
    losses, picked = np.minimum(times / times.min(axis=0), 4) ** STRESS, []

    def best_to_add(others):
        so_far = losses[others].min(axis=0, initial=np.inf)
        return int(np.minimum(losses, so_far).mean(axis=1).argmin())

    for _ in range(count):
        picked.append(best_to_add(picked))
    for _ in range(3 * count):  # An early pick may have been overtaken by later ones.
        picked = [*picked[1:], best_to_add(picked[1:])]
    return [kernels[index] for index in picked]


def short_list(dtype, count, layouts, measured):
    """Drops the kernel that is missed least, again and again. The model chooses, as in a call, but
    the measured time counts. Estimates stand in for the layouts and shapes that have none."""

    def kernel(name, config):
        return name, tuple(config[column] for column in COLUMNS[name])

    measured = measured[measured["dtype"] == dtype]
    of_rows = [kernel(row.family, config_of(row)) for row in measured.itertuples()]
    kernels = sorted(set(of_rows))
    places = list(map(kernels.index, of_rows))
    measured = measured.assign(place=places, predicted=predict(measured, COSTS))
    predicted, losses = (
        measured.pivot_table(column, "place", "problem")
        .reindex(range(len(kernels)))
        .fillna(unknown)
        for column, unknown in (("predicted", np.inf), ("loss", UNMEASURED_LOSS))
    )
    times = estimate_all(kernels, dtype, layouts)[:, ::5]
    predicted = np.hstack([predicted, times])
    losses = np.hstack([losses, np.minimum(times / times.min(axis=0), 4)]) ** STRESS

    def loss_without(dropped):
        rest = np.array([index for index in kept if index != dropped])
        return losses[rest[predicted[rest].argmin(axis=0)], range(losses.shape[1])].mean()

    kept = list(range(len(kernels)))
    while len(kept) > count:
        kept.remove(min(kept, key=loss_without))
    return [kernels[index] for index in kept]


if __name__ == "__main__":
    for dtype, (many, few, layouts) in WANTED.items():
        if paths := sys.argv[1:]:
            chosen = short_list(dtype, few, layouts, read(paths))
        else:
            chosen = long_list(dtype, many, layouts)
        for name, rows in itertools.groupby(sorted(chosen), key=lambda kernel: kernel[0]):
            text = " ".join(f"{row},".replace(" ", "_") for _, row in rows)
            lines = textwrap.indent(textwrap.fill(text, 92), " " * 8).replace("_", " ")
            print(f'    ("{dtype}", "{name}"): [\n{lines}\n    ],')
