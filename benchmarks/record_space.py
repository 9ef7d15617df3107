"""Measures every legal config of one family, as a table that `autotune replay` reads.

python benchmarks/record_space.py > results/space-wgmma-h100.csv
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

import autotune

PROBLEM = {"op": "matmul", "shape": "1536x2304x768", "dtype": "bfloat16", "layout": "nt"}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        db, (op, shape, dtype, layout) = Path(scratch, "space.db"), PROBLEM.values()
        search = {"family": "wgmma", "sampler": "exhaustive"}
        autotune.tune(op, shape, dtype=dtype, layout=layout, **search, db=db)
        # Finalists' times come from a longer, throttled run; this takes each one's first trial.
        trials = json.loads(autotune.export(all=True, db=db))
    times = [(trial["first_trial"] or trial)["time_us"] for trial in trials]
    table = pd.DataFrame([trial["config"] for trial in trials])
    table["time_ms"] = pd.Series(times, dtype=float) / 1e3
    table.sort_values(list(table.columns)).to_csv(sys.stdout, index=False, float_format="%.6f")
