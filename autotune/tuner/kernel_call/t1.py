"""Reads T1, the Open Autotuning Input Schema, as benchmark_hub writes it."""

import json
from dataclasses import replace
from pathlib import Path

from autotune.codegen.expressions import Expression
from autotune.core.errors import AutotuneError, errors_at
from autotune.core.plan import Scalar, illegal_as_error
from autotune.tuner.kernel_call.call import Axis, Formula, KernelCall, listed_values, restriction_of
from autotune.tuner.kernel_call.job import job_of_call
from autotune.tuner.kernel_call.t1_arrays import T1Arguments
from autotune.tuner.kernel_call.t1_fields import T1Object
from autotune.tuner.kernel_call.value_lists import parse_values
from autotune.tuner.request import Job
from autotune.tuner.user_kernel.options import split_flags

MAX_FILE_BYTES = 2**20


def read_t1(path: Path) -> Job:
    with errors_at(str(path)), illegal_as_error():
        root = _load(path)
        budgets = {
            budget.keyword("Type", ("TuningDuration", "ConfigurationCount")): budget
            for budget in root.objects("Budget")
        }
        limits = {kind: budget.get("BudgetValue", int, float) for kind, budget in budgets.items()}
        if not all(1 <= limit <= 10**6 for limit in limits.values()):
            raise AutotuneError("a BudgetValue is from 1 to 1,000,000")
        job = job_of_call(_call(root, path.parent))
    trials = limits.get("ConfigurationCount")
    seconds = limits.get("TuningDuration")
    return replace(job, place=str(path), trials=trials and int(trials), seconds=seconds)


def _load(path: Path) -> T1Object:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise AutotuneError(f"a T1 file has at most {MAX_FILE_BYTES >> 20} MiB")
        return T1Object("", json.loads(path.read_bytes()))
    except OSError as error:
        raise AutotuneError(f"cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise AutotuneError(f"it is not JSON: {error}") from None


def _call(root: T1Object, folder: Path) -> KernelCall:
    kernel, configs = root.object("KernelSpecification"), root.object("ConfigurationSpace")
    kernel.keyword("Language", ["CUDA"])
    space: dict[str, list[Scalar]] = {}
    default = {}
    for parameter in configs.objects("TuningParameters"):
        name, values = parameter.get("Name", str), parameter.get("Values", str, list)
        if name in space:
            raise AutotuneError(f"two parameters are named {name!r}")
        if isinstance(values, str):
            values = parse_values(parameter.place_of("Values"), values)
        space[name] = listed_values(name, values)
        default[name] = _default(parameter, space[name])
    conditions = [each.expression("Expression") for each in configs.objects("Conditions")]
    sizes = kernel.expressions("ProblemSize") if "ProblemSize" in kernel else []
    shape = [size.evaluate({}) for size in sizes if not size.names]
    axes = [_axis(kernel, letter, sizes[at : at + 1]) for at, letter in enumerate("XYZ")]
    # In a size, a parameter stands for the list of its values.
    arguments = T1Arguments(kernel, {**space, "ProblemSize": shape}, folder)
    return KernelCall(
        entry=kernel.get("KernelName", str).strip(),
        source=folder / kernel.get("KernelFile", str),
        problem_size=shape if len(shape) == len(sizes) <= 3 else [],
        arrays=arguments.arrays,
        args=arguments.args,
        space=space,
        axes=axes,
        shared=kernel.expression("SharedMemory", 0).evaluate,
        restrictions=[restriction_of(condition, space) for condition in conditions],
        symbols=arguments.symbols,
        flags=split_flags("CompilerOptions", kernel.get("CompilerOptions", list, default=[])),
        folder=folder,
        default=default,
        answers=arguments.answers,
        tolerance=arguments.tolerance,
        lengthened=arguments.lengthened,
    )


def _default(parameter: T1Object, values: list[Scalar]) -> Scalar:
    """benchmark_hub may give it in a list, or give another than a parameter's only value."""
    given = parameter.get("Default", int, float, str, list, default=values[0])
    given = given[0] if given and isinstance(given, list) else given
    if len(values) > 1 and given not in values:
        raise AutotuneError(
            f"{parameter.place_of('Default')}, {given!r:.40}, is not among its Values"
        )
    return values[values.index(given) if given in values else 0]


def _axis(kernel: T1Object, letter: str, problem_size: list[Expression]) -> Axis:
    """benchmark_hub's grids follow from `ProblemSize`, and its `GlobalSize` is often wrong."""
    block: Formula = kernel.object("LocalSize").expression(letter, 1).evaluate
    if "ProblemSize" in kernel and any(f"GridDiv{each}" in kernel for each in "XYZ"):
        key = f"GridDiv{letter}"
        given = kernel.expressions(key) if key in kernel else []
        divisors: list[Formula] = [each.evaluate for each in given]
        return Axis(
            block, problem_size[0].evaluate if problem_size else lambda _: 1, divisors or [block]
        )
    counts_threads = kernel.keyword("GlobalSizeType", ("CUDA", "OpenCL"), "CUDA") == "OpenCL"
    size = kernel.object("GlobalSize").expression(letter, 1).evaluate
    return Axis(block, size, [block] * counts_threads)
