"""Weights of 4 bits: the one layout that every kernel reads, and checkpoints' packings into it.

It uses only what the arrays of NumPy, CuPy and PyTorch have in common, and imports none of them.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from autotune.core.errors import AutotuneError, unknown
from autotune.core.symbolic import cdiv

VERSION = 1
GROUP_SIZES = (128, 64, 32)
PER_WORD, _RUN, _SYMMETRIC_ZERO = 8, 32, 8
_IN_ORDER, _AWQ_ORDER = range(PER_WORD), (0, 4, 1, 5, 2, 6, 3, 7)
"""Which nibble holds each of a word's numbers."""
_WORDS, _SCALES = ("int32",), ("float16", "bfloat16")


@dataclass(frozen=True, eq=False)
class Int4Weight:
    """`weight[n, k] = (level[n, k] - zero_point[k // group_size, n]) * scale[k // group_size, n]`.

    A row of `packed` is runs of 32 levels in 4 words. Nibble `i` of a run's word `t` holds its
    level number `8 * (i % 4) + 2 * t + i // 4`.
    """

    packed: Any
    """int32 [N, K / 8]."""
    scale: Any
    """[K / group_size, N], in the activations' type."""
    zero_point: Any = None
    """int8 from 0 to 16, with the shape of `scale`. Without it every zero point is 8."""
    version: int = VERSION

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise AutotuneError(
                f"this release reads an Int4Weight of version {VERSION}, not {self.version!r}: "
                "pack the checkpoint again with pack_int4"
            )
        packed = _shape_of(self.packed)
        if len(packed) != 2 or min(packed) < 1 or packed[1] * PER_WORD % _RUN:
            raise AutotuneError(
                f"an Int4Weight's packed must be [N, K/8], with K a multiple of 32, not {packed}"
            )
        (n, k), scale = self.shape, _shape_of(self.scale)
        shapes = [(k // size, n) for size in GROUP_SIZES if k % size == 0]
        if scale not in shapes:
            listed = " or ".join(map(str, shapes))
            raise AutotuneError(f"a {n}x{k} Int4Weight's scale must be {listed}, not {scale}")
        if self.zero_point is not None and (zeros := _shape_of(self.zero_point)) != scale:
            raise AutotuneError(f"this Int4Weight's zero_point must be {scale}, not {zeros}")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """So that a weight which another release saved has its version checked."""
        return type(self), (self.packed, self.scale, self.zero_point, self.version)

    @property
    def shape(self) -> tuple[int, int]:
        """N and K, as in `nn.Linear`."""
        return self.packed.shape[0], self.packed.shape[1] * PER_WORD

    @property
    def group_size(self) -> int:
        size: int = self.shape[1] // self.scale.shape[0]
        return size


def pack_int4(tensors: Mapping[str, Any], format: str) -> Int4Weight:
    """One layer of a 4-bit checkpoint, in the layout that `linear` takes. Call it once.

    `tensors` has the checkpoint's own names, such as `qweight`; others, such as `bias`, are
    ignored. `format` is `gptq`, `gptq_v2`, `awq` or `compressed-tensors`. The result has the same
    kind of arrays, on the same device. Its scales keep their type, which the activations must have.
    """
    if not isinstance(format, str) or format not in _READERS:
        raise unknown("int4 format", str(format), _READERS)
    if not isinstance(tensors, Mapping):
        raise AutotuneError(f"pack_int4 takes a dict of tensors, not a {type(tensors).__name__}")
    layer = _READERS[format](_Checkpoint(tensors, format))
    k, length = layer.levels.shape[1], layer.group_length
    size = next((size for size in GROUP_SIZES if k % size == length % size == 0), None)
    if size is None:
        raise AutotuneError(f"K and the group size must be multiples of 32, not {k} and {length}")
    groups = [start // length for start in range(0, k, size)]
    is_symmetric = layer.zeros is None or bool((layer.zeros == _SYMMETRIC_ZERO).all())
    zero_point = None if is_symmetric else _dense(layer.zeros[groups], "int8")
    return Int4Weight(_pack(layer.levels), _dense(layer.scales[groups]), zero_point)


class _Layer(NamedTuple):
    levels: Any
    """[N, K], from 0 to 15."""
    scales: Any
    """[groups, N], as are the zeros, if it has any."""
    zeros: Any
    group_length: int


class _Checkpoint:
    """Hands out one layer's tensors, once they are checked."""

    def __init__(self, tensors: Mapping[str, Any], format: str) -> None:
        self._tensors, self._format, self._first = tensors, format, ""

    def has(self, name: str) -> bool:
        return self._tensors.get(name) is not None

    def require(self, *names: str) -> None:
        if missing := [name for name in names if not self.has(name)]:
            raise AutotuneError(
                f"a layer in the {self._format} format has {', '.join(names)}; "
                f"this one lacks {', '.join(missing)}"
            )

    def matrix(self, name: str, dtypes: Sequence[str]) -> Any:
        array = self._array(name, dtypes)
        if len(shape := _shape_of(array)) != 2 or 0 in shape:
            raise AutotuneError(f"{name} must be a matrix with elements, not of shape {shape}")
        self._first = self._first or name
        if (place := _place_of(array)) != (first := _place_of(self._tensors[self._first])):
            raise AutotuneError(f"{name} must be a {first}, as {self._first} is, not a {place}")
        return array

    def numbers(self, name: str, count: int) -> list[int]:
        array = self._array(name, ("int32", "int64"))
        self.require_shape(name, (count,))
        return list(array.tolist())

    def require_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if (found := _shape_of(self._tensors[name])) != shape:
            raise AutotuneError(
                f"in this {self._format} layer {name} must have the shape {shape}, not {found}"
            )

    def group_length(self, name: str, k: int, groups: int) -> int:
        """`name` lists each input's group, if it is there. Only then may the last one be short."""
        indices = self.numbers(name, k) if self.has(name) else [-1]
        if set(indices) == {-1}:  # What compressed-tensors writes for no list.
            if k % groups:
                raise AutotuneError(f"{k} inputs do not divide into {groups} groups of scales")
            return k // groups
        length = max(indices.count(0), 1)
        if indices != [index // length for index in range(k)]:
            raise AutotuneError(
                f"activation order (desc_act, actorder) is not supported, and {name} has one: "
                "use a checkpoint that was quantised without it, or with static groups"
            )
        if indices[-1] + 1 != groups:
            raise AutotuneError(f"{name} has {indices[-1] + 1} groups, but the scales {groups}")
        return length

    def _array(self, name: str, dtypes: Sequence[str]) -> Any:
        array = self._tensors[name]
        if _library_of(array) is None:
            kind = type(array).__name__
            raise AutotuneError(f"{name} must be a PyTorch, CuPy or NumPy array, not a {kind}")
        if (dtype := _dtype_of(array)) not in dtypes:
            raise AutotuneError(f"{name} must be {' or '.join(dtypes)}, not {dtype}")
        return array


def _read_gptq(checkpoint: _Checkpoint, added_to_zeros: int) -> _Layer:
    checkpoint.require("qweight", "qzeros", "scales")
    words, zeros = (checkpoint.matrix(name, _WORDS) for name in ("qweight", "qzeros"))
    scales = checkpoint.matrix("scales", _SCALES)
    (groups, n), k = scales.shape, words.shape[0] * PER_WORD
    _require_four_bits(zeros.shape[1], n)
    checkpoint.require_shape("qweight", (words.shape[0], n))
    checkpoint.require_shape("qzeros", (groups, _words_for(n)))
    if groups > 1 and (k // groups).bit_count() != 1:
        checkpoint.require("g_idx")  # The shapes alone would hide a last group that is short.
    length = checkpoint.group_length("g_idx", k, groups)
    return _Layer(_unpack(words.T), scales, _unpack(zeros + added_to_zeros)[:, :n], length)


def _read_awq(checkpoint: _Checkpoint) -> _Layer:
    checkpoint.require("qweight", "qzeros", "scales")
    words, zeros = (checkpoint.matrix(name, _WORDS) for name in ("qweight", "qzeros"))
    scales = checkpoint.matrix("scales", _SCALES)
    (groups, n), k = scales.shape, words.shape[0]
    _require_four_bits(zeros.shape[1], n)
    checkpoint.require_shape("qweight", (k, _words_for(n)))
    checkpoint.require_shape("qzeros", (groups, _words_for(n)))
    levels, zeros = (_unpack(array, _AWQ_ORDER)[:, :n] for array in (words, zeros))
    return _Layer(levels.T, scales, zeros, checkpoint.group_length("g_idx", k, groups))


def _read_compressed_tensors(checkpoint: _Checkpoint) -> _Layer:
    """Its numbers are signed, and packed with 8 added, which makes them ours."""
    checkpoint.require("weight_packed", "weight_scale", "weight_shape")
    words = checkpoint.matrix("weight_packed", _WORDS)
    scales = checkpoint.matrix("weight_scale", _SCALES)
    (n, k), groups, zeros = checkpoint.numbers("weight_shape", 2), scales.shape[1], None
    _require_four_bits(words.shape[1], k)
    checkpoint.require_shape("weight_packed", (n, _words_for(k)))
    checkpoint.require_shape("weight_scale", (n, groups))
    if checkpoint.has(name := "weight_zero_point"):
        stored = checkpoint.matrix(name, (*_WORDS, "int8"))
        is_packed = _dtype_of(stored) in _WORDS  # Early releases left them as they were.
        checkpoint.require_shape(name, (_words_for(n) if is_packed else n, groups))
        zeros = _unpack(stored.T)[:, :n] if is_packed else stored.T + _SYMMETRIC_ZERO
    length = checkpoint.group_length("weight_g_idx", k, groups)
    return _Layer(_unpack(words)[:, :k], scales.T, zeros, length)


_READERS: dict[str, Callable[[_Checkpoint], _Layer]] = {
    # Zero points are stored minus one. GPTQModel subtracts from whole words, so a zero point of 0
    # borrows from its neighbour, and only adding to whole words restores both.
    "gptq": partial(_read_gptq, added_to_zeros=0x11111111),
    "gptq_v2": partial(_read_gptq, added_to_zeros=0),
    "awq": _read_awq,
    "compressed-tensors": _read_compressed_tensors,
}


def _words_for(count: int) -> int:
    return cdiv(count, PER_WORD)


def _require_four_bits(words: int, numbers: int) -> None:
    """Any other mismatch is a wrong shape, and is reported as one."""
    for bits in (2, 3, 5, 6, 8):
        if 32 * words == bits * numbers:
            raise AutotuneError(f"pack_int4 takes weights of 4 bits, and these have {bits}")


def _unpack(words: Any, order: Sequence[int] = _IN_ORDER) -> Any:
    """Each word of a row becomes 8 numbers."""
    nibbles = [_dense(words >> 4 * place & 15, "int8") for place in order]
    return _library_of(words).stack(nibbles, -1).reshape(words.shape[0], -1)


def _pack(levels: Any) -> Any:
    n, k = levels.shape
    runs = levels.reshape(n, k // _RUN, 4, 4, 2)  # By i % 4, t and i // 4.
    words = _dense(runs[:, :, 0, :, 0], "int32")
    for i in range(1, PER_WORD):
        words |= _dense(runs[:, :, i % 4, :, i // 4], "int32") << 4 * i
    return words.reshape(n, k // PER_WORD)


def _dense(array: Any, dtype: str = "") -> Any:
    library = _library_of(array)
    element = getattr(library, dtype) if dtype else array.dtype
    if library.__name__ == "torch":
        return array.detach().to(element).contiguous()
    return library.ascontiguousarray(array, element)


def _library_of(array: Any) -> Any:
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        if (library := sys.modules.get(name)) and isinstance(array, getattr(library, kind)):
            return library
    return None


def _place_of(array: Any) -> str:
    return f"{_library_of(array).__name__} array on {array.device}"


def _dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))
