"""Prints the tables of docs/benchmarks.md from `autotune bench`'s CSV, and draws its chart.

    python benchmarks/summarise.py results/bench-h100.csv docs/speedup.svg

It needs matplotlib.
"""

import sys
from statistics import geometric_mean

import pandas as pd
from matplotlib import pyplot as plt

LAYOUTS = {"nn": "#1b6ca8", "nt": "#e08a1e"}


def read_suite(path: str) -> pd.DataFrame:
    """The bfloat16 matmuls of the suite, by group and then by size."""
    rows = pd.read_csv(path, dtype={"m": str, "n": str, "k": str})
    rows = rows[(rows["op"] == "matmul") & (rows["dtype"] == "bfloat16") & rows["group"].notna()]
    return (
        rows[rows["layout"].isin(list(LAYOUTS))]
        .assign(
            shape=rows["m"] + "x" + rows["n"] + "x" + rows["k"],
            tuned=rows["tuned_peer_us"] / rows["time_us"],
        )
        .sort_values(["group", "floor_us", "layout"])
    )


def print_tables(suite: pd.DataFrame) -> None:
    for layout, rows in suite.groupby("layout"):
        aligned = rows[rows["group"] != "ragged"]
        for column, peer in (("speedup", "first choice"), ("tuned", "best of eight")):
            figures = (
                geometric_mean(rows[column]),
                geometric_mean(aligned[column]),
                rows[column].min(),
            )
            print(f"| `{layout}` | {peer} | " + " | ".join(f"{x:.2f}" for x in figures) + " |")
    print()
    for (group, shape), rows in suite.groupby(["group", "shape"], sort=False):
        cells = (f"{r.time_us:.4g} | {r.speedup:.2f} | {r.tuned:.2f}" for r in rows.itertuples())
        print(f"| {group} | {shape} | {' | '.join(cells)} |")


def draw(suite: pd.DataFrame, path: str) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    for offset, (layout, colour) in zip((-0.2, 0.2), LAYOUTS.items(), strict=True):
        rows = suite[suite["layout"] == layout]
        places = [place + offset for place in range(len(rows))]
        axes.barh(places, rows["speedup"] - 1, 0.4, left=1, color=colour, label=layout)
    axes.set_yticks(range(len(rows)), rows["group"] + " " + rows["shape"])
    axes.set_xscale("log")
    ticks = [0.8, 1, 1.25, 1.5, 2, 3, 4, 6]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speed relative to cuBLASLt's first choice (bfloat16)")
    axes.legend(title="Layout")
    figure.savefig(path)


if __name__ == "__main__":
    suite = read_suite(sys.argv[1])
    print_tables(suite)
    draw(suite, sys.argv[2])
