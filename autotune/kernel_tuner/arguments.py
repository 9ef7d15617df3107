"""Reads Kernel Tuner's description of a kernel: its source, its launch and its restrictions."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

from autotune.codegen.cuda_file.items import parse as parse_cuda
from autotune.codegen.cuda_file.kernels import find_kernels
from autotune.codegen.expressions import parse
from autotune.codegen.includes import read_source
from autotune.core.errors import AutotuneError
from autotune.core.family import Restriction
from autotune.core.plan import Config
from autotune.kernel_tuner.arrays import UserArrays
from autotune.tuner.kernel_call.call import (
    BLOCK_NAMES,
    Axis,
    Formula,
    KernelCall,
    listed_values,
    restriction_of,
)
from autotune.tuner.user_kernel.options import checked_kernel_file, split_flags

LAUNCH_OPTIONS = ("block_size_names", "cmem_args", "smem_args", "compiler_options")
_DEFAULT_BLOCK = (256, 1, 1)


def read_call(
    name: str,
    source: Any,
    problem_size: Any,
    given: UserArrays,
    tune_params: Mapping[str, Any],
    divisors: Sequence[Any],
    options: Mapping[str, Any],
) -> KernelCall:
    space = {key: listed_values(key, values) for key, values in tune_params.items()}
    own_names, constants, shared, flags = (options.get(option) for option in LAUNCH_OPTIONS)
    spellings = {str(key).lower(): key for key in space}  # As BLOCK_SIZE_X.
    usual = [key if key in space else spellings.get(key, key) for key in BLOCK_NAMES]
    block_names = [*(own_names or ()), *usual[len(own_names or ()) :]]
    if len(block_names) > 3 or (own_names and block_names[0] not in space):
        raise AutotuneError("block_size_names lists up to three of the parameters")
    if shared and not (isinstance(shared, Mapping) and shared.keys() == {"size"}):
        raise AutotuneError("smem_args is a dict with one key, 'size'")
    if constants and not isinstance(constants, Mapping):
        raise AutotuneError("cmem_args is a dict of arrays")
    sizes, shape = _read_problem_size(problem_size)
    axes = list(map(_axis, "xyz", block_names, _DEFAULT_BLOCK, sizes, divisors))
    source = _read_source(source)
    text = read_source(source) if isinstance(source, Path) else source
    arrays, args, symbols = given.named(_parameter_names(name, text), constants or {})
    return KernelCall(
        entry=name,
        source=(lambda _: text) if isinstance(source, str) else source,
        problem_size=shape,
        arrays=arrays,
        args=args,
        space=space,
        axes=axes,
        shared=_formula("smem_args", shared["size"] if shared else 0),
        symbols=symbols,
        flags=split_flags("compiler_options", _listed(flags or ())),
        block_names=block_names,
    )


def read_restrictions(given: Any, space: Collection[str]) -> list[Restriction]:
    return [
        restriction_of(parse("restrictions", each, true_division=True), space)
        if isinstance(each, str)
        else _function_restriction(each, space)
        for each in _listed(given or ())
    ]


def _function_restriction(function: Any, space: Collection[str]) -> Restriction:
    """It takes some parameters by name, or else a dict of them all."""
    if not (inspect.isroutine(function) or hasattr(function, "func")):
        raise AutotuneError(f"a restriction is a string or a function, not {function!r:.60}")
    taken = inspect.signature(function).parameters
    text = getattr(function, "__name__", "a restriction")
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        return Restriction(text, frozenset(space), lambda _, config: function(**config))
    if (names := frozenset(taken).intersection(space)) and next(iter(taken)) in space:
        return Restriction(text, names, lambda _, c: function(**{n: c[n] for n in names}))
    return Restriction(text, frozenset(space), lambda _, config: function(dict(config)))


def _read_source(source: Any) -> Any:
    """A path, a text, or a function that gives one."""
    if isinstance(source, list | tuple):
        if len(source) != 1:
            raise AutotuneError("kernel_source as a list of several files is not supported")
        [source] = source
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "{" not in source):
        return checked_kernel_file(source)
    if not (isinstance(source, str) or callable(source)):
        raise AutotuneError("kernel_source is a text, a file's name or a function")
    return source


def _parameter_names(entry: str, text: object) -> list[str]:
    """For messages and exports. Any that cannot be read plainly go by their numbers."""
    kernels = find_kernels(parse_cuda(text)) if isinstance(text, str) else {}
    kernel = kernels.get(entry.partition("<")[0].strip())
    found = (re.search(r"[*&\s](\w+)(\[\w*\])*$", p) for p in kernel.parameters) if kernel else ()
    return [name[1] if name else "" for name in found]


def _read_problem_size(given: Any) -> tuple[list[Formula], list[int]]:
    """For each axis, and the numbers themselves unless they depend on the config."""
    if callable(given):
        whole = lru_cache(maxsize=1)(lambda items: _listed(given(dict(items))))

        def along(axis: int) -> Formula:
            return lambda config: [*whole(tuple(config.items())), 1, 1][axis]

        return [along(axis) for axis in range(3)], []
    if not 1 <= len(sizes := _listed(given)) <= 3:
        raise AutotuneError("problem_size has one to three sizes")
    shape = [int(size) for size in sizes] if all(isinstance(s, Integral) for s in sizes) else []
    return [_formula("problem_size", size) for size in [*sizes, 1, 1][:3]], shape


def _axis(letter: str, block_name: str, usual: int, size: Formula, divisors: Any) -> Axis:
    def by_block(config: Config) -> Any:
        return config.get(block_name, 1)

    formulas = [
        _formula(f"grid_div_{letter}", each) for each in _listed(divisors) if each is not None
    ]
    return Axis(
        lambda c: c.get(block_name, usual), size, [by_block] if divisors is None else formulas
    )


def _formula(option: str, given: Any) -> Formula:
    if isinstance(given, str):
        return parse(option, given, true_division=True).evaluate
    if isinstance(given, Integral):
        return lambda _: given
    if not callable(given):
        raise AutotuneError(f"{option} takes integers, strings or functions, not {given!r:.40}")
    function: Callable[[dict[str, Any]], Any] = given
    return lambda config: function(dict(config))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
