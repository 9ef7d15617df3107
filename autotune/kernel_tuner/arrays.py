"""The user's arrays, and the function that judges them."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError
from autotune.core.plan import Argument
from autotune.core.tolerance import Tolerance
from autotune.tuner.kernel_call.call import Arrays, KernelCall, by_value, unused_name

# Kernel Tuner compares as numpy.allclose does, with this `atol` unless it is given one.
_RELATIVE, _ABSOLUTE = 1e-5, 1e-6


class UserArrays:
    def __init__(self, arguments: Sequence[Any]) -> None:
        if not isinstance(arguments, list | tuple):
            raise AutotuneError("arguments is a list")
        self._arguments = [_on_host(argument) for argument in arguments]
        for number, argument in enumerate(self._arguments):
            is_number = (
                isinstance(argument, int | float) and not np.asarray(argument).dtype.hasobject
            )
            if not (is_number or isinstance(argument, np.ndarray | np.generic)):
                kind = type(argument).__name__
                raise AutotuneError(f"argument {number} is a {kind} that no kernel can take")

    def named(
        self, parameters: Sequence[str], constants: Mapping[str, Any]
    ) -> tuple[Arrays, list[Argument], dict[str, str]]:
        """The arrays, the kernel's arguments, and the array that fills each variable."""
        count = len(self._arguments)
        if not (len({*parameters} - {""}) == len(parameters) == count):
            parameters = [f"arg{number}" for number in range(count)]
        arrays, args, symbols = dict[str, NDArray[Any]](), list[Argument](), {}
        for name, argument in zip(parameters, self._arguments, strict=True):
            if isinstance(argument, np.ndarray):
                args.append(key := unused_name(name, arrays))
                arrays[key] = np.ascontiguousarray(_in_memory_order(argument, argument))
            else:
                args.append(by_value(np.ravel(argument)[0]))
        for symbol, given in constants.items():
            name = unused_name(str(symbol).replace("::", "_"), arrays)
            array = np.asarray(_on_host(given))
            arrays[name] = np.ascontiguousarray(_in_memory_order(array, array))
            symbols[symbol] = name
        return arrays, args, symbols

    def as_given(self, call: KernelCall, changed: Arrays) -> list[Any]:
        """Copies of the arguments, with these arrays in place of their own."""
        return _as_given(self._arguments, call.args, changed)

    def with_reference(
        self,
        call: KernelCall,
        answer: Sequence[Any] | None,
        atol: float | None,
        verify: Callable[..., Any] | None,
    ) -> KernelCall:
        if answer is not None and len(answer) != len(self._arguments):
            raise AutotuneError("answer needs an array or None for each argument")
        expected = None if answer is None else [_on_host(each) for each in answer]
        absolute = _ABSOLUTE if atol is None else atol
        if not (isinstance(absolute, Real) and 0 <= float(absolute) < math.inf):
            raise AutotuneError(f"atol is a number from 0 up, not {atol!r}")
        answered = [
            (name, argument, each)
            for name, argument, each in zip(
                call.args, self._arguments, expected or (), strict=False
            )
            if each is not None and isinstance(name, str)
        ]
        if verify is not None:
            judge = partial(
                _verify, _with_atol(verify, absolute), expected, self._arguments, call.args
            )
            return replace(call, verify=judge, answers={name: each for name, _, each in answered})
        answers = {}
        for name, argument, each in answered:
            if np.size(each) != argument.size:
                sizes = f"{np.size(each)} elements, not {argument.size}"
                raise AutotuneError(f"the answer for {name} has {sizes}; that needs verify")
            answers[name] = _in_memory_order(np.reshape(each, argument.shape), argument)
        tolerance = Tolerance(_RELATIVE, float(absolute)) if answers or atol is not None else None
        return replace(call, answers=answers, tolerance=tolerance)


def _with_atol(verify: Callable[..., Any], atol: float) -> Callable[..., Any]:
    if not callable(verify):
        raise AutotuneError("verify is a function of the answer and the result")
    taken = inspect.signature(verify).parameters.values()
    takes_it = any(p.name == "atol" or p.kind is p.VAR_KEYWORD for p in taken)
    return partial(verify, atol=atol) if takes_it else verify


def _verify(
    verify: Callable[..., Any],
    answer: Sequence[Any] | None,
    arguments: Sequence[Any],
    args: Sequence[Argument],
    changed: Arrays,
) -> bool:
    """An array that has no answer comes as None."""
    wanted = [
        argument
        if isinstance(argument, np.ndarray) and (not answer or answer[at] is not None)
        else None
        for at, argument in enumerate(arguments)
    ]
    try:
        return bool(verify(answer, _as_given(wanted, args, changed)))
    except Exception as error:
        raise AutotuneError(f"verify raised {type(error).__name__}: {error}") from None


def _as_given(arguments: Sequence[Any], args: Sequence[Argument], changed: Arrays) -> list[Any]:
    def now(argument: NDArray[Any], name: Any) -> NDArray[Any]:
        array = _in_memory_order(changed[name], argument) if name in changed else argument
        return array.reshape(argument.shape).copy("K")

    pairs = zip(arguments, args, strict=True)
    return [now(given, name) if isinstance(given, np.ndarray) else given for given, name in pairs]


def _in_memory_order(array: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """A kernel sees a column-major array as its transpose."""
    return array.T if np.isfortran(like) else array


def _on_host(value: Any) -> Any:
    """From PyTorch, CuPy or PyCUDA. Anything else stays as it is."""
    if hasattr(value, "detach"):
        import torch

        tensor = value.detach().cpu()
        if tensor.dtype in (torch.bfloat16, torch.float8_e4m3fn):  # NumPy has them from ml_dtypes.
            bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
            return bits.numpy().view(parse_dtype(tensor.dtype).numpy)
        return tensor.numpy()
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return value.get(order="A") if type(value).__module__.startswith("cupy") else value.get()
    return value
