"""The two functions. Their first parameters are in Kernel Tuner's order."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.codegen.source import make_variant
from autotune.core.errors import AutotuneError, NoResultError, suggestion
from autotune.core.plan import IllegalConfigError
from autotune.core.trial import VariantError, format_config, format_time
from autotune.device.gpu.versions import has_driver
from autotune.device.session import DeviceSession
from autotune.kernel_tuner.arguments import LAUNCH_OPTIONS, read_call, read_restrictions
from autotune.kernel_tuner.arrays import UserArrays
from autotune.kernel_tuner.results import read_metrics, results_of
from autotune.kernel_tuner.strategy import read_settings
from autotune.runtime.prepared_call import forget_results
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.kernel_call.argument_types import check_argument_types
from autotune.tuner.kernel_call.job import job_of_call
from autotune.tuner.progress import ProgressBar
from autotune.tuner.run import tune_jobs

_CUDA_BACK_ENDS = ("cuda", "pycuda", "cupy", "nvcuda")
_OTHERS = ("iterations", "objective")
_ADVICE = {
    "cache": "; every result is kept in the database, and a run on the same data resumes",
    "texmem_args": "; pass the array as an argument, and read it with __ldg",
    "defines": "; give -D in compiler_options",
    "simulation_mode": "; `autotune replay` searches a cache file",
}


def tune_kernel(
    kernel_name: str,
    kernel_source: str | os.PathLike[str] | Callable[[dict[str, Any]], str],
    problem_size: Any,
    arguments: Sequence[Any],
    tune_params: Mapping[str, Any],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    restrictions: Any = None,
    answer: Sequence[Any] | None = None,
    atol: float | None = None,
    verify: Callable[..., Any] | None = None,
    verbose: bool = False,
    lang: str | None = None,
    device: int | str = 0,
    *,
    metrics: Mapping[str, Any] | None = None,
    strategy: str | None = None,
    strategy_options: Mapping[str, Any] | None = None,
    seed: int | None = None,
    quiet: bool = False,
    db: str | os.PathLike[str] | None = None,
    **options: Any,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Gives a result for each config that passed, and the environment with `best_config`.

    `options` are `block_size_names`, `cmem_args`, `smem_args` and `compiler_options`. Raises
    `AutotuneError` for what is not supported, and `NoResultError` if no config passes.
    """
    _check_options(lang, options)
    settings = read_settings(strategy, strategy_options or {}, seed or 0)
    given, divisors = UserArrays(arguments), (grid_div_x, grid_div_y, grid_div_z)
    call = read_call(
        kernel_name, kernel_source, problem_size, given, tune_params, divisors, options
    )
    call = replace(call, restrictions=read_restrictions(restrictions, call.space))
    call, formulas = given.with_reference(call, answer, atol, verify), read_metrics(metrics, call)
    placement = Placement(_device(device))
    try:
        with ProgressBar(visible=not quiet) as bar:
            [outcome] = tune_jobs([job_of_call(call)], settings, placement, db, bar, None)
    finally:
        forget_results()
    results, env = results_of(outcome, formulas, kernel_name)
    if not quiet:
        for result in results if verbose else ():
            print(_describe(result, call.space, formulas))
        print(f"Best of {len(results)}: {_describe(env['best_config'], call.space, formulas)}")
    return results, env


def run_kernel(
    kernel_name: str,
    kernel_source: str | os.PathLike[str] | Callable[[dict[str, Any]], str],
    problem_size: Any,
    arguments: Sequence[Any],
    params: Mapping[str, Any],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    lang: str | None = None,
    device: int | str = 0,
    *,
    quiet: bool = False,
    **options: Any,
) -> list[Any]:
    """Launches one config, unverified. Gives the arguments as it left them, in NumPy arrays."""
    _check_options(lang, options)
    given, divisors = UserArrays(arguments), (grid_div_x, grid_div_y, grid_div_z)
    space = {name: [value] for name, value in params.items()}
    call = read_call(kernel_name, kernel_source, problem_size, given, space, divisors, options)
    job, config = job_of_call(call), {name: value for name, [value] in call.space.items()}
    with DeviceSession(_device(device)) as session:
        try:
            variant = make_variant(job.tunable.families[0], job.problem, config, session.device)
            check_argument_types(call, variant)
            return given.as_given(call, session.run_on(variant, call.arrays))
        except (IllegalConfigError, VariantError) as failure:
            raise NoResultError(f"{kernel_name} cannot run: {failure}") from None


def _check_options(lang: str | None, options: Mapping[str, Any]) -> None:
    if lang and str(lang).lower() not in _CUDA_BACK_ENDS:
        raise AutotuneError(f"lang={lang!r} is not supported: only CUDA kernels are")
    if options.get("objective") not in (None, "time"):
        raise AutotuneError(f"objective={options['objective']!r} is not supported: only time is")
    for name, value in options.items():
        is_off = value is None or (isinstance(value, int | list | dict) and not value)
        if name not in (*LAUNCH_OPTIONS, *_OTHERS) and not is_off:
            advice = _ADVICE.get(name) or suggestion(name, LAUNCH_OPTIONS)
            raise AutotuneError(f"the argument {name} is not supported{advice}")


def _device(device: int | str) -> str:
    if isinstance(device, str):
        return device
    return f"cuda:{device}" if device or has_driver() else "auto"


def _describe(
    result: Mapping[str, Any], space: Mapping[str, Any], metrics: Mapping[str, Any]
) -> str:
    figures = [f"{name}={result[name]}" for name in metrics]
    config = format_config({name: result[name] for name in space})
    return ", ".join([f"{config}: {format_time(1e3 * result['time'])}", *figures])
