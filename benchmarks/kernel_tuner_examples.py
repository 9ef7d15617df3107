"""Runs Kernel Tuner's CUDA examples with only the import changed.

python benchmarks/kernel_tuner_examples.py KERNEL_TUNER/examples/cuda [NAME...]

Kernel Tuner must be installed too, as some examples use its helpers on the results.
"""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def with_our_import(text):
    text = re.sub(r"(?m)^import kernel_tuner$", "from autotune import kernel_tuner", text)
    return re.sub(r"(?m)^from (kernel_tuner import (tune|run)_kernel)", r"from autotune.\1", text)


def run(example, seconds):
    """Its row: whether it ended well, the configs that passed and failed, and why it stopped."""
    if (text := with_our_import(example.read_text())) == example.read_text():
        return example.stem, False, 0, 0, "it calls neither tune_kernel nor run_kernel"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(example.parent, folder, dirs_exist_ok=True)
        Path(folder, example.name).write_text(text)
        module = ["-m", "pytest", "-q"] * example.name.startswith("test_")
        started = time.monotonic()
        ended = subprocess.run(
            ["timeout", "--signal=KILL", str(seconds), sys.executable, *module, example.name],
            cwd=folder,
            env=os.environ | {"AUTOTUNE_DB": f"{folder}/autotune.db", "PYTHONUNBUFFERED": "1"},
            capture_output=True,
            text=True,
        )
    print(f"== {example.name}", ended.stdout[-500:], ended.stderr[-2000:], file=sys.stderr)
    passed = sum(map(int, re.findall(r"(?m)^Best of (\d+)", ended.stdout)))
    summaries = " ".join(re.findall(r"failures: ([^;]*)", ended.stderr))
    failed = sum(map(int, re.findall(r"\d+", summaries)))
    reason = "".join(ended.stderr.strip().splitlines()[-1:]) if ended.returncode else ""
    if time.monotonic() - started >= seconds:
        reason = f"stopped after {seconds} s"
    return example.stem, not ended.returncode, passed, failed, reason


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=int, default=600, help="for each example")
    parser.add_argument("--jobs", type=int, default=1, help="at once; more spoil their times")
    given = parser.parse_args()
    named = [given.folder / f"{name}.py" for name in given.names]
    examples = named or sorted(given.folder.glob("*.py"))
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["example", "runs", "passed", "failed", "reason"])
    with ThreadPoolExecutor(given.jobs) as threads:
        table.writerows(threads.map(partial(run, seconds=given.seconds), examples))


if __name__ == "__main__":
    main()
