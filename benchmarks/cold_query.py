"""A whole `autotune query` process: on the shipped results, and with a million trials stored.

python benchmarks/cold_query.py
"""

import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.resources import files
from pathlib import Path

PROBLEMS, TRIALS, FINALISTS = 1000, 1000, 8
KIND = ["--dtype", "bf16", "--layout", "nt"]
QUERIES = {
    "a tuned shape": ["4096x4096x4096", *KIND],
    "an untuned shape": ["1500x2304x768", *KIND],
    "that in every type and layout": ["1500x2304x768"],
}


def autotune(folder, *arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "autotune", *map(str, arguments)]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def inflate(db):
    """Copies one real trial, with its plan and recipe, into many problems of the same kind.

    As in a real search, no two trials of a problem have the same config.
    """
    counting = "WITH RECURSIVE numbers(i) AS (SELECT 1 UNION SELECT i + 1 FROM numbers LIMIT {})"
    with closing(sqlite3.connect(db)) as sql, sql:
        [(model,)] = sql.execute(
            """SELECT id FROM problems
               WHERE shape = '4096x4096x4096' AND dtype = 'bfloat16' AND layout = 'nt'"""
        )
        [(real,)] = sql.execute("SELECT max(id) FROM problems")
        sql.execute(
            f"""{counting.format(PROBLEMS)} INSERT INTO problems
                SELECT NULL, device, op, (8 * i) || 'x2000x1000', dtype, layout, batch, epilogue,
                    flops, bytes, definition, timing FROM problems, numbers WHERE id = {model}"""
        )
        sql.execute(
            f"""{counting.format(TRIALS)} INSERT INTO trials
                SELECT NULL, p.id, i, family, iif(i = 1, config, json_set(config, '$.loser', i)),
                    source_hash, plan, recipe, t.definition, toolchain, status, message, 10 + i,
                    error, registers, measured_at
                FROM problems p CROSS JOIN trials t CROSS JOIN numbers
                WHERE p.id > {real}
                AND t.id = (SELECT min(id) FROM trials WHERE problem = {model})"""
        )
        sql.execute(
            f"""INSERT INTO finalists
                SELECT NULL, problem, id, time_us, 0, 'cublas', 12, '', toolchain, measured_at
                FROM trials WHERE problem > {real} AND time_us <= 10 + {FINALISTS}"""
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        db = Path(scratch, "large.db")
        autotune(scratch, "import", files("autotune.results") / "winners-h100.csv", "--db", db)
        inflate(db)
        for store, options in (("shipped", []), ("a million trials", ["--db", db])):
            for name, asked in QUERIES.items():
                query = ["query", "matmul", *asked, "--json"]
                seconds = statistics.median(autotune(scratch, *query, *options) for _ in range(3))
                print(f"{store}, {name}: {seconds:.2f} s")
