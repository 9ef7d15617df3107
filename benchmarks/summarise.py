"""Prints the tables of the suite from `autotune bench`'s CSV, and draws their chart.

    python benchmarks/summarise.py results/bench-h100.csv docs/speedup.svg

It needs matplotlib.
"""

import sys
from statistics import geometric_mean

import pandas as pd
from matplotlib import pyplot as plt

TENSOR_CORES = ["bfloat16 nn", "bfloat16 nt", "tf32 nn", "float8_e4m3 nt", "int8 nt"]
MATMULS = [*TENSOR_CORES, "float32 nn", "float64 nn", "int32 nn"]
TRANSPOSES = ["int8 nn", "bfloat16 nn", "float32 nn", "float64 nn"]


def read_suite(path: str, op: str, of_models: bool = False) -> pd.DataFrame:
    """The rows of the suite that have a baseline, by group and then by size."""
    rows = pd.read_csv(path).dropna(subset=["group", "speedup"]).query("op == @op")
    rows = rows[rows["group"].str.startswith("model ") == of_models]
    sizes = rows[["m", "n", "k"]].dropna(axis="columns").astype(int)
    return rows.assign(
        shape=sizes.astype(str).agg("x".join, axis="columns"),
        size=sizes.prod(axis="columns"),
        kind=rows["dtype"] + " " + rows["layout"],
        tuned=rows["tuned_peer_us"] / rows["time_us"],
        chained=rows["chained_peer_us"] / rows["chained_us"],
    ).sort_values(["group", "size", "m"])


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts).replace("nan", "n/a") + " |")


def print_summary(suite: pd.DataFrame, kinds: list[str]) -> None:
    for kind in kinds:
        rows = suite[suite["kind"] == kind]
        first, tuned = rows["speedup"], rows["tuned"]
        aligned = geometric_mean(first[rows["group"] != "ragged"])
        figures = (geometric_mean(first), aligned, first.min(), geometric_mean(tuned), tuned.min())
        print_row(kind, len(rows), *figures, geometric_mean(rows["chained"]))
    print()


def print_models(suite: pd.DataFrame) -> None:
    for name, rows in (*suite.groupby("group"), ("all", suite)):
        first, worst = rows["speedup"], rows.loc[rows["speedup"].idxmin()]
        others = map(geometric_mean, (rows["tuned"], rows["chained"]))
        print_row(name, len(rows), geometric_mean(first), first.min(), worst["shape"], *others)
    print()


def by_shape(suite: pd.DataFrame, kinds: list[str]) -> pd.DataFrame:
    return suite.pivot_table("speedup", ["group", "shape"], "kind", sort=False)[kinds]


def draw(table: pd.DataFrame, path: str) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    for index, (kind, marker) in enumerate(zip(table.columns, "os^Dv", strict=True)):
        places = [place + (index - 2) / 7 for place in range(len(table))]
        axes.plot(table[kind], places, marker, markersize=4.5, label=kind)
    for place in range(0, len(table), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.94", zorder=0)
    axes.set_yticks(range(len(table)), map(" ".join, table.index))
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.set_xscale("log")
    ticks = [0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 6]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8, zorder=1)
    axes.set_xlabel("Speed relative to cuBLASLt's first choice")
    axes.legend(loc="upper right")
    figure.savefig(path)


if __name__ == "__main__":
    print_models(read_suite(sys.argv[1], "matmul", of_models=True))
    for op, kinds in (("matmul", MATMULS), ("transpose", TRANSPOSES)):
        print_summary(read_suite(sys.argv[1], op), kinds)
    for shape, speedups in by_shape(read_suite(sys.argv[1], "transpose"), TRANSPOSES).iterrows():
        print_row(*shape, *speedups)
    draw(by_shape(read_suite(sys.argv[1], "matmul"), TENSOR_CORES), sys.argv[2])
