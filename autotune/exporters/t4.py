"""T4, the Open Autotuning Results Schema, as Kernel Tuner and its analysis tools use it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

import pandas as pd

from autotune.core.trial import Status
from autotune.store.chunks import TrialChunks
from autotune.store.database import Database
from autotune.store.imports.merge import PROBLEM_COLUMNS
from autotune.store.tables import json_array, to_dicts, to_records

INDEXED = ("measured_at", "status")

# For each failure, T4's name for it and the word that Kernel Tuner puts in place of its time.
_FAILURES = {
    Status.WRONG_RESULT: ("correctness", "RuntimeFailedConfig"),
    Status.OUT_OF_BOUNDS: ("correctness", "RuntimeFailedConfig"),
    Status.COMPILE_ERROR: ("compile", "CompilationFailedConfig"),
    Status.LAUNCH_ERROR: ("runtime", "RuntimeFailedConfig"),
    Status.CRASHED: ("runtime", "RuntimeFailedConfig"),
    Status.TIMEOUT: ("timeout", "RuntimeFailedConfig"),
}
# As Kernel Tuner writes them and its analysis reads them. The schema alone says `compilation_time`.
_TIMES = {
    "compile_seconds": "compilation",
    "framework_seconds": "framework",
    "search_seconds": "search_algorithm",
    "validation_seconds": "validation",
}
_UNITS = {"tflops": "TFLOP/s", "gb_per_s": "GB/s", "speedup": "", "joules": "J", "registers": ""}
_OUR_OWN = ("family", "status", "message", "provisional", "stale", "toolchain", "variant_hash")


def t4_pieces(trials: TrialChunks, database: Database) -> Iterator[str]:
    """The index of `trials` must have `INDEXED`."""
    # Sic: published T4 files spell the unit so.
    yield '{"schema_version": "1.0.0", "metadata": {"timeunit": "miliseconds"}, "results": '
    yield from json_array(_results(trials.read(_ordered_ids(trials.index)), database))
    yield "}\n"


def _ordered_ids(index: pd.DataFrame) -> list[int]:
    """Oldest first, but autotuning_methodology refuses a file that begins with a failure."""
    by_age = index.sort_values("measured_at", kind="stable")
    first_pass = by_age["trial_id"][by_age["status"] == Status.OK].head(1).tolist()
    return list(dict.fromkeys([*first_pass, *by_age["trial_id"].tolist()]))


def _results(chunks: Iterable[pd.DataFrame], database: Database) -> Iterator[dict[str, Any]]:
    for chunk in chunks:
        ids = chunk["trial_id"].tolist()
        costs = database.costs(ids)
        for id, record in zip(ids, to_dicts(to_records(chunk)), strict=True):
            yield _result(record, costs.get(id, {}))


def _result(record: Mapping[str, Any], costs: Mapping[str, float]) -> dict[str, Any]:
    passed = record["status"] == Status.OK
    invalidity, time = (
        ("correct", record["time_us"] / 1e3) if passed else _FAILURES[record["status"]]
    )
    others = [
        {"name": name, "value": record[name], "unit": unit}
        for name, unit in _UNITS.items()
        if passed and record[name] is not None
    ]
    times = {_TIMES[name]: seconds * 1e3 for name, seconds in costs.items()}
    return {
        "timestamp": str(datetime.fromisoformat(record["measured_at"])),
        # Two families may have equal configs, and consumers tell results apart by this alone.
        "configuration": {"family": record["family"], **record["config"]},
        "times": {**times, "runtimes": [time]} if passed else times,
        "invalidity": invalidity,
        "correctness": int(passed),
        "measurements": [{"name": "time", "value": time, "unit": "ms" if passed else ""}, *others],
        "objectives": ["time"],
        "problem": {name: record[name] for name in PROBLEM_COLUMNS},
        **{name: record[name] for name in _OUR_OWN},
    }
