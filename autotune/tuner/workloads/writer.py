"""Writes problems and their counts as a workload."""

import csv
import io
from collections.abc import Mapping

from autotune.core.errors import errors_at
from autotune.core.problem import Problem, format_shape
from autotune.tuner.workloads.numbers import read_size


def format_workload(counts: Mapping[Problem, int]) -> str:
    """The CSV text, for `write_output`. No cell is empty, so no option changes how it reads."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("op", "shape", "dtype", "layout", "batch", "epilogue", "count"))
    for problem, count in counts.items():
        manner = (problem.dtype.name, problem.layout, problem.batch, problem.epilogue or "none")
        with errors_at(str(problem)):
            checked = read_size("count", str(count))
        writer.writerow((problem.op, format_shape(problem.shape), *manner, checked))
    return text.getvalue()
