"""Makes the arguments and the answers that a T1 file describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.core.errors import AutotuneError
from autotune.core.plan import Argument, is_cpp_name
from autotune.core.tolerance import Tolerance
from autotune.tuner.kernel_call.call import Arrays, by_value, unused_name
from autotune.tuner.kernel_call.t1_fields import T1Object

MAX_BYTES = 2**34
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_TYPES = {
    **{
        name: (name, 1)
        for name in ("bool", *(f"{u}int{8 << n}" for n in range(4) for u in ("", "u")))
    },
    **{
        f"{name}{members if members > 1 else ''}": (dtype, members)
        for name, dtype in _FLOATS.items()
        for members in (1, 2, 4, 8, 16)
    },
}


class T1Arguments:
    def __init__(self, kernel: T1Object, scope: Mapping[str, Any], folder: Path) -> None:
        """`scope` is for the sizes. Data files are relative to `folder`."""
        self._scope, self._folder = scope, folder
        self.arrays: dict[str, NDArray[Any]] = {}
        self.args: list[Argument] = []
        self.symbols: dict[str, str] = {}
        self._generated_inputs: list[str] = []
        for number, argument in enumerate(kernel.objects("Arguments")):
            self._add(argument, number)
        references = kernel.objects("ReferenceArguments")
        self.answers = dict(map(self._answer, references))
        self.tolerance = _tolerance(references)

    def lengthened(self) -> Arrays:
        """Each generated input, with an eighth of it repeated at its end."""
        inputs = {name: self.arrays[name] for name in self._generated_inputs}
        return self.arrays | {n: np.resize(x, x.size + x.size // 8) for n, x in inputs.items()}

    def _add(self, argument: T1Object, number: int) -> None:
        dtype, members = _TYPES[argument.keyword("Type", _TYPES)]
        memory = argument.keyword("MemoryType", ("Scalar", "Vector", "Symbol"))
        if memory == "Scalar":
            values = self._filled(argument, np.dtype(dtype), members, number)
            self.args.append(by_value(values[0]) if members == 1 else values.tobytes())
            return
        name = argument.get("Name", str, default=f"arg{number}")
        key = unused_name(name.replace("::", "_"), ())
        if not is_cpp_name(name) or key in self.arrays:
            raise AutotuneError(f"{argument.place} needs a C++ name of its own, unlike {name!r}")
        size = argument.expression("Size").evaluate(self._scope)
        room = MAX_BYTES - sum(array.nbytes for array in self.arrays.values())
        if not (
            isinstance(size, int | float) and 1 <= size * members * np.dtype(dtype).itemsize <= room
        ):
            raise AutotuneError(
                f"{argument.place_of('Size')} is {size!r:.40}; it must be positive, "
                f"and all arrays may take {MAX_BYTES >> 30} GiB"
            )
        self.arrays[key] = self._filled(argument, np.dtype(dtype), int(size) * members, number)
        if memory == "Vector":
            self.args.append(key)
        access = argument.keyword("AccessType", ("ReadOnly", "WriteOnly"), default="ReadWrite")
        if memory == "Symbol" or argument.keyword("MemType", ["Constant"], "Global") == "Constant":
            self.symbols[name] = key
        elif access == "ReadOnly" and "DataSource" not in argument:
            self._generated_inputs.append(key)

    def _answer(self, reference: T1Object) -> tuple[str, NDArray[Any]]:
        name = reference.keyword("TargetName", self.arrays)
        reference.keyword("FillType", ("Constant", "BinaryRaw"))
        return name, self._filled(reference, self.arrays[name].dtype, self.arrays[name].size, 0)

    def _filled(self, spec: T1Object, dtype: np.dtype[Any], count: int, seed: int) -> NDArray[Any]:
        fill = spec.keyword("FillType", ("Constant", "Random", "BinaryRaw"), default="Constant")
        try:
            if fill == "Constant":
                return np.full(count, dtype.type(spec.get("FillValue", int, float)))
            if fill == "BinaryRaw":
                path = self._folder / spec.get("DataSource", str)
                if (nbytes := path.stat().st_size) != count * dtype.itemsize:
                    raise ValueError(f"{path} has {nbytes:,} bytes, not {count * dtype.itemsize:,}")
                return np.fromfile(path, dtype)
            random = np.random.default_rng(spec.get("RandomSeed", int, default=seed))
            if dtype.kind == "f":
                drawn = np.float64 if dtype == np.float64 else np.float32
                return random.standard_normal(count, drawn).astype(dtype, copy=False)
            largest = int(spec.get("FillValue", int, float, default=1))
            return np.asarray(random.integers(0, largest, count, dtype, endpoint=True))
        except (OSError, ValueError, OverflowError) as error:
            raise AutotuneError(f"{spec.place}: {error}") from None


def _tolerance(references: list[T1Object]) -> Tolerance | None:
    """The strictest that they give, which then holds for all of them."""
    bounds: dict[str, list[float]] = {
        "SideBySideRelativeComparison": [],
        "SideBySideComparison": [],
    }
    for reference in (each for each in references if "ValidationThreshold" in each):
        method = reference.keyword("ValidationMethod", bounds, default="SideBySideComparison")
        bounds[method].append(reference.get("ValidationThreshold", int, float))
    if all(bounds.values()):
        raise AutotuneError("all ReferenceArguments must have the same ValidationMethod")
    relative, absolute = (min(thresholds, default=0.0) for thresholds in bounds.values())
    return Tolerance(relative, absolute) if any(bounds.values()) else None
