"""T4, the Open Autotuning Results Schema, as Kernel Tuner and its analysis tools use it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

import pandas as pd

from autotune.core.trial import Status
from autotune.store.imports.merge import PROBLEM_COLUMNS
from autotune.store.tables import json_array, to_dicts, to_records

# For each failure, T4's name for it and the word that Kernel Tuner puts in place of its time.
_FAILURES = {
    Status.WRONG_RESULT: ("correctness", "RuntimeFailedConfig"),
    Status.OUT_OF_BOUNDS: ("correctness", "RuntimeFailedConfig"),
    Status.COMPILE_ERROR: ("compile", "CompilationFailedConfig"),
    Status.LAUNCH_ERROR: ("runtime", "RuntimeFailedConfig"),
    Status.CRASHED: ("runtime", "RuntimeFailedConfig"),
    Status.TIMEOUT: ("timeout", "RuntimeFailedConfig"),
}
_UNITS = {"tflops": "TFLOP/s", "gb_per_s": "GB/s", "speedup": "", "joules": "J", "registers": ""}
_OUR_OWN = ("family", "status", "message", "provisional", "stale", "toolchain", "variant_hash")


def t4_pieces(chunks: Iterable[pd.DataFrame]) -> Iterator[str]:
    # Sic: published T4 files spell the unit so.
    yield '{"schema_version": "1.0.0", "metadata": {"timeunit": "miliseconds"}, "results": '
    yield from json_array(_result(r) for chunk in chunks for r in to_dicts(to_records(chunk)))
    yield "}\n"


def _result(record: Mapping[str, Any]) -> dict[str, Any]:
    passed = record["status"] == Status.OK
    invalidity, time = (
        ("correct", record["time_us"] / 1e3) if passed else _FAILURES[record["status"]]
    )
    others = [
        {"name": name, "value": record[name], "unit": unit}
        for name, unit in _UNITS.items()
        if passed and record[name] is not None
    ]
    return {
        "timestamp": str(datetime.fromisoformat(record["measured_at"])),
        # Two families may have equal configs, and consumers tell results apart by this alone.
        "configuration": {"family": record["family"], **record["config"]},
        "times": {"runtimes": [time]} if passed else {},
        "invalidity": invalidity,
        "correctness": int(passed),
        "measurements": [{"name": "time", "value": time, "unit": "ms" if passed else ""}, *others],
        "objectives": ["time"],
        "problem": {name: record[name] for name in PROBLEM_COLUMNS},
        **{name: record[name] for name in _OUR_OWN},
    }
