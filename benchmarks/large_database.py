"""The time and peak memory of `export --all` and `report`, with 500,000 trials stored.

python benchmarks/large_database.py [PROBLEMS]

The trials are spread over 500 problems, or as many as are given. They are copies of 1,000 real
wgmma variants, with their sources and plans. Exports go to /dev/null: as JSON they take 15 GB.
"""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from autotune.codegen.catalog import load_tunable
from autotune.codegen.source import make_variant
from autotune.codegen.space import legal_spaces
from autotune.core.device import H100
from autotune.core.trial import Status, Trial
from autotune.store.database import Database

TRIALS, VARIANTS, FINALISTS = 500_000, 1000, 8
COMMANDS = [
    ["report"],
    *(["export", "--all", "--format", format] for format in ("csv", "t4", "json")),
]


def store_one_search(db):
    tunable, rng = load_tunable("matmul"), random.Random(0)
    problem = tunable.operation.problem("4096x4096x4096", "bfloat16", "nt")
    [family] = [family for family in tunable.families if family.name == "wgmma"]
    [space] = legal_spaces([family], problem, H100)
    with Database(db, create=True) as database:
        stored = database.add_problem(H100, tunable, problem)
        for config in rng.sample(space.configs, VARIANTS):
            variant = make_variant(family, problem, config, H100)
            outcome = (Status.OK, "", rng.uniform(170, 900), 0.1, 168)
            if rng.random() < 0.05:
                outcome = (Status.TIMEOUT, "still running after 3 s")
            database.add_trial(stored, Trial(variant, "nvcc", *outcome))


def inflate(db, problems):
    """Replaces that search by copies of its trials."""
    each = TRIALS // problems
    counting = "WITH RECURSIVE numbers(i) AS (SELECT 0 UNION SELECT i + 1 FROM numbers LIMIT {})"
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute(
            f"""{counting.format(problems)} INSERT INTO problems
                SELECT NULL, device, op, (8 + 8 * i) || 'x2000x1000', dtype, layout, batch,
                    epilogue, flops, bytes, definition, timing FROM problems, numbers"""
        )
        sql.execute(
            f"""{counting.format(each)} INSERT INTO trials
                SELECT NULL, p.id, printf('%016x%016x', p.id, i), family, config, source_hash, plan,
                    recipe, t.definition, toolchain, status, message, time_us + i * 1e-6, error,
                    registers, measured_at
                FROM problems p CROSS JOIN numbers CROSS JOIN trials t
                WHERE p.id > 1 AND t.id = 1 + (p.id + i) % {VARIANTS}"""
        )
        sql.execute("DELETE FROM trials WHERE problem = 1")
        sql.execute(
            f"""INSERT INTO finalists
                SELECT NULL, problem, id, time_us, 0, 'cublas', 180, '', toolchain, measured_at
                FROM trials JOIN (
                    SELECT id, row_number() OVER (PARTITION BY problem ORDER BY time_us) AS place
                    FROM trials WHERE status = 'ok'
                ) USING (id) WHERE place <= {FINALISTS}"""
        )


def measure(folder, *arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "autotune", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    figures = f"{seconds:.0f} s ({busy:.0f} s of CPU), {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"
    return f"failed after {figures}" if status else figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        db = Path(scratch, "large.db")
        store_one_search(db)
        inflate(db, int(sys.argv[1]) if sys.argv[1:] else 500)
        for command in COMMANDS:
            print(f"{' '.join(command)}: {measure(scratch, *command, '--db', db)}", flush=True)
