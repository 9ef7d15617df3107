"""T4, the Open Autotuning Results Schema, as Kernel Tuner and its analysis tools use it."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from autotune.model.trial import Status
from autotune.store.merging import PROBLEM_COLUMNS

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


def to_t4(records: Iterable[Mapping[str, Any]]) -> str:
    in_time_order = sorted(records, key=lambda record: record["measured_at"])
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "miliseconds"},  # Sic: published T4 files spell it so.
        "results": list(map(_result, in_time_order)),
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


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
