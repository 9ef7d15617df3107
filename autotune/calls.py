"""The calls that run tuned kernels on a program's own arrays.

They take arrays of PyTorch, CuPy, PyCUDA or NumPy, and give back the same kind. `stream` is for
libraries that have no current stream, and `db` is as for `query`.
"""

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.runtime.invocation import invoke
from autotune.runtime.torch_routes import is_watched_by_torch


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
    if is_watched_by_torch(a, b, out):
        from autotune.pytorch import operators

        _refuse(out, stream)
        return operators.matmul(a, b, _text(dtype), _text(db))
    return invoke(_operands().describe_matmul, (dtype, db), (a, b, out), stream)


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    dtype: str | None = None,
    stream: Any = None,
    db: str | os.PathLike[str] | None = None,
) -> Any:
    """`activation(x @ weight.T + bias)` in one kernel. It may be `relu`, or `gelu`'s tanh form."""
    if is_watched_by_torch(x, weight, bias):
        from autotune.pytorch import operators

        _refuse(None, stream)
        return operators.linear(x, weight, bias, activation, _text(dtype), _text(db))
    options = (activation, dtype, db)
    return invoke(_operands().describe_linear, options, (x, weight, bias, None), stream)


def transpose(
    x: Any, out: Any = None, *, stream: Any = None, db: str | os.PathLike[str] | None = None
) -> Any:
    """A row-major copy of `x` with its last two axes exchanged."""
    if is_watched_by_torch(x, out):
        from autotune.pytorch import operators

        _refuse(out, stream)
        return operators.transpose(x, _text(db))
    return invoke(_operands().describe_transpose, (db,), (x, out), stream)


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
    from autotune.commands.loading import load_problem

    return load_problem(os.fspath(op), shape, dtype, layout, batch, epilogue or "", device, db)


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
    """Compiles every kernel that `matmul`, `linear` and `transpose` can choose, for any shape.

    It covers the kinds of problem that are stored for the device, and any other that the keywords
    spell out. Returns the number of kernels.
    """
    from autotune.commands.loading import warm_up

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


@cache
def _operands() -> ModuleType:
    """It loads pandas, which `import autotune` should not; an import statement costs too much."""
    return import_module("autotune.runtime.operands")


def _text(option: object) -> str | None:
    return None if option is None else str(option)


def _refuse(out: Any, stream: Any) -> None:
    if out is not None or stream is not None:
        raise AutotuneError(
            "out and stream cannot be used with gradients, tracing or torch.compile"
        )
