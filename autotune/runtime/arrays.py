"""What a call needs from each library's arrays. Only NumPy is imported here."""

import itertools
import math
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from autotune.core.dtypes import DTYPES
from autotune.core.errors import AutotuneError
from autotune.core.problem import MAX_DIMENSION
from autotune.core.strides import Strides

HOST = "host"
Place = str | tuple[int, int]
"""`HOST`, or a GPU's ordinal with the id of a context on it; 0 means the primary one."""
Maker = Callable[[Any], Any]
"""Makes an empty array beside the one that it is given."""
Streams = tuple[int, Collection[int]]
"""The one to run on, and any others that the arrays say their work is on."""
_LEGACY_STREAM = 1  # The CUDA array interface's name, and the driver's, for the default stream.
_MAKE_DENSE = "a CuPy array with these strides must be made dense first"
_NAMES = {dtype.array_name: dtype.name for dtype in DTYPES.values() if not dtype.stored_as}


@dataclass(frozen=True)
class View:
    shape: tuple[int, ...]
    strides: tuple[float, ...]
    """In elements."""
    dtype: str
    """Our name for it, or else its library's."""
    place: Place
    is_writable: bool = True
    is_negated: bool = False
    """PyTorch may flag a tensor as negated, and leave its memory as it was."""

    def is_dense(self) -> bool:
        """Whether its memory holds its values, row-major with no gaps."""
        if self.is_negated:
            return False
        steps = zip(self.shape, self.strides, _dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in steps)

    def is_row_major(self) -> bool:
        """Whether no axis runs backwards or inside the last, and no two elements share memory."""
        axes = sorted((step, n) for n, step in zip(self.shape, self.strides, strict=True) if n > 1)
        reach: float = 1
        for step, size in axes:
            if step < reach:
                return False
            reach += (size - 1) * step
        return not axes or self.shape[-1] == 1 or self.strides[-1] == axes[0][0]

    def as_matrices(self, batch: Sequence[int] | None) -> Strides | None:
        """Broadcast to these leading axes or, without any, with all its own as rows of one matrix.

        None if no pitch and batch stride describe that.
        """
        *rows, (cols, step) = zip(self.shape, self.strides, strict=True)
        items = []
        if batch is not None:
            own = [0 if size == 1 else stride for size, stride in rows[:-1]]
            rows, items = (
                rows[-1:],
                list(zip(batch, [0] * (len(batch) - len(own)) + own, strict=False)),
            )
        stride, pitch = _merged_stride(items, 0), _merged_stride(rows, cols)
        if self.is_negated or (cols > 1 and step != 1) or stride is None or pitch is None:
            return None
        return Strides(stride, pitch) if stride >= 0 and cols <= pitch <= MAX_DIMENSION else None

    def swapped(self) -> "View":
        """With its last two axes exchanged."""
        shape, strides = ((*part[:-2], part[-1], part[-2]) for part in (self.shape, self.strides))
        return replace(self, shape=tuple(map(int, shape)), strides=strides)

    def last_axis_first(self) -> "View":
        shape, strides = self.shape, self.strides
        return replace(self, shape=(shape[-1], *shape[:-1]), strides=(strides[-1], *strides[:-1]))


class Arrays:
    """Anything with the CUDA array interface, and the base of the libraries that offer more."""

    can_copy = False

    def key(self, arrays: Sequence[Any]) -> Sequence[object]:
        """All that their views depend on. It is asked at every call, so it must be quick."""
        return [x is not None and (type(x), self._traits(x)) for x in arrays]

    def _traits(self, array: Any) -> Hashable:
        interface = array.__cuda_array_interface__
        described = (interface["shape"], interface.get("strides"), interface["data"][1])
        return (*described, self._dtype(array), self._place(array))

    def view(self, array: Any) -> View:
        interface, dtype = array.__cuda_array_interface__, self._dtype(array)
        if interface.get("mask") is not None:
            raise AutotuneError("a masked array cannot be used")
        shape, writable = tuple(interface["shape"]), not interface["data"][1]
        return _view(shape, interface.get("strides"), dtype, self._place(array), writable)

    def address(self, array: Any) -> int:
        return int(array.__cuda_array_interface__["data"][0])

    def streams(self, arrays: Sequence[Any], given: Any) -> Streams:
        named = (array.__cuda_array_interface__.get("stream") for array in arrays)
        handles = [handle or _LEGACY_STREAM for handle in named if handle is not None]
        chosen = next(iter(handles), 0) if given is None else _handle_of(given)
        return chosen, set(handles) - {chosen or _LEGACY_STREAM}

    def maker(self, like: Any, shape: tuple[int, ...], dtype: str | None) -> Maker:
        """Without a dtype, its arrays have that of `like`."""
        raise AutotuneError(f"cannot make a {type(like).__name__} for the result: give the output")

    def dense(self, array: Any, shape: tuple[int, ...]) -> Any:
        """A row-major copy, broadcast to this shape."""
        raise _uncopyable(array)

    def dense_like(self, array: Any) -> Any:
        """As a copy of it would be, but empty."""
        raise _uncopyable(array)

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        """A view. It is only ever made for a copy, or of a result."""
        raise _uncopyable(array)

    def check_temporary(self, remedy: str) -> None:
        """Raises if an array that a call makes and then drops could be reused too soon."""

    def assign(self, target: Any, source: Any) -> None:
        target[...] = source

    def allocate_workspace(self, like: Any, nbytes: int, stream: int) -> int:
        """A workspace, if the library's allocator knows about streams and graphs; otherwise 0."""
        return 0

    def free_workspace(self, address: int) -> None: ...

    def mark_written(self, array: Any) -> None: ...

    def _dtype(self, array: Any) -> Any:
        """The interface has no code for bfloat16, so an array's own dtype says more."""
        own = getattr(array, "dtype", None)
        return (
            own
            if isinstance(own, np.dtype)
            else np.dtype(array.__cuda_array_interface__["typestr"])
        )

    def _place(self, array: Any) -> Place:
        from autotune.device.gpu.contexts import place_of

        return place_of(self.address(array))


class _PyCuda(Arrays):
    def _traits(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, self._place(array)

    def address(self, array: Any) -> int:
        return int(array.gpudata or 0)

    def maker(self, like: Any, shape: tuple[int, ...], dtype: str | None) -> Maker:
        element = DTYPES[dtype].numpy if dtype else like.dtype
        return lambda like: sys.modules["pycuda.gpuarray"].GPUArray(shape, element, like.allocator)

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        axes = list(range(array.ndim))
        axes.insert(destination % array.ndim, axes.pop(source))
        return array.transpose(axes)


class _NumPy(Arrays):
    can_copy = True

    def __init__(self, module: Any) -> None:
        self._module = module

    def _traits(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.flags.writeable

    def view(self, array: Any) -> View:
        if hasattr(array, "mask"):
            raise AutotuneError("a masked array cannot be used")
        return _view(array.shape, array.strides, array.dtype, HOST, array.flags.writeable)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def streams(self, arrays: Sequence[Any], given: Any) -> Streams:
        return _without(given, 0)

    def maker(self, like: Any, shape: tuple[int, ...], dtype: str | None) -> Maker:
        element = DTYPES[dtype].numpy if dtype else like.dtype
        return lambda _: self._module.empty(shape, element)

    def dense(self, array: Any, shape: tuple[int, ...]) -> Any:
        return self._module.broadcast_to(array, shape).copy(order="C")

    def dense_like(self, array: Any) -> Any:
        return self._module.empty(array.shape, array.dtype)

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        return self._module.moveaxis(array, source, destination)


class _CuPy(_NumPy):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._workspaces: dict[int, Any] = {}

    def _traits(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.data.device_id

    def view(self, array: Any) -> View:
        return _view(array.shape, array.strides, array.dtype, (array.data.device_id, 0), True)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def streams(self, arrays: Sequence[Any], given: Any) -> Streams:
        return _without(given, self._module.cuda.get_current_stream(arrays[0].data.device_id).ptr)

    def maker(self, like: Any, shape: tuple[int, ...], dtype: str | None) -> Maker:
        element, ordinal = DTYPES[dtype].numpy if dtype else like.dtype, like.data.device_id
        allocate, current = self._module.ndarray, self._module.cuda.runtime.getDevice

        def make(like: Any) -> Any:
            if current() == ordinal:
                return allocate(shape, element)
            with like.device:
                return allocate(shape, element)

        return make

    def dense(self, array: Any, shape: tuple[int, ...]) -> Any:
        with array.device:
            self.check_temporary(_MAKE_DENSE)
            return super().dense(array, shape)

    def dense_like(self, array: Any) -> Any:
        with array.device:
            self.check_temporary(_MAKE_DENSE)
            return super().dense_like(array)

    def assign(self, target: Any, source: Any) -> None:
        with target.device:
            super().assign(target, source)

    def check_temporary(self, remedy: str) -> None:
        if self._is_capturing():
            raise AutotuneError(
                f"in a graph capture, {remedy}: "
                "CuPy's pool would reuse a copy that the graph still writes"
            )

    def allocate_workspace(self, like: Any, nbytes: int, stream: int) -> int:
        """CuPy's pool knows about streams, but would hand out again what a graph still uses."""
        cuda = self._module.cuda
        is_elsewhere = like.data.device_id != cuda.runtime.getDevice()
        if is_elsewhere or (stream and self._is_capturing()):
            return 0
        memory = cuda.alloc(nbytes)
        self._workspaces[memory.ptr] = memory
        return int(memory.ptr)

    def free_workspace(self, address: int) -> None:
        del self._workspaces[address]

    def _is_capturing(self) -> bool:
        stream = self._module.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())


class _Torch(Arrays):
    can_copy = True

    def __init__(self, torch: Any) -> None:
        self._torch, self._core = torch, torch._C
        self.address = torch.Tensor.data_ptr  # type: ignore[method-assign]

    def key(self, arrays: Sequence[Any]) -> Sequence[object]:
        return [
            x is not None and (x.shape, x.stride(), x.dtype, x.device, x.is_neg()) for x in arrays
        ]

    def view(self, array: Any) -> View:
        if array.device.type not in ("cpu", "cuda") or array.layout != self._torch.strided:
            raise AutotuneError("a tensor must be strided, and on the CPU or a CUDA device")
        place, dtype = (array.device.index, 0) if array.is_cuda else HOST, dtype_of(array.dtype)
        return View(tuple(array.shape), array.stride(), dtype, place, is_negated=array.is_neg())

    def streams(self, arrays: Sequence[Any], given: Any) -> Streams:
        ordinal = arrays[0].get_device()
        if given is not None or ordinal < 0:
            return _without(given, 0)
        # The public `current_stream()` takes several microseconds.
        return self._core._cuda_getCurrentRawStream(ordinal), ()

    def maker(self, like: Any, shape: tuple[int, ...], dtype: str | None) -> Maker:
        """As PyTorch's compiled code allocates, a microsecond sooner than the public way."""
        element = getattr(self._torch, DTYPES[dtype].array_name) if dtype else like.dtype
        if not (like.is_cuda and all(shape)):
            return lambda like: like.new_empty(shape, dtype=element)
        sizes = tuple(map(int, shape))  # It takes nothing but a plain tuple.
        ordinal, strides = like.get_device(), _dense_strides(sizes)
        allocate = self._core._dynamo.guards._empty_strided_cuda
        current = self._core._cuda_getDevice
        return lambda like: (
            allocate(sizes, strides, element)
            if current() == ordinal
            else like.new_empty(shape, dtype=element)
        )

    def dense(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.resolve_neg().expand(shape).contiguous()

    def dense_like(self, array: Any) -> Any:
        return array.new_empty(array.shape)

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        return array.movedim(source, destination)

    def allocate_workspace(self, like: Any, nbytes: int, stream: int) -> int:
        """As `caching_allocator_alloc` does it, in a third of the time that a tensor would take."""
        if like.get_device() != self._core._cuda_getDevice():
            return 0
        address: int = self._core._cuda_cudaCachingAllocator_raw_alloc(nbytes, stream)
        return address

    def free_workspace(self, address: int) -> None:
        self._core._cuda_cudaCachingAllocator_raw_delete(address)

    def mark_written(self, array: Any) -> None:
        self._core._increment_version((array,))  # The public way adds a third of a microsecond.


def library_of(array: Any) -> Arrays:
    for module, name, adapter in (
        ("torch", "Tensor", _Torch),
        ("cupy", "ndarray", _CuPy),
        ("numpy", "ndarray", _NumPy),
        ("pycuda.gpuarray", "GPUArray", _PyCuda),
    ):
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _adapter(adapter, module)
    if hasattr(array, "__cuda_array_interface__"):
        return _adapter(Arrays, "")
    raise AutotuneError(
        f"a {type(array).__name__} is no array of PyTorch, CuPy, PyCUDA or NumPy, "
        "and has no CUDA array interface"
    )


def dtype_of(element: Any) -> str:
    """Our name for one of PyTorch's types, or else its own."""
    name = str(element).removeprefix("torch.")
    return _NAMES.get(name, name)


@cache
def _adapter(kind: Callable[..., Arrays], module: str) -> Arrays:
    return kind() if kind in (Arrays, _PyCuda) else kind(sys.modules[module])


def _view(
    shape: tuple[int, ...], strides: Sequence[int] | None, dtype: Any, place: Place, writable: bool
) -> View:
    """From a NumPy dtype, and strides in bytes."""
    if not dtype.isnative:
        raise AutotuneError(f"an array of {dtype} has the wrong byte order")
    steps = tuple(step / dtype.itemsize for step in strides) if strides else _dense_strides(shape)
    return View(shape, steps, _NAMES.get(dtype.name, dtype.name), place, writable)


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _merged_stride(axes: Iterable[tuple[int, float]], of_one: int) -> int | None:
    """Of one axis that goes through all of these sizes and strides, if they are evenly spaced."""
    longer = [(size, stride) for size, stride in axes if size != 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(longer)):
        return None
    stride = longer[-1][1] if longer else of_one
    return None if stride % 1 else int(stride)


def _uncopyable(array: Any) -> AutotuneError:
    return AutotuneError(
        f"a {type(array).__name__} cannot be copied, so it must be dense, row-major or transposed; "
        "only a matmul's matrices may have gaps, between evenly spaced rows and items"
    )


def _handle_of(stream: Any) -> int:
    try:
        return int(getattr(stream, "handle", stream))
    except (TypeError, ValueError):
        raise AutotuneError(f"stream must be a handle or PyCUDA's, not {stream!r}") from None


def _without(given: Any, current: int) -> Streams:
    if given is not None:
        raise AutotuneError("stream is for arrays whose library has no current stream, as PyCUDA's")
    return current, ()
