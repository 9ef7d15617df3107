"""Runs a variant under compute-sanitizer, or AddressSanitizer on the CPU.

They see what outputs and fences cannot: races that happen to end well, and stray accesses to shared
memory.
"""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.trial import Status, Variant, VariantError
from autotune.device.child import Child, ChildDiedError, ChildTimeoutError
from autotune.device.cpu.compiler import HostCompiler
from autotune.device.gpu.nvcc import find_tool
from autotune.device.measurement.worker import CompiledPlan, Worker
from autotune.device.session import DeviceSession

SECONDS = 120.0


@dataclass(frozen=True)
class _Tool:
    name: str
    finding: str
    """A pattern for the lines that report a fault."""
    verdict: Status
    all_clear: str = ""
    """A pattern that shows that the tool was watching."""
    wrapper: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


def sanitizer_for(device: Device) -> str:
    """The path of the program or library. Raises if there is none."""
    if not device.is_cpu:
        return find_tool("compute-sanitizer")
    command = [*HostCompiler.find().command, "-print-file-name=libasan.so"]
    library = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if not Path(library).is_file():
        raise AutotuneError("--sanitize needs AddressSanitizer's libasan.so, which comes with g++")
    return library


def run_sanitizers(session: DeviceSession, variant: Variant) -> list[str]:
    """Raises `VariantError` for a fault, and gives a warning for each tool that ran out of time."""
    sanitizer = sanitizer_for(session.device)
    if session.device.is_cpu:
        compiler = replace(HostCompiler.find(), extra_flags=("-fsanitize=address", "-g"))
        binary = compiler.compile(variant.source, variant.plan.entries)
        environment = {
            "LD_PRELOAD": f"{sanitizer} libstdc++.so.6",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        finding = r"SUMMARY: AddressSanitizer: (.*)"
        tools = [_Tool("AddressSanitizer", finding, Status.OUT_OF_BOUNDS, environment=environment)]
    else:
        binary = session.compile(variant).result()
        tools = _compute_sanitizer_tools(sanitizer, variant)
    session.release_memory()
    compiled = CompiledPlan(variant.plan, binary)
    return [warning for tool in tools if (warning := _watch(tool, session, compiled))]


def _compute_sanitizer_tools(program: str, variant: Variant) -> list[_Tool]:
    # Only the variant's own kernels are slowed down, not the reference.
    names = [entry.partition("<")[0].rpartition(":")[2].strip() for entry in variant.plan.kernels]
    filters = [word for name in names for word in ("--kernel-name", f"kns={name}")]
    common = (program, "--report-api-errors", "no", "--print-limit", "4", *filters, "--tool")
    return [
        _Tool(
            "memcheck",
            r"========= ((?:Invalid|Out-of-range|Misaligned|Stack overflow|Illegal) .*\n.*)",
            Status.OUT_OF_BOUNDS,
            "ERROR SUMMARY: 0 errors",
            (*common, "memcheck"),
        ),
        _Tool(
            "racecheck",
            r"========= Error: (Race reported .*\n.*)",
            Status.WRONG_RESULT,
            r"RACECHECK SUMMARY: .*\(0 errors",
            (*common, "racecheck"),
        ),
    ]


def _watch(tool: _Tool, session: DeviceSession, compiled: CompiledPlan) -> str | None:
    child = Child(Worker(), wrapper=tool.wrapper, environment=tool.environment)
    failure: Exception | None = None
    launched = False
    try:
        try:
            child.call("open", session.device_choice, timeout=SECONDS)
            child.call("prepare", session.setup(), timeout=SECONDS)
            launched = True
            child.call("run", "run_once", compiled, timeout=SECONDS)
        except (VariantError, ChildDiedError, ChildTimeoutError) as error:
            failure = error
        child.finish(SECONDS)
        output = child.output
    finally:
        child.close()

    if launched and (finding := re.search(tool.finding, output)):
        words = finding[1].replace("=========", "").split()
        raise VariantError(tool.verdict, f"{tool.name}: {' '.join(words)}")
    if launched and isinstance(failure, VariantError):
        raise VariantError(failure.status, f"under {tool.name}: {failure.message}")
    if isinstance(failure, ChildTimeoutError):
        return f"{tool.name} did not finish in {SECONDS:g} s; sanitize a smaller shape"
    if failure or not re.search(tool.all_clear, output):
        return f"{tool.name} gave no verdict: {failure or ' '.join(output.split()[-30:])}"
    return None
