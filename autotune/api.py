"""The Python API. NumPy, pandas and PyTorch load only inside the call that needs them.

The calls that run kernels take arrays of PyTorch, CuPy, PyCUDA or NumPy, and give back the same
kind. `stream` is for libraries that have no current stream, and `db` is as for `query`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from autotune.core.errors import AutotuneError
from autotune.pytorch.routes import is_under_autocast, is_watched_by_torch
from autotune.runtime.linear_arguments import Named, name_arguments, with_offsets
from autotune.runtime.scales import has_block_scales
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.settings import SAMPLERS, Settings
from autotune.tuner.user_kernel.options import KernelOptions

if TYPE_CHECKING:
    import pandas as pd

    from autotune.runtime.loaded import LoadedKernel


def tune(
    op: str | os.PathLike[str] = "",
    *shapes: str | Sequence[int | Sequence[int]],
    workload: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    dtype: str = "float32",
    layout: str = "nn",
    batch: int = 1,
    epilogue: str | Sequence[str] | None = None,
    family: str | Sequence[str] = (),
    params: Mapping[str, int | float | str | Iterable[int | float | str]] | None = None,
    trials: int | None = None,
    seconds: float | None = None,
    timeout: float | None = None,
    sampler: str | None = None,
    seed: int = 0,
    retry: bool = False,
    sanitize: bool = False,
    compiler: str = "auto",
    objective: str = "time",
    timing: str | None = None,
    kernel: str | os.PathLike[str] | None = None,
    args: str | None = None,
    block: str | None = None,
    grid: str | None = None,
    shared: str | None = None,
    entry: str | None = None,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    device: str = "auto",
    scheduler: str | None = None,
    wait: float = 30.0,
    db: str | os.PathLike[str] | None = None,
    restrict: str | Sequence[str] = (),
    symbol: str | Sequence[str] = (),
    flags: str | Sequence[str] = (),
    partial: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Tunes each shape as `autotune run` does, and returns the winners, one row each.

    `workload` is a file of problems, which share `seconds`; `dry_run` only returns the problems.
    `params` is `--set`: `{"tile": [8, 16], "pad": 1}`. Raises `AutotuneError` for bad input, and
    `NoResultError` if a shape has no valid kernel; everything measured is stored either way.
    `device="cuda:0,cuda:1"`, or the address of a Dask `scheduler`, tunes several problems at once.
    """
    began = time.monotonic() if workload else None

    import pandas as pd

    from autotune.runtime.prepared_call import forget_results
    from autotune.tuner.jobs import describe_job, list_jobs
    from autotune.tuner.progress import ProgressBar
    from autotune.tuner.request import Request
    from autotune.tuner.run import in_order, require_winners, tune_jobs, winners_of

    values = {
        name: [value] if isinstance(value, int | float | str) else value
        for name, value in (params or {}).items()
    }
    families = [family] if isinstance(family, str) else family
    ways = (retry, sanitize, compiler, objective, timing)
    settings = Settings(trials, seconds, timeout, sampler or SAMPLERS[0], seed, *ways)
    lists = (_strings("symbol", symbol), _strings("flags", flags), _strings("partial", partial))
    file = KernelOptions(kernel, args, block, grid, shared, entry, include_dirs, *lists)
    manner = (dtype, layout, batch, epilogue or "")
    conditions = _strings("restrict", restrict)
    request = Request(os.fspath(op), shapes, *manner, families, values, file, conditions)
    placement = Placement(device, scheduler, wait)
    jobs = list_jobs(request, workload, None if dry_run else placement.local_device())
    if dry_run:
        return pd.DataFrame(map(describe_job, jobs))
    try:
        bar = ProgressBar(visible=False)
        outcomes = in_order(list(tune_jobs(jobs, settings, placement, db, bar, began)), jobs)
    finally:
        forget_results()
    require_winners(outcomes)
    return winners_of(outcomes)


def query(
    op: str | None = None,
    shape: str | Sequence[int] | None = None,
    *,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int | None = None,
    epilogue: str | Sequence[str] | None = None,
    family: str | None = None,
    gpu: str | None = None,
    all: bool = False,
    objective: str = "time",
    timing: str | None = None,
    db: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """The stored winners that match, or with `all` every trial. Empty if nothing does.

    For a shape that has no winner, it gives the kernel that would serve, with `exact` false.
    """
    from autotune.runtime.lookup import find
    from autotune.store.query import Query

    return find(
        Query(op, shape, dtype, layout, batch, epilogue, family, gpu, db, objective, timing), all
    )


def export(
    op: str | None = None,
    shape: str | Sequence[int] | None = None,
    *,
    format: str | None = None,
    output: str | os.PathLike[str] | None = None,
    dtype: str | None = None,
    layout: str | None = None,
    batch: int | None = None,
    epilogue: str | Sequence[str] | None = None,
    family: str | None = None,
    gpu: str | None = None,
    all: bool = False,
    objective: str = "time",
    timing: str | None = None,
    db: str | os.PathLike[str] | None = None,
) -> str:
    """The stored results, as `json`, `csv`, `t4` or `cuda` text; also written to any `output`.

    Raises `NoResultError` if nothing matches.
    """
    from autotune.exporters.formats import export_pieces
    from autotune.exporters.output import write_output
    from autotune.store.query import Query

    path = None if output is None else Path(output)
    asked = Query(op, shape, dtype, layout, batch, epilogue, family, gpu, db, objective, timing)
    text = "".join(export_pieces(asked, all, format, path))
    if path:
        write_output(path, [text])
    return text


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    dtype: str | None = None,
    stream: Any = None,
    db: str | os.PathLike[str] | None = None,
) -> Any:
    """`a @ b`. For float32 arrays, `dtype` may allow `tf32` or `float32x3`."""
    if is_watched_by_torch((a, b, out)):
        from autotune.pytorch import operators

        _refuse(out, stream)
        return operators.matmul(a, b, _text(dtype), _text(db))
    return _calls().matmul(a, b, out, dtype, db, stream)


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    weight_scale: Any = None,
    x_scale: Any = None,
    norm_weight: Any = None,
    eps: float | None = None,
    row_scale: Any = None,
    column_scale: Any = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    pre_activation: bool = False,
    constant_weight: bool = False,
    step_file: str | os.PathLike[str] | None = None,
    step_inputs: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    stream: Any = None,
    db: str | os.PathLike[str] | None = None,
) -> Any:
    """`activation(rms_norm(x) @ weight.T * scales + bias) + residual`, fused.

    `weight` may be a sequence of up to four, which act as if concatenated. The activation may be
    `relu`, `gelu` (the tanh form), `gelu_erf` or `silu`; or `swiglu` or `geglu`, which take the
    first half of the columns as gates for the second. The norm needs `norm_weight` and `eps`.

    A weight may be an `Int4Weight`. A float8 one needs `weight_scale`, a float32 array with one
    element, one for each row, or one for each block of 128x128. A float8 `x` needs `x_scale` of the
    same form, as `quantize` gives it; a 16-bit one is quantised first. These have no gradient.

    `out` may be the residual, and `out_dtype` float32 for 16-bit inputs. With `pre_activation` it
    returns the output and the activation's input. `constant_weight` promises that no work which
    may still be running writes `weight` or `norm_weight`, so the kernel may read them early.

    Every step of a `step_file` is fused too, once `tune` has verified it. `step_inputs` has their
    tensors and coefficients by name. Such a call has no gradient, and cannot be traced.

    Under autocast it multiplies in autocast's type, unless given `out`, `dtype` or a step file.
    """
    if weight_scale is not None and x_scale is None:
        x, x_scale = _quantize_for(x, weight, weight_scale, stream, db)
    named = name_arguments(
        x,
        weight,
        bias,
        norm_weight,
        eps,
        row_scale,
        column_scale,
        residual,
        out,
        pre_activation,
        constant_weight,
        weight_scale,
        x_scale,
    )
    if step_file is not None or step_inputs is not None:
        if step_file is None or not isinstance(inputs := step_inputs or {}, Mapping):
            raise AutotuneError("step_inputs is a dict of the inputs of a step_file")
        if is_watched_by_torch([*named[0], *inputs.values()]):
            raise AutotuneError(
                "a step_file has no gradient and cannot be traced: call it under torch.no_grad(), "
                "and outside torch.compile"
            )
        manner = (activation, out_dtype, dtype, db, stream)
        return _calls().linear_with_steps(os.fspath(step_file), inputs, weight, named, *manner)
    return _run_linear(named, activation, out, out_dtype, dtype, stream, db)


def grouped_linear(
    x: Any,
    weight: Any,
    offsets: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    weight_scale: Any = None,
    x_scale: Any = None,
    row_scale: Any = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    stream: Any = None,
    db: str | os.PathLike[str] | None = None,
) -> Any:
    """`linear` for a mixture of experts: each run of rows of `x` meets its own expert's weight.

    `x` is [M, K], `weight` [E, N, K] and `bias` [E, N]. `offsets` is int32 [E], the row where each
    expert's run ends. Only the kernel reads it, so a CUDA graph can hold the call. Rows past the
    last offset are not written. A float8 weight takes block scales. There is no gradient.
    """
    if weight_scale is not None and x_scale is None:
        x, x_scale = _quantize_for(x, weight, weight_scale, stream, db)
    scales = {"weight_scale": weight_scale, "x_scale": x_scale, "row_scale": row_scale}
    named = with_offsets(
        name_arguments(x, weight, bias, residual=residual, out=out, **scales), offsets
    )
    return _run_linear(named, activation, out, out_dtype, None, stream, db)


def quantize(
    x: Any,
    blockwise: bool = False,
    *,
    stream: Any = None,
    db: str | os.PathLike[str] | None = None,
) -> tuple[Any, Any]:
    """A 16-bit `x` in float8, and the float32 scale that multiplies it back. There is no gradient.

    The scale is [..., 1], or with `blockwise` one for each 128 columns, [..., ceil(K/128)], in
    column-major order. `linear` and `torch._scaled_mm` take both as they are.
    """
    return _quantize(x, bool(blockwise), stream, db, is_temporary=False)


def transpose(
    x: Any, out: Any = None, *, stream: Any = None, db: str | os.PathLike[str] | None = None
) -> Any:
    """A row-major copy of `x` with its last two axes exchanged."""
    if is_watched_by_torch((x, out)):
        from autotune.pytorch import operators

        _refuse(out, stream)
        return operators.transpose(x, _text(db))
    return _calls().transpose(x, out, db, stream)


def load(
    op: str | os.PathLike[str],
    shape: str | Sequence[int],
    *,
    dtype: str = "float32",
    layout: str = "nn",
    batch: int = 1,
    epilogue: str | Sequence[str] | None = None,
    device: str = "auto",
    db: str | os.PathLike[str] | None = None,
) -> Callable[..., Any]:
    """The kernel that `query` gives for a problem, compiled for `device`, as a function.

    That takes the inputs in order or by name, any outputs to write into, and coefficients by name.
    It returns the output, or a tuple of several. Raises `NoResultError` if no kernel serves.
    With PyTorch, matmul and transpose have gradients; a call that would lose any is refused.
    """
    from autotune.runtime.loaded import load_kernel

    manner = (dtype, layout, batch, epilogue or "")
    return _Loaded(load_kernel(os.fspath(op), shape, *manner, device, db))


def warmup(
    op: str | None = None,
    *,
    dtype: str | None = None,
    layout: str | None = None,
    batched: bool | None = None,
    epilogue: str | Sequence[str] | None = None,
    device: str = "auto",
    db: str | os.PathLike[str] | None = None,
) -> int:
    """Compiles every kernel that a call such as `matmul` or `linear` can choose, for any shape.

    It covers the kinds of problem that are stored for the device, and any other that the keywords
    spell out. Returns the number of kernels.
    """
    from autotune.runtime.warmup import warm_up

    return warm_up(op, dtype, layout, batched, epilogue, device, db)


def replace_linears(
    model: Any, *, graphs: bool = False, db: str | os.PathLike[str] | None = None
) -> list[str]:
    """Lets a PyTorch model's `nn.Linear` layers use tuned kernels wherever those are faster.

    `graphs` says that the model will run as a CUDA graph, where a call's cost on the host does not
    count. The model changes in place; returns the names of the layers that did.
    """
    from autotune.pytorch.layers import replace_in

    return replace_in(model, graphs, _text(db))


def tune_model(
    model: Any,
    /,
    *inputs: Any,
    seconds: float = 120.0,
    workload: str | os.PathLike[str] | None = None,
    **named: Any,
) -> pd.DataFrame:
    """Runs `model(*inputs, **named)` once, and tunes its fused matmuls. Returns their winners.

    `workload` is a CSV to write the problems to. With `seconds=0` it tunes nothing, and returns the
    problems. Whatever has been compiled is compiled again at its next call.
    """
    from autotune.pytorch.compiler import tuning

    return tuning.tune_model(model, inputs, named, seconds, workload)


def explain(
    model: Any, /, *inputs: Any, mode: str | None = "reduce-overhead", **named: Any
) -> pd.DataFrame:
    """A row for each matmul of a model: whether the backend takes it, or why not, and the gain.

    The last row times the whole model beside Inductor, in this `mode` of `torch.compile`. That
    calls it 25 times. Whatever has been compiled is compiled again at its next call.
    """
    from autotune.pytorch.compiler.explain import explain

    return explain(model, inputs, named, mode)


class _Loaded:
    def __init__(self, kernel: LoadedKernel) -> None:
        self._kernel = kernel

    def __repr__(self) -> str:
        return repr(self._kernel)

    def __call__(self, /, *arrays: Any, stream: Any = None, **named: Any) -> Any:
        """Takes the tensors that are read and then, if given, those that are only written."""
        ordered, numbers = self._kernel.arguments(arrays, named)
        if is_watched_by_torch(ordered):
            from autotune.pytorch import loaded

            return loaded.run(self._kernel, ordered, stream, numbers)
        return self._kernel.launch(ordered, stream, numbers)


def _run_linear(
    named: Named,
    activation: str | None,
    out: Any,
    out_dtype: Any,
    dtype: str | None,
    stream: Any,
    db: str | os.PathLike[str] | None,
) -> Any:
    arrays, names, steps, numbers = named
    if out is None and dtype is None and is_under_autocast(arrays[0]):
        from autotune.pytorch.autocast import cast_arguments

        arrays, steps, out_dtype = cast_arguments(arrays, names, steps, out_dtype)
    if is_watched_by_torch(arrays):
        from autotune.pytorch import operators

        _refuse(out, stream)
        return operators.run_linear(
            arrays, names, steps, numbers, activation, out_dtype, dtype, _text(db)
        )
    return _calls().linear(arrays, names, steps, numbers, activation, out_dtype, dtype, db, stream)


def _quantize_for(
    x: Any, weight: Any, weight_scale: Any, stream: Any, db: str | os.PathLike[str] | None
) -> tuple[Any, Any]:
    """Only a 16-bit `x` is quantised. For any other, the call itself says what is wrong."""
    if is_under_autocast(x):
        from autotune.pytorch.autocast import cast_input

        x = cast_input(x)
    if not str(getattr(x, "dtype", "")).endswith("float16"):
        return x, None
    return _quantize(x, has_block_scales(weight, weight_scale), stream, db, is_temporary=True)


def _quantize(
    x: Any, blockwise: bool, stream: Any, db: str | os.PathLike[str] | None, *, is_temporary: bool
) -> tuple[Any, Any]:
    if is_watched_by_torch((x,)):
        from autotune.pytorch import operators

        _refuse(None, stream)
        return operators.run_quantize(x, blockwise, _text(db))
    output, scale = _calls().quantize_for_caller(
        x, blockwise, db, stream, is_temporary=is_temporary
    )
    return output, scale


@cache
def _calls() -> ModuleType:
    """It loads pandas, which `import autotune` should not; an import statement costs too much."""
    return import_module("autotune.runtime.calls")


def _text(option: object) -> str | None:
    return None if option is None else str(option)


def _strings(keyword: str, given: str | Sequence[str]) -> list[str]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in listed):
        raise AutotuneError(f"{keyword} takes a string, or a list of strings")
    return list(map(str, listed))


def _refuse(out: Any, stream: Any) -> None:
    if out is not None or stream is not None:
        raise AutotuneError(
            "out and stream cannot be used with gradients, tracing or torch.compile"
        )
