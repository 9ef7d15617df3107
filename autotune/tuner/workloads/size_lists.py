"""Lists of sizes, as in `1,8,64x4096x4096`, and the shapes that they multiply out to."""

import itertools
import math
import re
from collections.abc import Sequence

from autotune.core.errors import AutotuneError
from autotune.core.problem import format_shape
from autotune.tuner.workloads.numbers import is_one_number, read_size, without_zero_fractions

MAX_PROBLEMS = 10_000
LIST_SEPARATORS = ",;"

_TIMES = re.compile(r"[xX\N{MULTIPLICATION SIGN}]")
_NEVER_THOUSANDS = re.compile(r";|,\s")
_MAYBE_THOUSANDS = re.compile(r"(?<![0-9])[0-9]{1,3},[0-9]{3}(?![0-9])")
# A group that starts with 0, as in 1,048,576, is no list's item.
_MILLIONS_OR_LIST = re.compile(r"(?<![0-9,])[1-9][0-9]{0,2}(,[1-9][0-9]{2}){2,}(?!,?[0-9])")


def read_sizes(column: str, cell: str) -> list[int]:
    parts = (part.strip() for part in _NEVER_THOUSANDS.split(cell))
    return list(dict.fromkeys(size for part in parts for size in _split_at_commas(column, part)))


def read_shapes(text: str) -> list[str]:
    """Takes `(64, 96)` and `[64, 96]`, as a data frame writes a shape, as well as `64x96`."""
    column = "a size in shape"
    if listed := re.fullmatch(r"[(\[](.*?),?[)\]]", text):
        sizes = re.split(r",\s+" if ", " in text else ",", listed[1])
        return multiply_out([[read_size(column, size.strip())] for size in sizes])
    return multiply_out([read_sizes(column, sizes) for sizes in _TIMES.split(text)])


def read_argument(shape: str | Sequence[int | Sequence[int]]) -> list[str]:
    """A SHAPE of the command line, or of Python, where it may be `([1, 8], 64, 64)`."""
    if not isinstance(shape, str):
        # Only in a tuple, so that a list of shapes is never taken for lists of sizes.
        lists = (list, range) if isinstance(shape, tuple) else ()
        dims = [sizes if isinstance(sizes, lists) else [sizes] for sizes in shape]
        return [without_zero_fractions(text) for text in multiply_out(dims)]
    if doubt := describe_doubt(shape):
        raise AutotuneError(f"a size in shape is {doubt}")
    is_plain = set(LIST_SEPARATORS).isdisjoint(shape)
    return [without_zero_fractions(shape)] if is_plain else read_shapes(shape)


def multiply_out(dims: Sequence[Sequence[object]]) -> list[str]:
    if not all(dims):
        raise AutotuneError("a list of sizes is empty")
    check_expansion(math.prod(map(len, dims)))
    return list(map(format_shape, itertools.product(*dims)))


def check_expansion(shapes: int) -> None:
    if shapes > MAX_PROBLEMS:
        raise AutotuneError(f"the lists of sizes make more than {MAX_PROBLEMS:,} problems")


def describe_doubt(text: str) -> str:
    """About a number such as `128,256,512`, which `read_sizes` takes for one size."""
    found = _MILLIONS_OR_LIST.search(text)
    return _both_meanings(found[0]) if found else ""


def _split_at_commas(column: str, text: str) -> list[int]:
    if _MAYBE_THOUSANDS.fullmatch(text):
        raise AutotuneError(f"{column} is {_both_meanings(text)}")
    if "," not in text or is_one_number(text):
        return [read_size(column, text)]
    items = [item.strip() for item in text.split(",")]
    if not any(re.match("0[0-9]", item) for item in items):
        sizes = [read_size(f"in {text[:40]!r}, {column}", item) for item in items]
        # 1,8,64,512 is a list, but 8,192,16,384 may be 8192 and 16384.
        if sizes == sorted(sizes) or not _MAYBE_THOUSANDS.search(text):
            return sizes
    raise AutotuneError(
        f"{column} is {text[:40]!r}, whose commas could separate sizes or thousands; "
        "write plain digits, with ';' between sizes"
    )


def _both_meanings(text: str) -> str:
    listed = ";".join(item.lstrip("0") or "0" for item in text[:40].split(","))
    return (
        f"{text[:40]!r}, which could be one size or a list; "
        f"write {text[:40].replace(',', '')} for one size, or '{listed}' for a list"
    )
