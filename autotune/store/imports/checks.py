"""Checks exported records and turns them into rows to store."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from autotune.codegen.catalog import built_in_operations, user_steps_of
from autotune.codegen.flags import normalise_flags, split_pragma
from autotune.codegen.source import generated_source
from autotune.core.device import KNOWN_DEVICES, Device
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, suggestion, unknown
from autotune.core.operation import Signature
from autotune.core.plan import Plan
from autotune.core.problem import check_batch, format_shape, parse_shape
from autotune.core.trial import (
    CHAINED,
    TIMINGS,
    Recipe,
    Status,
    config_key,
    hash_source,
    hash_variant,
)
from autotune.store.details import STALE_MARK
from autotune.store.imports.audit import MISMATCH
from autotune.store.imports.fields import Fields
from autotune.store.imports.rows import Row
from autotune.store.schema import COSTS
from autotune.store.tables import EXPORTED

_OPTIONAL = ("tflops", "gb_per_s", "speedup", "joules", "peer_joules", "timing")
_NEEDED = [name for name in EXPORTED if name not in _OPTIONAL]
_EXPORT_AGAIN = "export it again with this release, or import its database"


def check_records(path: Path, records: Iterable[tuple[str, Any]]) -> list[Row]:
    rows = []
    for place, record in records:
        try:
            rows.append(_row(record, path))
        except AutotuneError as error:
            raise AutotuneError(f"{path}, {place}: {error}") from None
    return rows


def check_template(template: Path, imported: Path) -> None:
    """Queries render a template to see whether its results are stale, and a template is code."""
    leaves_the_built_in_ones = not template.is_absolute() and ".." in template.parts
    if leaves_the_built_in_ones or (os.access(template, os.F_OK) and template.samefile(imported)):
        raise AutotuneError(f"a recipe names {str(template)!r}, which cannot be a template")


def _row(record: Any, path: Path) -> Row:
    if not isinstance(record, dict):
        raise AutotuneError("this is not a record from `autotune export`")
    if record.get("exact") is False:
        raise AutotuneError("this is a nearest-shape answer from `query`, which was never measured")
    if missing := [name for name in _NEEDED if name not in record]:
        listed = ", ".join(missing[:4]) + (" and more" if missing[4:] else "")
        raise AutotuneError(f"it lacks {listed}; only what `autotune export` wrote can be imported")
    fields = Fields(record)
    fields.require("op", "shape", "dtype", "layout", "batch", "device", "family", "config")
    fields.require(
        "status", "provisional", "stale", "variant_hash", "source_hash", "recipe", "plan"
    )
    variant = _variant(fields, path)
    return {**_problem(fields, record["shape"]), **variant, **_outcome(fields)}


def _problem(fields: Fields, shape: Any) -> Row:
    op, layout, epilogue = map(fields.text, ("op", "layout", "epilogue"))
    shape = format_shape(parse_shape(shape if isinstance(shape, list) else str(shape)))
    dtype, batch = parse_dtype(fields.text("dtype")).name, check_batch(fields.count("batch") or 0)
    facts = {
        "flops": fields.number("flops"),
        "bytes": fields.number("bytes"),
        "signature": fields.nested("signature", _signature),
    }
    recipe = fields.nested("recipe", _recipe) if user_steps_of(op, epilogue) else None
    if recipe and recipe.step_file:
        fields.require("flops", "bytes")  # Only their file could work these out.
    elif op in built_in_operations():
        known = _built_in_problem(op, shape, dtype, layout, batch, epilogue)
        facts = {**known, **{name: fact for name, fact in facts.items() if fact is not None}}
    elif not all(map(fields.has, ("flops", "bytes", "definition", "current_definition"))):
        advice = suggestion(op, built_in_operations()) or f": {_EXPORT_AGAIN}"
        raise AutotuneError(f"{op!r} is not built in, and has no definition here{advice}")
    key = {"op": op, "shape": shape, "dtype": dtype, "layout": layout, "batch": batch}
    # Older exports have no such field, and were all timed back to back.
    if (timing := fields.text("timing").lower() or CHAINED) not in TIMINGS:
        raise unknown("timing", timing, TIMINGS)
    key |= {"epilogue": epilogue, "timing": timing}
    current = fields.text("current_definition")
    return {**key, **facts, "current_definition": current, **_device(fields)}


@cache
def _built_in_problem(op: str, *manner: Any) -> Row:
    operation = built_in_operations()[op]
    problem = operation.problem(*manner)
    flops, moved = map(float, operation.work(problem))
    spelling = {"layout": problem.layout, "epilogue": problem.epilogue}
    signature = operation.signature(problem).to_json()
    return {**spelling, "flops": flops, "bytes": moved, "signature": signature}


def _device(fields: Fields) -> Row:
    name = fields.text("device")
    device = fields.nested("device_description", _described) or KNOWN_DEVICES.get(name)
    if device is None:
        raise AutotuneError(f"the device {name!r} has no description: {_EXPORT_AGAIN}")
    if device.name != name:
        raise AutotuneError(f"the device is {name!r}, but its description is of {device.name!r}")
    return {"device": name, "device_description": json.dumps(asdict(device))}


def _variant(fields: Fields, path: Path) -> Row:
    family, source_hash, identity = map(fields.text, ("family", "source_hash", "variant_hash"))
    config, plan = fields.nested("config", config_key), fields.nested("plan", _plan)
    recipe = fields.nested("recipe", _recipe)
    assert config and plan and recipe
    template = Path(recipe.template)
    check_template(template, path)
    if hash_variant(family, config, source_hash, plan) != identity:
        raise AutotuneError(f"{MISMATCH}: one was changed, or the plan's keys reordered")
    for name in ("exact_source", "source"):
        if fields.has(name) and hash_source(fields.text(name)) != source_hash:
            raise AutotuneError(f"source_hash does not match {name}: it was changed or cut short")

    source, definition = fields.text("exact_source"), fields.text("definition")
    is_built_in = not (template.is_absolute() or recipe.include_dirs or recipe.extract)
    if is_built_in and not source:
        source = generated_source(recipe.to_json(), source_hash) or ""
    source = source or fields.text("source")
    split_pragma(source)  # It refuses flags that no compiler may be given.
    # Another release's built-in kernel can do without: it is stale, so only its config is used.
    if not (source or is_built_in):
        raise AutotuneError(f"the source of {family!r} is missing: {_EXPORT_AGAIN}")
    file = Path(recipe.step_file or template)
    file_is_elsewhere = file.is_absolute() and not os.access(file, os.R_OK)
    is_as_defined = definition == fields.text("current_definition")
    if fields.flag("stale") and file_is_elsewhere and is_as_defined:
        definition += STALE_MARK
    return {
        **{"family": family, "config": config, "plan": plan, "recipe": recipe.to_json()},
        **{"variant_hash": identity, "source_hash": source_hash, "source": source},
        "definition": definition,
    }


def _outcome(fields: Fields) -> Row:
    status = fields.text("status").lower()
    if status not in list(Status):
        raise unknown("status", status, Status)
    trial, finalist = _timing(fields), None
    if status == Status.OK:
        fields.require("time_us")
    if not fields.flag("provisional") and status == Status.OK:
        fields.require("spread")
        peer = {"peer": fields.text("peer") or None, "peer_us": fields.positive("peer_us")}
        doubts = {"spread": fields.number("spread"), "warning": fields.text("warning")}
        finalist = {**trial, **peer, **doubts}
        if first := fields.nested("first_trial", Fields):
            first.require("time_us")
            trial = _timing(first)
    costs = fields.nested("costs", Fields)
    return {
        **trial,
        "costs": costs and {name: costs.number(name) for name in COSTS},
        "status": status,
        "message": fields.text("message"),
        "error": fields.number("error"),
        "registers": fields.count("registers"),
        "joules": fields.positive("joules") if status == Status.OK else None,
        "peer_joules": fields.positive("peer_joules"),
        "finalist": finalist,
    }


def _timing(fields: Fields) -> Row:
    fields.require("measured_at")
    return {
        "time_us": fields.positive("time_us"),
        "toolchain": fields.text("toolchain"),
        "measured_at": fields.moment("measured_at"),
    }


def _plan(parts: dict[str, Any]) -> str:
    plan: object = Plan.from_json(json.dumps(parts))
    if not isinstance(plan, Plan):
        raise TypeError
    return plan.to_json()


def _recipe(parts: dict[str, Any]) -> Recipe:
    recipe = Recipe(**parts)
    names = [recipe.template, recipe.extract, recipe.step_file, *recipe.include_dirs]
    names += [*recipe.symbols, *(ctype + function for ctype, function in recipe.finishers)]
    if not isinstance(recipe.constants, dict) or not "".join(names).isprintable():
        raise TypeError
    normalise_flags(recipe.flags)
    return recipe


def _signature(parts: dict[str, Any]) -> str:
    return Signature.from_json(json.dumps(parts)).to_json()


def _described(parts: dict[str, Any]) -> Device:
    device = Device(**parts)
    sizes = (device.sm_count, device.shared_bytes, device.l2_bytes, device.memory_bytes)
    if not isinstance(device.arch, str) or min(device.generation, *sizes) < 0:
        raise ValueError
    return device
