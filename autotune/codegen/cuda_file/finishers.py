"""The generated kernels that combine a user's partial results into an output."""

from collections.abc import Sequence
from pathlib import Path

from autotune.codegen.includes import line_marker, read_source
from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError
from autotune.core.plan import Launch, is_cpp_name
from autotune.core.symbolic import cdiv

# A NaN wins either way round, so that a part which was never written shows.
BUILT_IN = {
    "sum": "$a + $b",
    "min": "$a < $b || $a != $a ? $a : $b",
    "max": "$a > $b || $a != $a ? $a : $b",
}
_SHARED = Path(__file__).with_name("finish.cuh")
_THREADS, _WARP = 256, 32  # The first as in finish.cuh.
# It follows the user's macros, so each name here gets a prefix in place of its $.
_KERNEL = """\
__global__ void $finish_{index}(const {element}* $parts, {element}* $output,
                                  long long $part_count, long long $size) {{
  $finish<{value}>($parts, $output, $part_count, $size,
      []({value} $a, {value} $b) {{
        return ({value})({combined});
      }});
}}
"""


def with_finishers(source: str, finishers: Sequence[Sequence[str]]) -> str:
    headers, kernels = dict[str, None](), []
    for index, (name, function) in enumerate(finishers):
        if not is_cpp_name(function):
            raise AutotuneError(f"{function!r} is not the name of a function")
        dtype = parse_dtype(name)
        element = dtype.ctype
        value = "float" if dtype.is_float and dtype.size < 4 else element
        operands = (f"{element}({it})" if value != element else it for it in ("$a", "$b"))
        combined = BUILT_IN.get(function) or f"{function}({', '.join(operands)})"
        text = _KERNEL.format(index=index, element=element, value=value, combined=combined)
        kernels.append(text.replace("$", "autotune_"))
        headers |= {f"#include <{dtype.header}>\n": None} if dtype.header else {}
    before = f"{''.join(headers)}{line_marker(1, _SHARED)}\n{read_source(_SHARED)}\n"
    return "\n".join([before + source, '#line 1 "the finishing kernels"', *kernels])


def finishing_launch(index: int, parts: str, output: str, part_count: int, size: int) -> Launch:
    """Of the finisher at this place in the recipe, for an output of `size` elements."""
    rows = _power_of_two_in(min(part_count, _THREADS // min(size, _WARP)))
    columns = min(size, _THREADS // rows)
    arguments = (parts, output, part_count, size)
    return Launch(f"autotune_finish_{index}", (cdiv(size, columns),), (columns, rows), arguments)


def _power_of_two_in(number: int) -> int:
    return 1 << (number.bit_length() - 1)
